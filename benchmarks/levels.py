#!/usr/bin/env python3
"""Times graphc at O3 against graphc at O2, on each of the scoreboard's cases. Prints a Markdown table."""

import argparse
import fnmatch
import os
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from unittest import mock

import engines
from workloads import CASES

import graphc

ROUNDS, SECONDS_A_ROUND = 15, 0.05


def built_at(level: int, case) -> Callable[[], object]:
    """The scoreboard's own call, as if its user had asked for this level."""
    leveled = {name: partial(getattr(graphc, name), opt_level=level) for name in ("trace", "compile")}
    with mock.patch.multiple(graphc, **leveled):
        built = engines.ENGINES["graphc"][case.kind](case, None)
    call = built[0] if case.kind == "training" else built
    call()
    return call


def best_seconds(calls: list[Callable[[], object]]) -> list[float]:
    """They take turns, so that drift hits all of them alike."""
    count = max(2, round(SECONDS_A_ROUND / (timeit.timeit(calls[0], number=3) / 3)))
    rounds = [[timeit.timeit(call, number=count) / count for call in calls] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds)]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="case names; globs work")
    parser.add_argument("--worst", type=float, default=float("inf"), help="fail if O3 takes more times O2's time")
    options, ratios = parser.parse_args(), []
    print("| Case | O2 (us) | O3 (us) | O3 over O2 |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as os.environ["SCOREBOARD_MODELS"]:
        for case in CASES:
            if any(fnmatch.fnmatch(case.name, pattern) for pattern in options.patterns):
                if case.kind == "model":
                    engines.export(case)
                second, third = best_seconds([built_at(level, case) for level in (2, 3)])
                ratios.append(third / second)
                print(f"| {case.name} | {second * 1e6:,.1f} | {third * 1e6:,.1f} | {ratios[-1]:.2f} |", flush=True)
    return max(ratios) > options.worst


if __name__ == "__main__":
    sys.exit(main())
