#!/usr/bin/env python3
"""Compares graphc with the machine's own limits: peak arithmetic, scaling over cores, idling, and sharing cores."""

import os
import statistics
import tempfile
import time
import timeit
from functools import partial

import numpy as np
from cases import normal
from run import measure, prepare, start_worker

import graphc

ROUNDS, MATMUL_SECONDS = 9, 3.0
MATMULS = (256, 256, 256), (1024, 1024, 1024), (100, 250, 37), (37, 100, 250), (333, 77, 129)
MODELS = "resnet18", "resnet8"


def peak() -> float:
    """In a worker: its threads' multiply-add rate."""
    graph = graphc.trace(np.negative).graph(normal(1))
    return graphc.compile(graph).executable.profile(normal(1)).limits.flops


def matmul_rates(m: int, k: int, n: int) -> list[float]:
    """In a worker: the best rates, as the peak is, of graphc and of NumPy. Packing is counted."""
    a, b = normal(m, k), normal(k, n, seed=1)
    calls = [partial(multiply, a, b) for multiply in (graphc.trace(lambda a, b: a @ b), np.matmul)]
    np.testing.assert_allclose(calls[0](), calls[1](), atol=1e-3)
    rounds, stop = [], time.perf_counter() + MATMUL_SECONDS
    count = max(1, 10**8 // (2 * m * k * n))
    while time.perf_counter() < stop:
        rounds.append([timeit.timeit(call, number=count) / count for call in calls])
    return [2 * m * k * n / min(times) for times in zip(*rounds)]


def idle_share() -> float:
    """In a worker: the part of a core that it uses in the second after its last call."""
    measure()
    before = time.process_time()
    time.sleep(1)
    return time.process_time() - before


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SCOREBOARD_MODELS"] = scratch
        with start_worker(1, scratch) as exporter:
            for name in MODELS:
                exporter.submit(prepare, "export", "workloads", name, 1).result()
        one, every, rival = (start_worker(threads, scratch) for threads in (1, cores, cores))
        peaks = [worker.submit(peak).result() for worker in (one, every)]
        print(f"peak: {peaks[0] / 1e9:.0f} GFLOP/s on one core, {peaks[1] / 1e9:.0f} on {cores}")
        for shape in MATMULS:
            ours, numpys = one.submit(matmul_rates, *shape).result()
            rates = f"{ours / 1e9:.0f} GFLOP/s, {ours / peaks[0]:.0%} of the peak, {ours / numpys:.2f} of NumPy's"
            print(f"matmul {'x'.join(map(str, shape))} on one core: {rates}")

        for name in MODELS:
            for worker in (one, every, rival):
                worker.submit(prepare, "graphc", "workloads", name, 0).result()
            rounds = []
            for _ in range(ROUNDS):
                alone = [worker.submit(measure).result() for worker in (one, every)]
                together = [worker.submit(measure) for worker in (every, rival)]
                rounds.append([*alone, max(future.result() for future in together)])
            serial, parallel, shared = map(statistics.median, zip(*rounds))
            gain, peak_gain = serial / parallel, peaks[1] / peaks[0]
            print(f"{name}: {gain:.2f} times faster on {cores} cores, {gain / peak_gain:.0%} of the peak's gain")
            print(f"{name}: {shared / parallel:.2f} times as long when two processes share the cores")
        print(f"idle: {every.submit(idle_share).result():.2%} of a core")
        for worker in (one, every, rival):
            worker.shutdown()


if __name__ == "__main__":
    main()
