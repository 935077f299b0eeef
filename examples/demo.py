"""Compiles a NumPy function, then prints its graph and its time beside NumPy's."""

import timeit

import numpy as np

import graphc


def classify(x, weight, bias):
    logits = np.tanh(x) @ weight + bias
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def microseconds(function, arguments):
    timer = timeit.Timer(lambda: function(*arguments))
    calls, _ = timer.autorange()
    return min(timer.repeat(3, calls)) / calls * 1e6


def main():
    rng = np.random.default_rng(0)
    arguments = [rng.standard_normal(shape, np.float32) for shape in [(16, 64), (64, 32), (32,)]]
    compiled = graphc.trace(classify)
    np.testing.assert_allclose(compiled(*arguments), classify(*arguments), rtol=1e-4, atol=1e-7)

    graph = compiled.graph(*arguments)
    print("As traced:", graphc.ir.format_graph(graph, origins=False), sep="\n")
    print("As optimized:", graphc.ir.format_graph(graphc.optimize(graph), origins=False), sep="\n")

    plain, fast = microseconds(classify, arguments), microseconds(compiled, arguments)
    print(f"NumPy  {plain:8.2f} us a call")
    print(f"graphc {fast:8.2f} us a call: {plain / fast:.1f} times as fast, with the same answer")


if __name__ == "__main__":
    main()
