#!/usr/bin/env python3
"""Times O2 against O3, in float16 and in bfloat16, at batch 1. Prints a Markdown table."""

import argparse
import itertools
import statistics
import tempfile
import timeit
from pathlib import Path

import networks
import numpy as np
import torch

import graphc
import graphc.functional as F
from graphc import amp

ROUNDS, SECONDS_A_ROUND = 9, 0.2


def mlp(*widths: int) -> graphc.Graph:
    rng = np.random.default_rng(0)
    shapes = list(itertools.pairwise(widths))
    weights = [graphc.tensor(rng.standard_normal((b, a), np.float32) * (2 / a) ** 0.5) for a, b in shapes]
    biases = [graphc.tensor(rng.standard_normal(b, np.float32)) for _, b in shapes]

    def forward(x):
        for weight, bias in zip(weights[:-1], biases):
            x = F.relu(F.linear(x, weight, bias))
        return F.linear(x, weights[-1], biases[-1])

    return graphc.trace(forward).graph(np.zeros((1, widths[0]), np.float32))


def resnet18() -> graphc.Graph:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "resnet18.onnx")
        torch.onnx.export(networks.resnet18().eval(), (torch.zeros(1, 3, 224, 224),), path, verbose=False)
        return graphc.load(path)


MODELS = {
    "large-mlp": lambda: mlp(*[4096] * 6, 1000),
    "small-mlp": lambda: mlp(24, 64, 64, 4),
    "resnet18": resnet18,
}


def median_seconds(functions: list, x: np.ndarray) -> list[float]:
    timers = [timeit.Timer("f(x)", globals={"f": function, "x": x}) for function in functions]
    calls = max(1, round(SECONDS_A_ROUND / (timers[0].timeit(10) / 10)))
    # The variants take turns, so that drift hits all of them alike.
    rounds = [[timer.timeit(calls) / calls for timer in timers] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds)]


def row(name: str, timed: bool) -> str:
    graph = MODELS[name]()
    x = np.random.default_rng(0).standard_normal(graph.inputs[0].shape, np.float32)
    variants = [
        graphc.compile(graph),
        *(graphc.compile(graph, passes=amp.pipeline(t)) for t in ("float16", "bfloat16")),
    ]
    expected, *results = (variant(x) for variant in variants)
    errors = [np.abs(result - expected).max() / np.abs(expected).max() for result in results]
    if not max(errors) < 0.05:
        raise SystemExit(f"{name}: O3 is off by {max(errors):.1%} of the largest result")
    cells = [name, ", ".join(f"{variant.executable.constant_bytes / 1e6:.3g}" for variant in variants[:2])]
    if timed:
        base, *seconds = median_seconds(variants, x)
        cells += [f"{base * 1e6:,.1f}", *(f"{time * 1e6:,.1f} ({base / time:.2f}x)" for time in seconds)]
    else:
        cells += ["-"] * len(variants)
    return f"| {' | '.join(cells)} | {errors[0]:.0e}, {errors[1]:.0e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MODELS, action="append", help="a model to run; default: all")
    parser.add_argument("--check", action="store_true", help="compare the results, and time nothing")
    options = parser.parse_args()
    print("| Model | Weights at O2, O3 (MB) | O2 (us) | O3 float16 (us) | O3 bfloat16 (us) | Relative errors |")
    print("|---|---|---|---|---|---|")
    for name in options.only or MODELS:
        print(row(name, timed=not options.check), flush=True)


if __name__ == "__main__":
    main()
