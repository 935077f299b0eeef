#!/usr/bin/env python3
"""Runs the kernels of NPBench (https://github.com/spcl/npbench, by SPCL), unmodified, under graphc.trace.

FOLDER is a copy of that suite. Each kernel runs at the S size in a process of its own, on one thread. Its results and
its array arguments are compared with NumPy's, and then it is timed beside NumPy and the suite's own Numba version.
A kernel's lead is the faster of those two over graphc. The exit status says whether the options' figures are met.
"""

import argparse
import copy
import importlib.util
import json
import math
import os
import re
import signal
import statistics
import subprocess
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np

import graphc

LIMIT_SECONDS = 20
TOLERANCES = {4: 1e-4, 8: 1e-9}
"""By the bytes of a float, as a share of the largest magnitude in a result."""
ONE_THREAD = dict.fromkeys(["GRAPHC_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


class Kernel:
    def __init__(self, folder: Path, name: str) -> None:
        self._info = info = json.loads((folder / "bench_info" / f"{name}.json").read_text())["benchmark"]
        self._stem = folder / "npbench/benchmarks" / info["relative_path"] / info["module_name"]
        data = dict(info["parameters"]["S"])
        if init := info.get("init"):
            values = getattr(self._module(""), init["func_name"])(*(data[key] for key in init["input_args"]))
            data.update(zip(init["output_args"], values if len(init["output_args"]) > 1 else [values]))
        self._args = [data[key] for key in info["input_args"]]

    def _module(self, suffix: str) -> ModuleType:
        path = Path(f"{self._stem}{suffix}.py")
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def version(self, framework: str) -> Callable:
        return getattr(self._module(f"_{framework}"), self._info["func_name"])

    def outcome(self, function: Callable) -> list[np.ndarray]:
        """The results, and the array arguments afterwards."""
        result = function(*(args := copy.deepcopy(self._args)))
        results = result if isinstance(result, tuple) else () if result is None else (result,)
        return [*map(np.asarray, results), *(arg for arg in args if isinstance(arg, np.ndarray))]

    def agrees(self, expected: np.ndarray, got: np.ndarray) -> bool:
        if (expected.dtype, expected.shape) != (got.dtype, got.shape) or expected.dtype.kind not in "fc":
            return expected.dtype == got.dtype and np.array_equal(expected, got)
        tolerance = max(TOLERANCES[expected.real.dtype.itemsize], self._info.get("norm_error", 0))
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return np.allclose(expected, got, 0, tolerance * scale, equal_nan=True)

    def seconds(self, function: Callable) -> float:
        times, began = [], time.perf_counter()
        while len(times) < 3 or (len(times) < 30 and time.perf_counter() - began < 0.3):
            args = copy.deepcopy(self._args)
            start = time.perf_counter()
            function(*args)
            times.append(time.perf_counter() - start)
        return min(times)


def report(**fields: object) -> None:
    """Later fields replace earlier ones, so a process that dies has said how far it came."""
    print("@" + json.dumps(fields), flush=True)


def measure(folder: Path, name: str) -> None:
    warnings.simplefilter("ignore")
    report(status="invalid")
    kernel = Kernel(folder, name)
    plain = kernel.version("numpy")
    expected, traced = kernel.outcome(plain), graphc.trace(plain)
    report(status="crash")
    signal.setitimer(signal.ITIMER_PROF, LIMIT_SECONDS)
    start = time.process_time()
    try:
        runs = [kernel.outcome(traced)]
    except graphc.GraphcError as error:
        return report(status="refused", why=str(error).splitlines()[0][:90])
    first = time.process_time() - start
    runs.append(kernel.outcome(traced))
    signal.setitimer(signal.ITIMER_PROF, 0)
    if not all(len(got) == len(expected) and all(map(kernel.agrees, expected, got)) for got in runs):
        return report(status="wrong")
    report(status="right", first=first, graphc=kernel.seconds(traced), numpy=kernel.seconds(plain))
    signal.setitimer(signal.ITIMER_PROF, 3 * LIMIT_SECONDS)
    kernel.outcome(jitted := kernel.version("numba_n"))
    return report(numba=kernel.seconds(jitted))


def in_own_process(folder: Path, name: str) -> dict:
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    command = [sys.executable, "-B", __file__, folder, name, "--child"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=inherited | ONE_THREAD | {"GRAPHC_CACHE_DIR": ""}
    )
    row = {"status": "crash"}
    for line in re.findall("^@(.*)", done.stdout, re.M):
        row |= json.loads(line)
    if row["status"] in ("crash", "invalid"):
        row |= {"status": "slow"} if done.returncode == -signal.SIGPROF else {"why": done.stderr[-160:]}
    if row["status"] == "right":
        row["lead"] = min(row["numpy"], row.get("numba", math.inf)) / row["graphc"]
    return row


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("kernels", nargs="*", help="all, if none is named")
    parser.add_argument("--right", type=int, default=0, help="how many must give NumPy's results")
    parser.add_argument("--lead", type=float, default=0, help="the least geometric mean of the leads")
    parser.add_argument("--worst", type=float, default=0, help="the least lead")
    parser.add_argument("--first", type=float, default=LIMIT_SECONDS, help="the most seconds for a first call")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if options.child:
        measure(options.folder, *options.kernels)
        return False
    if not (known := sorted(path.stem for path in options.folder.glob("bench_info/*.json"))):
        parser.error(f"{options.folder} is no copy of NPBench: it has no bench_info/*.json")
    if unknown := [name for name in options.kernels if name not in known]:
        parser.error(f"the suite has no kernel named {', '.join(unknown)}")

    rows = {}
    for name in options.kernels or known:
        row = rows[name] = in_own_process(options.folder, name)
        print(name, *(f"{key}={x:.3g}" if isinstance(x, float) else x for key, x in row.items()), flush=True)
    counts = Counter(row["status"] for row in rows.values())
    if not (leads := {name: row["lead"] for name, row in rows.items() if "lead" in row}):
        print(dict(counts))
        return True
    lead, worst = statistics.geometric_mean(leads.values()), min(leads, key=leads.get)
    first = max(rows[name]["first"] for name in leads)
    print(f"{dict(counts)}; lead {lead:.2f}x, worst {leads[worst]:.2f}x ({worst}); longest first call {first:.1f} s")
    is_slow = lead < options.lead or leads[worst] < options.worst or first > options.first
    return bool(counts["wrong"] or counts["crash"] or len(leads) < options.right or is_slow)


if __name__ == "__main__":
    sys.exit(main())
