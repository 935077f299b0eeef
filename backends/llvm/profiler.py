"""Times each kernel of a graph, and measures what the machine could do at best."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from graphc import ops
from graphc.execution import Executable, KernelProfile, Limits, Profile
from graphc.ir import FLOAT32, INT64, Array, Graph, TensorType
from graphc.ir.signature import sizes_of_call
from graphc.ir.sizes import is_open, substitute
from graphc.target import Target

from ..cpu.emitters.kernel import KernelBuilder
from ..cpu.program import Program
from ..cpu.run import CLOCK_WORDS
from ..cpu.runtime.cores import thread_count
from ..loops.builder import Variable
from ..memory.regions import Buffer, Space
from ..memory.steps import Launch, launches

Loader: TypeAlias = Callable[..., Executable]
"""Takes a graph and its program, and the compiler of its modules if it has one."""

_SECONDS = 0.3
_CHAINS = 12
_STEPS = 200_000
_CACHED_BYTES = 128 * 2**10
_UNCACHED_BYTES = 256 * 2**20


def with_clocks(graph: Graph, program: Program) -> tuple[Graph, Program]:
    """Its last output is `CLOCK_WORDS` for each launch, and one word more."""
    count = len(list(launches(program.steps)))
    clocks = Buffer(Space.ARGUMENT, 0, len(graph.inputs) + len(graph.outputs))
    outputs = [*graph.outputs, ops.full((count * CLOCK_WORDS + 1,), 0, INT64)]
    clocked = Graph(graph.inputs, outputs, name=graph.name, conditions=graph.conditions, hints=graph.hints)
    return clocked, dataclasses.replace(program, clocks=clocks)


def profile(graph: Graph, program: Program, inputs: Sequence[Array], load: Loader) -> Profile:
    found, executable = list(launches(program.steps)), load(*with_clocks(graph, program))
    words = np.median(_repeated(lambda: executable(*inputs)[-1]), axis=0)
    kernels = [
        KernelProfile(
            launch.node,
            nanoseconds * 1e-9,
            flops,
            nbytes,
            _takes_threads(launch, graph, inputs),
            str(launch.schedule or ""),
        )
        for launch, (nanoseconds, calls, flops, nbytes) in zip(found, words[:-1].reshape(-1, CLOCK_WORDS).tolist())
        if calls or not program.sizes  # the others may be for other sizes
    ]
    arena_bytes = int(words[-1]) if program.sizes else program.arena_bytes
    return Profile(kernels, arena_bytes, measure_limits(program.target, load))


def _takes_threads(launch: Launch, graph: Graph, inputs: Sequence[Array]) -> bool:
    """With open sizes, that depends on the call."""
    if not launch.parallel or not is_open(launch.work, launch.tasks):
        return launch.parallel
    values = sizes_of_call(graph, [array.shape for array in inputs])
    work, tasks = substitute(launch.work, values), substitute(launch.tasks, values)
    return is_open(work, tasks) or (work >= launch.parallel_from and tasks > 1)


def _repeated(function: Callable[[], object]) -> Array:
    results: list[object] = []
    stop = time.perf_counter() + _SECONDS
    while len(results) < 5 or time.perf_counter() < stop:
        results.append(function())
    return np.array(results)


def measure_limits(target: Target, load: Loader) -> Limits:
    threads, lanes = thread_count(), target.lanes(FLOAT32)

    def rate(launch: Launch, work: float, data_bytes: int) -> float:
        data = np.ones(data_bytes // 4, FLOAT32)
        graph = Graph([ops.input(type=TensorType.of(data))], [])
        executable = load(graph, Program([launch], [], {_SINK: 0}, _SINK.nbytes, target))

        def seconds() -> float:
            start = time.perf_counter()
            executable(data)
            return time.perf_counter() - start

        return work / _repeated(seconds).min()

    one_core, all_cores = (rate(_multiply_adds(n, lanes), n * _STEPS * _CHAINS * lanes * 2, 4) for n in (1, threads))
    reads = [
        rate(_reads(threads, size, passes, lanes), threads * size * passes, threads * size)
        for size, passes in ((_CACHED_BYTES, 256), (_UNCACHED_BYTES // threads // 4096 * 4096, 1))
    ]
    return Limits(target.cpu, threads, one_core, all_cores, *reads)


_DATA, _SINK = Buffer(Space.ARGUMENT, 0), Buffer(Space.ARENA, 64)


def _multiply_adds(threads: int, lanes: int) -> Launch:
    kernel = KernelBuilder([_SINK])
    builder = kernel.builder
    factor = builder.load(kernel.pointer(_DATA), FLOAT32)
    chains = [Variable(builder.const(chain, FLOAT32, lanes)) for chain in range(_CHAINS)]
    with kernel.count(threads, kernel.divide(threads)), builder.loop(0, _STEPS):
        for chain in chains:
            chain.set(builder.fma(factor, factor, chain.get()))
    return _keeping(kernel, chains)


def _reads(threads: int, nbytes: int, passes: int, lanes: int) -> Launch:
    kernel = KernelBuilder([_SINK, _DATA])
    builder, vectors = kernel.builder, nbytes // (4 * lanes)
    sums = [Variable(builder.const(0, FLOAT32, lanes)) for _ in range(8)]
    with (
        builder.loop(*kernel.divide(threads)) as thread,
        builder.loop(0, passes),
        builder.loop(0, vectors // 8) as step,
    ):
        for number, total in enumerate(sums):
            address = builder.offset(kernel.pointer(_DATA), (thread * vectors + step * 8 + number) * lanes, FLOAT32)
            total.set(total.get() + builder.load(address, FLOAT32, lanes))
    return _keeping(kernel, sums)


def _keeping(kernel: KernelBuilder, results: Sequence[Variable]) -> Launch:
    """Stores the results, so that LLVM cannot drop the work."""
    kernel.builder.store(kernel.pointer(_SINK), sum((result.get() for result in results[1:]), results[0].get()))
    return kernel.launch(cycles=math.inf)
