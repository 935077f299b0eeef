#!/usr/bin/env python3
"""Times O2 against O3, in float16 and in bfloat16, at batch 1. Prints a Markdown table."""

import argparse
import itertools
import statistics
import tempfile
import timeit
from pathlib import Path

import jobs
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
    for function in functions:
        function(x)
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


def decoder_row(folder: Path) -> str:
    """distilgpt2's step with 50 tokens behind it, in float32 and with 4-bit weights."""
    if not (path := folder / "sizes-tokens.onnx").exists():
        jobs.decoder(path)
    feed = {"token": np.array([1000]), "position": np.array([50])}
    feed |= {f"past{i}": jobs.normal(12, 50, 64) for i in range(12)}
    variants = [graphc.compile(path), graphc.compile(graphc.quantize(graphc.load(path), "int4"))]
    whole, narrow = median_seconds([lambda feed, f=f: f(**feed) for f in variants], feed)
    return f"distilgpt2 takes {whole * 1e3:.2f} ms a token, and {narrow * 1e3:.2f} ms in 4 bits ({whole / narrow:.2f}x)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MODELS, action="append", help="a model to run; default: all")
    parser.add_argument("--check", action="store_true", help="compare the results, and time nothing")
    parser.add_argument("--decoder", type=Path, metavar="FOLDER", help="time distilgpt2 instead, with its file there")
    options = parser.parse_args()
    if options.decoder:
        print(decoder_row(options.decoder))
        return
    print("| Model | Weights at O2, O3 (MB) | O2 (us) | O3 float16 (us) | O3 bfloat16 (us) | Relative errors |")
    print("|---|---|---|---|---|---|")
    for name in options.only or MODELS:
        print(row(name, timed=not options.check), flush=True)


if __name__ == "__main__":
    main()
