"""Runs `graphc check` on the scoreboard's cases and on the examples. Any alarm is a bug, in graphc or in the check.

    python tools/check_cases.py 'train-*' 'examples/k*' -O 2 -O 3

Each graph that a case compiles is checked on the inputs of its first call, and then on the check's own.
Models are exported with PyTorch, unless the folder SCOREBOARD_MODELS has them.
"""

import argparse
import fnmatch
import os
import runpy
import sys
import tempfile
import time
from contextlib import redirect_stdout, suppress
from functools import partial
from io import StringIO
from pathlib import Path
from unittest import mock

from graphc import lab, rewrite
from graphc.backends.interpreter import Interpreter
from graphc.errors import GraphcError

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "benchmarks"))

import engines  # noqa: E402
import workloads  # noqa: E402

MOST_CALLS = 150
SHORT_RUNS = {
    "char_transformer": "--steps 1 --samples 1 --context 32",
    "digits": "--epochs 1 --checkpoint {scratch}/digits.safetensors",
    "resnet18": "--repeats 0",
}


class Enough(BaseException):
    """An example has shown what it compiles."""


def first_calls(run):
    """The graphs that `run` compiles, as they were traced or read, each with its first inputs."""
    calls, count = {}, 0

    class Recorder(Interpreter):
        arena_bytes = 0  # an example prints it

        def __call__(self, *inputs):
            nonlocal count
            calls.setdefault(self.graph, [array.copy() for array in inputs])
            if (count := count + 1) > MOST_CALLS:
                raise Enough
            return super().__call__(*inputs)

    native = rewrite.find_backend("llvm")
    rewrite.register_backend("llvm", Recorder, open_sizes=True)
    try:
        unoptimized = mock.patch("graphc.execution.compiled.optimized", lambda graph, *_: graph)
        with unoptimized, redirect_stdout(StringIO()), suppress(Enough):
            run()
    finally:
        rewrite.register_backend("llvm", native, open_sizes=True)
    return calls


def run_case(case):
    if case.kind == "program":
        return case.builders["graphc"]()()
    if case.kind == "model" and not Path(engines.onnx_file(case)).exists():
        engines.export(case)
    if case.kind == "training":
        return engines.graphc_training(case, 1)[0]()
    return (engines.graphc_model if case.kind == "model" else engines.graphc_function)(case, 1)()


def run_example(path):
    with tempfile.TemporaryDirectory() as scratch, suppress(SystemExit):
        arguments = SHORT_RUNS.get(path.stem, "").format(scratch=scratch).split()
        with mock.patch("sys.argv", [str(path), *arguments]):
            runpy.run_path(str(path), run_name="__main__")


def passes_check(label, graph, inputs, level):
    start = time.monotonic()
    try:
        verdict = lab.check(graph, inputs, opt_level=level)
    except GraphcError as error:
        print(f"{label}: not checked: {error}", flush=True)
        return False
    shares = verdict.trials.values()
    judged = f"ok, {min(shares, default=0):.0%} to {max(shares, default=0):.0%} judged"
    outcome = f"ALARM\n{verdict}" if verdict.fault else judged + ", chaotic" * bool(verdict.stretches)
    print(f"{label} ({time.monotonic() - start:.0f} s): {outcome}", flush=True)
    return not verdict.fault


def main():
    runs = {case.name: partial(run_case, case) for case in workloads.CASES}
    runs |= {f"examples/{path.stem}": partial(run_example, path) for path in sorted(ROOT.glob("examples/*.py"))}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"of these names: {', '.join(runs)}")
    parser.add_argument("-O", dest="levels", type=int, choices=range(4), action="append", help="default: all")
    options = parser.parse_args()
    for pattern in options.patterns:
        if not fnmatch.filter(runs, pattern):
            parser.error(f"no case matches {pattern!r}")
    models = tempfile.TemporaryDirectory()
    os.environ.setdefault("SCOREBOARD_MODELS", models.name)
    outcomes = []
    for name in dict.fromkeys(name for pattern in options.patterns for name in fnmatch.filter(runs, pattern)):
        calls, reason = {}, "it compiled nothing"
        try:
            calls = first_calls(runs[name])
        except Exception as error:  # as for a missing package
            reason = repr(error)
        if not calls:
            print(f"{name}: not checked: {reason}", flush=True)
            outcomes.append(False)
        for graph, inputs in calls.items():
            for level in options.levels or range(4):
                label = f"{name}:{graph.name} O{level}"
                outcomes.append(passes_check(f"{label}, own inputs", graph, inputs, level))
                outcomes.append(passes_check(f"{label}, random inputs", graph, None, level))
    print(f"{sum(outcomes)} of {len(outcomes)} checks passed")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
