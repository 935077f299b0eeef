#!/usr/bin/env python3
"""Times first calls: each case with an empty disk cache and with a warm one, and a long unrolled loop."""

import os
import re
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from run import prepare
from workloads import CASES

import graphc


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as worker:
        return worker.submit(function, *arguments).result()


def first_call(name: str) -> float:
    """Imports aside: those of the scoreboard's warm-up, and the ones that models and training add."""
    for module in ("onnx", "functional", "autodiff", "optimizer"):
        getattr(graphc, module)
    return prepare("graphc", "workloads", name, 0).first_call


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def unrolled(ops: int) -> tuple[float, float]:
    """The seconds that the first call takes, and the megabytes that it adds at its peak."""

    def iterate(x):
        for _ in range(ops // 4):
            x = np.sin(x) * 0.5 + x * x
        return x

    graphc.trace(np.negative)(np.zeros(1))
    warnings.simplefilter("ignore")
    resident, start = megabytes("VmRSS"), time.perf_counter()
    graphc.trace(iterate)(np.linspace(0, 0.1, 16))
    return time.perf_counter() - start, megabytes("VmHWM") - resident


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SCOREBOARD_MODELS"] = scratch
        for case in CASES:
            if case.kind == "model":
                in_new_process(prepare, "export", "workloads", case.name, 0)
            os.environ["GRAPHC_CACHE_DIR"] = tempfile.mkdtemp(dir=scratch)
            cold, warm = (in_new_process(first_call, case.name) for _ in range(2))
            print(
                f"{case.name}: cold {cold * 1e3:.0f} ms, warm {warm * 1e3:.0f} ms, {warm / cold:.2f} of cold",
                flush=True,
            )
    os.environ["GRAPHC_CACHE_DIR"] = ""
    short, long = (in_new_process(unrolled, ops) for ops in (2_000, 20_000))
    for unit, few, many in zip(("s", "MB"), short, long):
        print(f"unrolled: 2,000 ops take {few:.1f} {unit}, and 20,000 take {many:.1f}: {many / few:.1f} times as much")


if __name__ == "__main__":
    main()
