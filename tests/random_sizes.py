"""Compiles a graph with open sizes once, and judges it at several sizes by the static graph for each."""

import itertools
from collections import Counter
from functools import cache

from guard_pages import run_fenced
from random_schedules import MACHINES, RandomScheduler

import graphc
from graphc import testing
from graphc.backends.cpu.emulator import emulate
from graphc.backends.llvm import NativeExecutable
from graphc.errors import BoundsError, ShapeError
from graphc.execution.compiled import build
from graphc.ir import same_bits
from graphc.ir.signature import admits, bound_within, signature_of
from graphc.rewrite import EXACT, PRECISION, ROUNDING
from graphc.testing.sizing import drawn_sizes, for_inputs, type_at

PROMISES = {0: EXACT, 1: EXACT, 2: ROUNDING, 3: PRECISION}
_FITTING, _MISFITS = 6, 2
_NATIVE_WORK, _EMULATED_WORK = 400_000, 8_000


class OpenTrial:
    """Its executables are the back end's own, so no call can fall back on code for one shape."""

    def __init__(self, graph, seed=0, *, levels=tuple(PROMISES), emulated=False, schedules=False, fenced=False):
        self.graph, self.counts = graph, Counter()
        self._seed, self._emulated, self._fenced = seed, emulated, fenced
        self._signature, self._executables = signature_of(graph), {}
        machine, texts = list(MACHINES.values())[seed % len(MACHINES)], set()
        for level in levels:
            optimized = build(graph, level, "interpreter").graph
            if (text := str(optimized)) not in texts:  # a level that changes nothing is held to the lower one's promise
                texts.add(text)
                scheduler = RandomScheduler(seed, machine) if schedules else None
                self._executables[level] = (
                    emulate(optimized, machine, scheduler)
                    if emulated
                    else NativeExecutable(optimized, scheduler=scheduler)
                )

    def calls(self):
        """Inputs that the graph takes, at several sizes, and a few that it must refuse."""
        graph, left = self.graph, {True: _FITTING, False: _MISFITS}
        drawn = drawn_sizes(graph, self._seed, _EMULATED_WORK if self._emulated else _NATIVE_WORK)
        for seed, sizes in enumerate(itertools.takewhile(lambda _: left[True], drawn), self._seed):
            if left[fits := admits(self._signature, [type_at(node.type, sizes).shape for node in graph.inputs])]:
                left[fits] -= 1
                yield sizes, testing.random_inputs(graph, seed, edges=seed % 3 == 0, awkward=True, sizes=sizes)

    def faults(self):
        for graph in self.graph, *(executable.graph for executable in self._executables.values()):
            if str(graphc.parse(str(graph))) != str(graph):
                yield "the text changes when it is read back"
        for sizes, inputs in self.calls():
            yield from (f"with {sizes} {fault}" for fault in self.faults_for(inputs))

    def faults_for(self, inputs):
        if not admits(self._signature, [array.shape for array in inputs]):
            self.counts["refused"] += 1
            for level, executable in self._executables.items():
                if not isinstance(_outcome(executable, *inputs), ShapeError):
                    yield f"at O{level}, sizes that break a requirement are not refused"
            return
        # These sizes may leave no count that fits. Otherwise the static graph has to exist.
        static = self.graph if bound_within(self.graph) else for_inputs(self.graph, inputs)
        expected = cache(lambda numerics: _outcome(testing.Expected, static, inputs, numerics))
        self.counts["failing" if isinstance(expected(EXACT), Exception) else "judged"] += 1
        for level, executable in self._executables.items():
            judges = [expected(PROMISES[level])]
            if PROMISES[level] is PRECISION:  # so wide a promise would hide a fault of the back end
                judges.append(_outcome(testing.Expected, executable.graph, inputs, ROUNDING))
            yield from (f"at O{level}, {fault}" for fault in self._faults_of(executable, inputs, judges))

    def _faults_of(self, executable, inputs, judges):
        results = _outcome(executable, *inputs)
        failed = isinstance(results, Exception)
        # A pass may drop an index that is out of bounds, with all that needs it.
        if not any(isinstance(judge, Exception) for judge in judges):
            if not failed:
                yield from filter(None, (judge.mismatch(results) for judge in judges))
            elif all(judge.has_sure_sizes for judge in judges):
                yield f"it raises {results!r}"
        if isinstance(executable, NativeExecutable) and executable._artifact.size_words:
            if executable.strided_programs and not failed:  # their sums may round otherwise
                results = executable(*(node.type.store(x) for node, x in zip(self.graph.inputs, inputs)))
            for at_end in (True, False) if self._fenced else (True,) * executable._artifact.is_parallel:
                alone = run_fenced(executable, inputs, at_end=at_end)
                if (alone is None) != failed or not (failed or all(map(same_bits, alone, results))):
                    yield "one thread, on fresh memory, gives other bits"


def _outcome(function, *arguments):
    """Values may be such that an index, or a size that depends on them, does not fit."""
    try:
        return function(*arguments)
    except (BoundsError, ShapeError) as error:
        return error
