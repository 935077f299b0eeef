#!/usr/bin/env python3
"""How much `graphc tune` gains over the cost model, on matmuls and convolutions of random odd shapes."""

import argparse
import sys

import numpy as np

import graphc
from graphc import lab, ops
from graphc.ir import FLOAT32, TensorType


def size(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high)))) | 1


def matmul(rng):
    """Half of them have a weight on the right, and half an argument."""
    rows, depth, columns = (size(rng, 8, 700) for _ in range(3))
    x, is_weight = ops.input(type=TensorType(FLOAT32, (rows, depth))), rng.random() < 0.5
    right = rng.standard_normal((depth, columns), np.float32)
    w = ops.constant(value=right) if is_weight else ops.input(type=TensorType.of(right))
    name = f"matmul {rows} x {depth} x {columns}{', weight' * is_weight}"
    return name, graphc.Graph([x] if is_weight else [x, w], [x @ w])


def convolution(rng):
    (inputs, outputs), (height, width) = ([size(rng, *bounds) for _ in range(2)] for bounds in ((3, 150), (7, 70)))
    kernel, stride = int(rng.choice([1, 3, 3, 5])), int(rng.choice([1, 1, 2]))
    x = ops.input(type=TensorType(FLOAT32, (1, inputs, height, width)))
    w = ops.constant(value=rng.standard_normal((outputs, inputs, kernel, kernel), np.float32))
    y = ops.conv(x, w, strides=(stride, stride), padding=[(kernel // 2, kernel // 2)] * 2)
    name = f"conv {inputs} to {outputs} on {height} x {width}, kernel {kernel}, stride {stride}"
    return name, graphc.Graph([x], [y])


def cases(seed, count):
    rng = np.random.default_rng(seed)
    for number in range(count):
        name, graph = (convolution if number % 2 else matmul)(rng)
        yield name, graph, [rng.standard_normal(node.shape, np.float32) for node in graph.inputs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--within", type=float, default=np.inf, help="the most that the cost model may lose, as 1.15")
    options, gains = parser.parse_args(), []
    for name, graph, inputs in cases(options.seed, options.count):
        tuning = lab.tune(graph, inputs, options.seconds)
        gains.append(max(1 / tuning.comparison.ratio, 1) if tuning.comparison else 1)
        print(f"{name}: {gains[-1]:.2f}x after {tuning.trials} trials", flush=True)
    print(f"geometric mean {np.exp(np.mean(np.log(gains))):.2f}x, most {max(gains):.2f}x")
    return max(gains) > options.within


if __name__ == "__main__":
    sys.exit(main())
