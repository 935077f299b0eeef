#!/usr/bin/env python3
"""Times calls on which a compiler can fall far behind NumPy: odd strides, writes to large arrays, sorting and the like.

Run it with GRAPHC_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1. A lead is NumPy's time over graphc's, after 2 microseconds
are taken off graphc's for the call itself.
"""

import argparse
import fnmatch
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import graphc

CALL_SECONDS = 2e-6

rng = np.random.default_rng(0)
START = rng.bit_generator.state


def normal(*shape, dtype=np.float64):
    return rng.standard_normal(shape, dtype)


def write_row(buffer, i, row):
    buffer[i] = row


def fill_rows(x):
    out = np.zeros((500, len(x)))
    for i in range(500):
        out[i] = x * i
    return out


def positive_definite(n):
    return (a := normal(n, n)) @ a.T + n * np.eye(n)


CASES = {
    "write/row": (write_row, lambda: (normal(10_000, 256), np.int64(3), normal(256))),
    "write/fill": (fill_rows, lambda: (normal(4096),)),
    "strides/transposed": (lambda x, w: x @ w, lambda: (normal(1000), normal(1000, 1000).T)),
    "strides/few-rows": (lambda a: np.exp(a[:64]).sum(), lambda: (normal(100_000, 100)[:, :50],)),
    "strides/windows": (lambda w: w.mean(1), lambda: (sliding_window_view(normal(100_000), 200),)),
    "strides/fortran": (lambda a: a * 2 + 1, lambda: (normal(1000, 1000).T,)),
    "strides/broadcast": (
        lambda a, b: a + b,
        lambda: (np.broadcast_to(normal(1000), (1000, 1000)), normal(1000, 1000)),
    ),
    "order/sort": (lambda x: np.sort(x), lambda: (normal(10**6, dtype=np.float32),)),
    "order/sort-rows": (lambda x: np.sort(x), lambda: (normal(20_000, 64, dtype=np.float32),)),
    "order/argsort": (lambda x: x[np.argsort(x)], lambda: (normal(10**5),)),
    "order/median": (lambda x: np.median(x), lambda: (normal(10**6),)),
    "order/isin": (lambda a, b: np.isin(a, b), lambda: tuple(rng.integers(0, 400_000, (2, 10**5)))),
    "linalg/solve-128": (lambda a, b: np.linalg.solve(a, b), lambda: (positive_definite(128), normal(128))),
    "linalg/solve-1000": (lambda a, b: np.linalg.solve(a, b), lambda: (positive_definite(1000), normal(1000))),
    "linalg/cholesky": (lambda a: np.linalg.cholesky(a), lambda: (positive_definite(1000),)),
    "linalg/multi-dot": (lambda a, v: np.linalg.multi_dot([a, a.T, a, v]), lambda: (normal(800, 800), normal(800))),
    "linalg/vector-matrix": (lambda x, a: x @ a, lambda: (normal(4000), normal(4000, 5000))),
    "linalg/scaled-matrix": (lambda a, x: 1.5 * a @ x, lambda: (normal(2000, 2000), normal(2000))),
    "linalg/transposed-weights": (lambda x, w: x @ w.T, lambda: (normal(8, 1000), normal(1000, 1000))),
    "many/hstack": (lambda xs: np.hstack(xs) + 1, lambda: (list(normal(1000, 100)),)),
}


def seconds(function: Callable, args: Sequence) -> float:
    times, began = [], time.perf_counter()
    while len(times) < 3 or time.perf_counter() - began < 0.3:
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def outcome(function: Callable, make: Callable) -> tuple:
    """The result, and the first argument afterwards, on arguments that are made afresh and always the same."""
    rng.bit_generator.state = START
    return function(*(args := make())), args[0]


def lead_of(function: Callable, make: Callable) -> float:
    args, traced = make(), graphc.trace(function)
    for got, expected in zip(outcome(traced, make), outcome(function, make)):
        if expected is not None:
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-6)
    return seconds(function, args) / max(seconds(traced, args) - CALL_SECONDS, 1e-7)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'strides/*'")
    parser.add_argument("--worst", type=float, default=0, help="fail if a lead is less")
    options, leads = parser.parse_args(), {}
    if not (names := [name for name in CASES if any(fnmatch.fnmatch(name, each) for each in options.patterns)]):
        parser.error(f"no case matches; they are: {', '.join(CASES)}")
    warnings.simplefilter("ignore")
    for name in names:
        try:
            leads[name] = lead_of(*CASES[name])
            print(f"{name}: lead {leads[name]:.3g}x", flush=True)
        except graphc.GraphcError as error:
            leads[name] = 0.0
            print(f"{name}: refused: {str(error).splitlines()[0][:100]}", flush=True)
    short, worst = sum(lead < options.worst for lead in leads.values()), min(leads, key=leads.get)
    print(f"{short} of {len(leads)} under {options.worst}x; worst {leads[worst]:.3g}x ({worst})")
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())
