#!/usr/bin/env python3
"""Times Fourier transforms in graphc and in NumPy. Set GRAPHC_NUM_THREADS=1 to give graphc one core, as NumPy has."""

import itertools
import time
import timeit

import numpy as np

import graphc

ROUNDS, ROUND_SECONDS = 15, 0.002
LENGTHS = 256, 512, 1000, 1009, 1024, 2048, 4096
TRANSFORMS = ("fft", "complex128"), ("fft", "complex64"), ("rfft", "float64"), ("rfft", "float32")


def compare(name: str, dtype: str, shape: tuple[int, ...]) -> float:
    rng, transform = np.random.default_rng(0), getattr(np.fft, name)
    x = (rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if "complex" in dtype else 0)).astype(dtype)
    traced, start = graphc.trace(lambda x: transform(x)), time.perf_counter()
    result, first = traced(x), time.perf_counter() - start
    assert np.linalg.norm(result - transform(x)) < 10 * np.finfo(dtype).eps * np.linalg.norm(result)

    timers = [timeit.Timer("f(x)", globals={"f": function, "x": x}) for function in (traced, transform)]
    calls = max(1, int(ROUND_SECONDS / timers[1].timeit(1)))
    rounds = [[timer.timeit(calls) / calls for timer in timers] for _ in range(ROUNDS)]  # in turns, against drift
    ours, theirs = np.min(rounds, axis=0)
    case = f"{name} {dtype}{list(shape)}"
    print(f"| {case:26} | {first:5.2f} | {ours * 1e6:7.1f} | {theirs * 1e6:7.1f} | {theirs / ours:5.2f} |")
    return theirs / ours


def main() -> None:
    print("| Case | First call, s | graphc, µs | NumPy, µs | Lead |\n|---|--:|--:|--:|--:|")
    cases = itertools.product(TRANSFORMS, [(), (64,)], LENGTHS)
    leads = [compare(*transform, (*batch, length)) for transform, batch, length in cases]
    print(f"\nThe lead's geometric mean is {np.exp(np.log(leads).mean()):.2f}, and the least is {min(leads):.2f}.")


if __name__ == "__main__":
    main()
