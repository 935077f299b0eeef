#!/usr/bin/env python3
"""Times first calls: each case with an empty disk cache and with a warm one."""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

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


if __name__ == "__main__":
    main()
