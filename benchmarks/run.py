#!/usr/bin/env python3
"""Times graphc beside its peers on the same work, in one run, after checking every answer.

Each engine lives in a process of its own, once with one thread and once with all cores, and
keeps its better time. The processes take turns, so that drift hits all of them alike.
"""

import argparse
import fnmatch
import functools
import importlib
import importlib.util
import json
import os
import statistics
import sys
import tempfile
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import engines
import numpy as np
from cases import Function, normal

ROUNDS, ROUND_SECONDS, SETTLE_SECONDS = 5, 0.15, 0.1
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "GRAPHC_NUM_THREADS"
UNTHREADED = {"numba", "jax"}  # neither takes a thread count here
_call = None


class Answer(NamedTuple):
    first_call: float
    results: list[np.ndarray]
    parameter_changes: list[np.ndarray]


def as_arrays(result) -> list[np.ndarray]:
    return [np.array(np.asarray(r)) for r in (result if isinstance(result, tuple | list) else [result])]


@functools.cache
def warm_up(engine: str, threads: int) -> None:
    """Imports the engine and compiles something unrelated, so that no case pays for starting it."""
    importlib.import_module(engines.PACKAGE.get(engine, engine))
    if build := engines.ENGINES[engine].get("function"):
        build(Function("warm-up", lambda xp: lambda x: x + x, lambda: (normal(3),)), threads)()


def prepare(engine: str, suite: str, name: str, threads: int) -> Answer | None:
    """In a worker: builds the case and calls it three times."""
    global _call
    warnings.simplefilter("ignore")
    case = next(c for c in importlib.import_module(suite).CASES if c.name == name)
    if engine == "export":
        return engines.export(case)
    warm_up(engine, threads)
    start = time.perf_counter()
    built = engines.ENGINES[engine][case.kind](case, threads)
    if built is None:
        return None
    _call, parameters = built if case.kind == "training" else (built, None)
    results = as_arrays(_call())
    seconds = time.perf_counter() - start
    results += as_arrays(_call()) + as_arrays(_call())
    changes = [new - old for new, old in zip(as_arrays(parameters()), case.params(), strict=True)] if parameters else []
    return Answer(seconds, results, changes)


def measure() -> float:
    """In a worker: the mean seconds per call over one round."""
    timer = timeit.Timer(_call)
    calls = max(3, int(ROUND_SECONDS / (timer.timeit(3) / 3)))
    return timer.timeit(calls) / calls


def start_worker(threads: int, scratch: str) -> ProcessPoolExecutor:
    cache = tempfile.mkdtemp(dir=scratch)  # empty, so that every first call is a cold compile
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, GRAPHC_CACHE_DIR=cache)
    worker = ProcessPoolExecutor(1, mp_context=get_context("spawn"))
    worker.submit(int).result()  # spawn now, under this environment
    return worker


def agrees(answer: Answer, expected: Answer, exact_dtypes: bool) -> bool:
    same_results = len(answer.results) == len(expected.results) and all(
        a.shape == b.shape
        and (a.dtype == b.dtype or not exact_dtypes)
        and np.allclose(a, b, rtol=1e-3, atol=1e-4 * np.abs(b).max())
        for a, b in zip(answer.results, expected.results)
    )
    return same_results and all(
        np.linalg.norm(a - b) <= 1e-2 * np.linalg.norm(b)
        for a, b in zip(answer.parameter_changes, expected.parameter_changes)
    )


def race(case, suite: str, workers: dict) -> dict:
    """Returns {engine: {"call": seconds, "first": seconds}}, or {"error": why} for an engine."""
    reference = engines.REFERENCE[case.kind]
    entrants = sorted((k for k in workers if case.kind in engines.ENGINES[k[0]]), key=lambda k: k[0] != reference)
    row, first, expected = {}, {}, None
    for engine, threads in entrants:
        try:
            answer = workers[engine, threads].submit(prepare, engine, suite, case.name, threads).result()
        except Exception as error:
            if engine == reference:
                raise
            row[engine] = {"error": f"{type(error).__name__}: {error}"[:200]}
            continue
        if answer is None:
            continue
        expected = expected or answer
        if agrees(answer, expected, exact_dtypes=engine == "graphc"):
            first[engine, threads] = answer.first_call
        else:
            row[engine] = {"error": f"disagrees with {reference}"}
    times = {key: [] for key in first if key[0] not in row}
    for _ in range(ROUNDS):
        for key, rounds in times.items():
            time.sleep(SETTLE_SECONDS)  # let the last engine's spinning threads go to sleep
            rounds.append(workers[key].submit(measure).result())
    for (engine, threads), rounds in sorted(times.items(), key=lambda item: -statistics.median(item[1])):
        row[engine] = {"call": statistics.median(rounds), "first": first[engine, threads], "threads": threads}
    return row


def lead(row: dict) -> float | None:
    """The fastest peer's time over graphc's: above 1, graphc is ahead."""
    peers = [r["call"] for engine, r in row.items() if engine != "graphc" and "call" in r]
    return min(peers) / row["graphc"]["call"] if peers and "call" in row.get("graphc", {}) else None


def describe(name: str, row: dict) -> str:
    cells = [
        f"{engine} {r['error']}" if "error" in r else f"{engine} {r['call'] * 1e6:,.1f} us (first {r['first']:.2f} s)"
        for engine, r in sorted(row.items(), key=lambda item: item[1].get("call", float("inf")))
    ]
    return f"{name}: " + (f"lead {lead(row):.2f}x | " if lead(row) else "") + " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="case names or kinds; globs work")
    parser.add_argument("--skip", action="append", default=[], metavar="ENGINE")
    parser.add_argument("--suite", default="workloads", help="the module that holds CASES")
    parser.add_argument("--json", metavar="FILE")
    args = parser.parse_args()

    cases = [
        case
        for case in importlib.import_module(args.suite).CASES
        if any(fnmatch.fnmatch(word, p) for p in args.patterns for word in (case.name, case.kind))
    ]
    if not cases:
        parser.error(f"no case matches {args.patterns}")
    installed = [e for e in engines.ENGINES if importlib.util.find_spec(engines.PACKAGE.get(e, e))]
    print("not installed:", sorted(set(engines.ENGINES) - set(installed)) or "none", file=sys.stderr)
    missing = {engines.REFERENCE[case.kind] for case in cases} - (set(installed) - set(args.skip))
    if missing:
        parser.error(f"answers are checked against {sorted(missing)}, which must be installed and not skipped")

    cores, table = len(os.sched_getaffinity(0)), {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SCOREBOARD_MODELS"] = scratch
        with start_worker(cores, scratch) as exporter:
            for case in cases:
                if case.kind == "model":
                    exporter.submit(prepare, "export", args.suite, case.name, cores).result()
        workers = {
            (engine, threads): start_worker(threads, scratch)
            for engine in installed
            if engine not in args.skip
            for threads in ({cores} if engine in UNTHREADED else {1, cores})
        }
        for case in cases:
            table[case.name] = race(case, args.suite, workers)
            print(describe(case.name, table[case.name]), flush=True)
        for worker in workers.values():
            worker.shutdown()

    if args.json:
        with open(args.json, "w") as file:
            json.dump(table, file, indent=1)
    if "graphc" in installed and "graphc" not in args.skip:
        leads = {name: lead(row) for name, row in table.items()}
        if failed := [name for name, value in leads.items() if value is None]:
            sys.exit(f"graphc failed on {', '.join(failed)}")
        print(f"geometric mean lead {statistics.geometric_mean(leads.values()):.2f}x, worst {min(leads.values()):.2f}x")


if __name__ == "__main__":
    main()
