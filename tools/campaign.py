"""Runs random graphs natively at every level, and compares them with the interpreter.

    python tools/campaign.py --count 20000

Graphs run in batches, each in a process of its own, so that a crash is reported with its seed. `--c` links the built
objects into a C program with their buffers against guard pages; `--arm` does that for AArch64, under qemu.
`--emulate` verifies the loop IR and runs it on its interpreter, for AVX-512, AVX2 and NEON in turn, which catches a
stray access or a read of unwritten memory. `--schedules` gives each kernel a random legal schedule.

With `--open` the graphs have open sizes. Each is compiled once for a level and called at several sizes, and its threads
must give the bits that one thread gives. `--guard` runs each call against guard pages too. `--one-level` takes the
levels in turn, one for each graph, and `--shrink` prints a small graph for each wrong result.

`--programs` takes random Python programs with loops, branches, early exits and aliased writes in place of graphs, and
compares each with its untraced self.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import graphc
from graphc import testing
from graphc.backends.cpu.emulator import emulate
from graphc.backends.llvm import NativeExecutable
from graphc.ir import Array, Graph
from graphc.rewrite import PRECISION, ROUNDING
from graphc.testing.reduce import reduced

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from deployment.c_programs import run_built
from random_control import fault_of
from random_schedules import MACHINES, RandomScheduler
from random_sizes import PROMISES, OpenTrial

BATCH = 200
LEVELS_IN_TURN = 2, 0, 2, 1, 3


def faults_of(seed: int, options: argparse.Namespace) -> Iterator[str]:
    graph = testing.random_graph(seed, size=4 + seed % 13)
    inputs = testing.random_inputs(graph, seed, edges=seed % 2 == 1, awkward=True)
    # A level that gives the same graph as a lower one gives the same code, and is held to the lower one's promise.
    distinct: dict[str, tuple[int, Graph]] = {}
    for level in PROMISES:
        optimized = graphc.optimize(graph, level)
        distinct.setdefault(str(optimized), (level, optimized))
    levels, graphs = zip(*distinct.values())
    for level, optimized, results in zip(levels, graphs, run_each(graphs, inputs, seed, options)):
        judges = [testing.Expected(graph, inputs, PROMISES[level])]
        if PROMISES[level] is PRECISION:  # so wide a promise would hide a fault of the back end
            judges.append(testing.Expected(optimized, inputs, ROUNDING))
        yield from (f"at O{level}, {mismatch}" for judge in judges if (mismatch := judge.mismatch(results)))


def open_faults_of(seed: int, options: argparse.Namespace) -> Iterator[str]:
    levels = [LEVELS_IN_TURN[seed % len(LEVELS_IN_TURN)]] if options.one_level else list(PROMISES)
    ways = {"emulated": options.emulate, "schedules": options.schedules, "fenced": options.guard}
    trial_of = functools.partial(OpenTrial, seed=seed, levels=levels, **ways)
    trial = trial_of(testing.random_graph(seed, size=4 + seed % 13, open_sizes=True))
    faults = list(trial.faults())
    yield from faults[:1]
    wrong = (inputs for _, inputs in trial.calls() if any(trial.faults_for(inputs)))
    if faults and options.shrink and (inputs := next(wrong, None)):
        graph, inputs = reduced((trial.graph, inputs), lambda graph, inputs: any(trial_of(graph).faults_for(inputs)))
        print(f"seed {seed}, with the shapes {[array.shape for array in inputs]}:\n{graph}", file=sys.stderr)


def program_faults_of(seed: int, options: argparse.Namespace) -> Iterator[str]:
    yield from filter(None, [fault_of(seed)])


def run_each(graphs: Sequence[Graph], inputs: list[Array], seed: int, options: argparse.Namespace) -> list[list[Array]]:
    if options.c or options.arm:
        with tempfile.TemporaryDirectory() as folder:
            return run_built(Path(folder), graphs, [inputs] * len(graphs), [0] * len(graphs), arm=options.arm)
    machine = list(MACHINES.values())[seed % len(MACHINES)]
    scheduler = RandomScheduler(seed, machine) if options.schedules else None
    if options.emulate:
        return [emulate(graph, machine, scheduler)(*inputs) for graph in graphs]
    return [NativeExecutable(graph, scheduler=scheduler)(*inputs) for graph in graphs]


def work(seeds: range, options: argparse.Namespace) -> None:
    """Prints a line for each seed: the seed, and then its faults."""
    find = program_faults_of if options.programs else open_faults_of if options.open else faults_of
    for seed in seeds:
        try:
            faults = list(find(seed, options))
        except Exception as error:
            faults = [repr(error)]
        print(seed, "; ".join(faults), flush=True)


def supervise(seeds: range) -> int:
    faults, start = 0, seeds.start
    while start < seeds.stop:
        batch = ["--worker", f"--first={start}", f"--count={min(BATCH, seeds.stop - start)}"]
        result = subprocess.run([sys.executable, *sys.argv, *batch], stdout=subprocess.PIPE, text=True)
        lines = result.stdout.splitlines()
        if result.returncode:
            lines.append(f"{start + len(lines)} crashed with status {result.returncode}")
        for line in lines:
            if not line.strip().isdecimal():
                faults += 1
                print(f"seed {line}")
        start += len(lines)
        print(f"{start - seeds.start} seeds, {faults} with faults", flush=True)
    return faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20_000)
    for flag in ("c", "arm", "emulate", "schedules", "open", "guard", "one-level", "shrink", "programs"):
        parser.add_argument(f"--{flag}", action="store_true")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if (options.c or options.arm) if options.open else (options.guard or options.one_level or options.shrink):
        parser.error("--guard, --one-level and --shrink need --open, and --c and --arm cannot have it")
    os.environ["GRAPHC_CACHE_DIR"] = ""  # these graphs would push everything else out of the cache
    chosen = range(options.first, options.first + options.count)
    if options.worker:
        work(chosen, options)
    else:
        sys.exit(supervise(chosen) > 0)
