#!/usr/bin/env python3
"""Times functions that are written as plain loops, in graphc and in Numba, and graphc's first calls."""

import copy
import math
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

import graphc

ROUNDS, ROUND_SECONDS = 9, 0.01


def metropolis(steps, uniforms):
    x, accepted, chain = 0.0, 0, np.empty(len(steps))
    for i in range(len(steps)):
        proposal = x + steps[i]
        if np.log(uniforms[i]) < 0.5 * (x * x - proposal * proposal):
            x = proposal
            accepted += 1
        chain[i] = x
    return chain, accepted


def conjugate_gradients(a, b):
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    norm = residual @ residual
    while np.sqrt(norm) > 1e-10:
        image = a @ direction
        length = norm / (direction @ image)
        x += length * direction
        residual -= length * image
        norm, before = residual @ residual, norm
        direction = residual + norm / before * direction
    return x


def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    for i in range(len(a) + 1):
        table[i, 0] = i
    for j in range(len(b) + 1):
        table[0, j] = j
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


def distances(points):
    result = np.empty((len(points), len(points)))
    for i in range(len(points)):
        for j in range(len(points)):
            total = 0.0
            for k in range(points.shape[1]):
                total += (points[i, k] - points[j, k]) ** 2
            result[i, j] = math.sqrt(total)
    return result


def moving_average(x):
    result = np.zeros_like(x)
    for i in range(1, len(x)):
        result[i] = 0.9 * result[i - 1] + 0.1 * x[i]
    return result


def histogram(x):
    counts = np.zeros(64, np.int64)
    for value in x:
        counts[int(value * 64)] += 1
    return counts


def mandelbrot(reals, imaginaries):
    counts = np.zeros((len(imaginaries), len(reals)), np.int64)
    for i in range(len(imaginaries)):
        for j in range(len(reals)):
            x, y, count = 0.0, 0.0, 0
            while count < 30 and x * x + y * y < 4:
                x, y = x * x - y * y + reals[j], 2 * x * y + imaginaries[i]
                count += 1
            counts[i, j] = count
    return counts


def logistic(x, steps):
    for _ in range(steps):
        x = 2.9 * x * (1 - x)
    return x


def cases(seed: int) -> dict[Callable[..., Any], tuple[Any, ...]]:
    rng = np.random.default_rng(seed)
    factor = rng.random((100, 100))
    return {
        metropolis: (rng.normal(size=100_000), rng.random(100_000)),
        conjugate_gradients: (factor @ factor.T + 10 * np.eye(100), rng.random(100)),
        edit_distance: tuple(rng.integers(0, 4, (2, 500))),
        distances: (rng.random((400, 3)),),
        moving_average: (rng.random(100_000),),
        histogram: (rng.random(100_000),),
        mandelbrot: (rng.uniform(-2, 1, 200), rng.uniform(-1, 1, 200)),
    }


def first_call(traced: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    traced(*args)
    return time.perf_counter() - start


def compare(function: Callable[..., Any], args: tuple[Any, ...], others: tuple[Any, ...]) -> None:
    traced, jitted = graphc.trace(function), numba.njit(function)
    first = first_call(traced, *copy.deepcopy(args))
    for each in (args, others):
        ours, theirs = (np.hstack(x) if isinstance(x, tuple) else x for x in (traced(*each), jitted(*each)))
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)
    assert len(traced._variants) == 1, "other values must need no other trace"

    timers = [timeit.Timer("f(*args)", globals={"f": each, "args": args}) for each in (traced, jitted)]
    calls = max(1, int(ROUND_SECONDS / timers[1].timeit(1)))
    ours, theirs = np.min([[timer.timeit(calls) / calls for timer in timers] for _ in range(ROUNDS)], axis=0)
    print(f"| {function.__name__} | {first:.2f} | {ours * 1e6:.0f} | {theirs * 1e6:.0f} | {theirs / ours:.2f} |")


def main() -> None:
    first_call(graphc.trace(logistic), 0.5, 2)  # the first compile of a process loads LLVM
    print("| Case | First call, s | graphc, µs | Numba, µs | Lead |\n|---|--:|--:|--:|--:|")
    for (function, args), others in zip(cases(0).items(), cases(1).values()):
        if function.__name__ in sys.argv or len(sys.argv) == 1:
            compare(function, args, others)
    for steps in (10**3, 10**6):
        print(f"A first call with {steps:,} steps takes {first_call(graphc.trace(logistic), 0.5, steps):.3f} s.")


if __name__ == "__main__":
    main()
