#!/usr/bin/env python3
"""Checks and times every supported NumPy call and ONNX op on several shapes, and lists the worst.

A lead is the peer's time over graphc's, on one thread, after 2 microseconds are taken off graphc's for the call itself.
NumPy pays for a copy where it returns a view. A compile time is the CPU time of a first call, with no disk cache.
"""

import os

os.environ |= {"GRAPHC_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "GRAPHC_CACHE_DIR": ""}

import argparse
import fnmatch
import sys
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sweep_numpy
import sweep_onnx
from sweep_operands import Pair, arrays_of

CALL_SECONDS = 2e-6
LEAST_SECONDS, MOST_SECONDS, TIMINGS = 1e-3, 0.05, 7
LISTED = 40


class Result(NamedTuple):
    name: str
    ours: float
    theirs: float
    compiling: float

    @property
    def lead(self) -> float:
        return self.theirs / max(self.ours - CALL_SECONDS, 1e-7)

    def __str__(self) -> str:
        times = f"{self.ours * 1e6:9.1f} us against {self.theirs * 1e6:9.1f}"
        return f"{self.lead:7.2f}x {times}, compiled in {self.compiling:5.2f} s  {self.name}"


def seconds(*calls: Callable) -> list[float]:
    """The least time of each. They take turns, so that a busy spell meets them all."""
    best, began, rounds = [np.inf] * len(calls), time.perf_counter(), 0
    while rounds < 2 or time.perf_counter() - began < (MOST_SECONDS if rounds < TIMINGS else LEAST_SECONDS):
        for number, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[number] = min(best[number], time.perf_counter() - start)
        rounds += 1
    return best


def check(got: object, expected: object, values: bool) -> None:
    """Floats are held to a share of the largest result, since a peer's long sums round worse than graphc's."""
    for ours, theirs in zip(arrays_of(got), arrays_of(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"gave {ours.dtype}{list(ours.shape)}"
        if values and not np.array_equal(ours, theirs):
            assert ours.dtype.kind in "fc", f"{np.count_nonzero(ours != theirs)} elements differ"
            share = np.finfo(ours.dtype).eps ** 0.4
            close = np.isclose(ours, theirs, share, share * abs(theirs[np.isfinite(theirs)]).max(initial=0), True)
            assert close.all(), f"{np.count_nonzero(~close)} elements differ"


def measure(name: str, pair: Pair) -> Result:
    expected, start = pair.theirs(), time.process_time()
    got = pair.ours()
    first = time.process_time() - start
    check(got, expected, pair.is_determined)
    ours, theirs = seconds(pair.ours, pair.theirs)
    return Result(name, ours, theirs, max(first - ours, 0))


def report(title: str, lines: list) -> None:
    if lines:
        print(f"\n{title}", *lines, sep="\n")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'np.sum(*' or 'Conv*/thin'")
    parser.add_argument("--worst", type=float, default=0, metavar="X", help="fail if a lead is less")
    parser.add_argument("--compile", type=float, default=np.inf, metavar="SECONDS", help="fail if a case takes longer")
    options, cases = parser.parse_args(), sweep_numpy.cases() | sweep_onnx.cases()
    if not (names := [name for name in cases if any(fnmatch.fnmatchcase(name, each) for each in options.patterns)]):
        parser.error("no case matches")
    warnings.simplefilter("ignore")
    sweep_numpy.pair_of("np.exp(x)", "small").ours()  # the first compilation also loads LLVM
    results, failures = [], []
    for name in names:
        try:
            results.append(measure(name, cases[name]()))
            print(results[-1], flush=True)
        except Exception as error:
            failures.append(f"{name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
            print(failures[-1], flush=True)
    if len(results) > LISTED:
        report("The worst leads", sorted(results, key=lambda result: result.lead)[:LISTED])
        report("The longest to compile", sorted(results, key=lambda result: -result.compiling)[: LISTED // 4])
    report("Failed", failures)
    if missing := sweep_numpy.without_a_case() + sweep_onnx.without_a_case():
        report("Supported, but with no case", [", ".join(missing)])
    slow = sum(result.lead < options.worst for result in results)
    late = sum(result.compiling > options.compile for result in results)
    limits = f"{slow} under {options.worst}x, {late} over {options.compile} s to compile"
    print(f"\n{len(names)} cases: {len(failures)} failed, {limits}")
    return bool(failures or slow or late)


if __name__ == "__main__":
    sys.exit(main())
