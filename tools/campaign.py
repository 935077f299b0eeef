"""Runs random graphs natively at every level, and compares them with the interpreter.

    python tools/campaign.py --count 20000

Graphs run in batches, each in a process of its own, so that a crash is reported with its seed. `--c` links the built
objects into a C program with their buffers against guard pages; `--arm` does that for AArch64, under qemu.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import graphc
from graphc import testing
from graphc.rewrite import EXACT, ROUNDING

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from production.c_programs import run_built

LEVELS = 0, 1, 2
BATCH = 100


def faults_of(seed: int, linked: bool, arm: bool) -> Iterator[str]:
    graph = testing.random_graph(seed, size=4 + seed % 13)
    inputs = testing.random_inputs(graph, seed, edges=seed % 2 == 1, awkward=True)
    if linked:
        with tempfile.TemporaryDirectory() as folder:
            results = run_built(Path(folder), [graph] * len(LEVELS), [inputs] * len(LEVELS), LEVELS, arm=arm)
    else:
        results = [graphc.compile(graph, level)(*inputs) for level in LEVELS]
    exact, rounded = (testing.Expected(graph, inputs, numerics) for numerics in (EXACT, ROUNDING))
    for level, found in zip(LEVELS, results):
        if mismatch := (rounded if level == 2 else exact).mismatch(found):
            yield f"at O{level}, {mismatch}"


def work(seeds: range, linked: bool, arm: bool) -> None:
    """Prints a line for each seed: the seed, and then its faults."""
    for seed in seeds:
        try:
            faults = list(faults_of(seed, linked, arm))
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
        print(f"{start - seeds.start} graphs, {faults} with faults", flush=True)
    return faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--c", action="store_true")
    parser.add_argument("--arm", action="store_true")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    chosen = range(options.first, options.first + options.count)
    if options.worker:
        work(chosen, options.c or options.arm, options.arm)
    else:
        sys.exit(supervise(chosen) > 0)
