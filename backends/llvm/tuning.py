"""The search behind `graphc tune`: hill climbing on all of a program's busy kernels at once.

A kernel is timed inside its program, where the caches and the threads are as its neighbours leave them. A trial
changes many kernels, and races the best program so far. Those that gain are compiled again without the others, and are
kept only if they gain once more and the whole call does not lose.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence

import numpy as np

from graphc.errors import GraphcError
from graphc.execution import disk_cache
from graphc.execution.compiled import compiling
from graphc.execution.schedules import Schedules
from graphc.ir import Array, Graph
from graphc.ir.sizes import assuming
from graphc.target import Target

from ..cpu.lowering import lower
from ..cpu.plugins import has_plugins
from ..cpu.run import CLOCK_WORDS
from ..cpu.runtime.cores import thread_count
from ..cpu.schedules import Schedule
from ..cpu.schedules.neighbours import neighbours
from ..cpu.schedules.stored import StoredSchedules, as_data
from ..memory.steps import launches
from .kernels import ModuleCompiler
from .profiler import Loader, with_clocks

_LEAST_SHARE = 0.005
"""Of the call's time, for a kernel to be worth a search."""
_GAIN, _NOISE = 0.975, 1.005
_RACE_SECONDS, _BURST_SECONDS, _LEAST_ROUNDS = 0.08, 0.002, 5
_WHOLE = ""


class _Trial:
    """A program with some schedules, which times its kernels."""

    def __init__(self, search: "Search", schedules: Mapping[str, Schedule]) -> None:
        graph, self.scheduler = search.graph, StoredSchedules(dict(schedules), search.target)
        compiler = None if has_plugins(node.op for node in graph.walk()) else search.compiler
        with compiling(graph.name), disk_cache.suspended():
            self.program = lower(graph, search.target, self.scheduler, compiler=compiler, threads=thread_count())
            self._executable, self._inputs = search.load(*with_clocks(graph, self.program), compiler), search.inputs
            *self.outputs, _ = self._executable(*self._inputs)
        self.names = [launch.names for launch in launches(self.program.steps)]

    def burst(self) -> dict[str, float]:
        """The time of each name over a few calls, after one that fills the caches."""
        calls, stop = list[Array](), time.perf_counter() + _BURST_SECONDS
        while len(calls) < 2 or time.perf_counter() < stop:
            calls.append(self._executable(*self._inputs)[-1][:-1:CLOCK_WORDS])
        times = defaultdict[str, float](float)
        for names, nanoseconds in zip(self.names, np.median(calls[1:], axis=0).tolist()):
            for name in (_WHOLE, *names):
                times[name] += nanoseconds
        return times

    def over(self, other: "_Trial", seconds: float) -> dict[str, float]:
        """For each name of both, the ratio of their times. They take turns, so that drift hits them alike."""
        rounds, stop = list[tuple[dict[str, float], dict[str, float]]](), time.perf_counter() + seconds
        while len(rounds) < _LEAST_ROUNDS or time.perf_counter() < stop:
            rounds.append((self.burst(), other.burst()))
        shared = rounds[0][0].keys() & rounds[0][1].keys()
        return {name: float(np.median([a[name] / max(b[name], 1) for a, b in rounds])) for name in shared}


class Search:
    def __init__(
        self,
        graph: Graph,
        target: Target,
        inputs: Sequence[Array],
        is_right: Callable[[Sequence[Array]], bool],
        load: Loader,
        start: Mapping[str, Schedule],
    ) -> None:
        self.graph, self.target, self.inputs, self.load = graph, target, inputs, load
        self.compiler = ModuleCompiler(target, thread_count(), keeps_kernels=False)
        self._is_right, self._chosen = is_right, dict(start)
        self._tried = defaultdict[str, set[Schedule]](set)

    def steps(self) -> Generator[Schedules, None, None]:
        """It ends when no neighbour of a busy kernel's schedule is left to try."""
        with self.compiler:
            best = _Trial(self, self._chosen)
            yield self._stored(best)
            while candidates := self._candidates(best):
                for changes in self._gains(best, candidates):
                    if (kept := self._confirmed(best, changes)) is not None:
                        best, self._chosen = kept, kept.scheduler.schedules
                yield self._stored(best)

    def _stored(self, best: _Trial) -> Schedules:
        own = {name: as_data(self._chosen[name]) if name in self._chosen else None for name in best.scheduler.asked}
        return Schedules(self.target.cpu, own)

    def _candidates(self, best: _Trial) -> dict[str, Schedule]:
        """One for each busy kernel, but not for both a kernel and a part of it."""
        times, found, taken = best.burst(), dict[str, Schedule](), set[str]()
        for name in sorted(best.scheduler.asked, key=lambda name: (len(self._tried[name]), -times[name])):
            if name in taken or times[name] < _LEAST_SHARE * times[_WHOLE]:
                continue
            kernel, schedule = best.scheduler.asked[name]
            self._tried[name].add(schedule)
            with assuming(best.program.assumptions):
                others = neighbours(kernel, schedule, self.target)
                new = next((other for other in others if other not in self._tried[name]), None)
            if new is not None:
                found[name] = new
                self._tried[name].add(new)
                taken.update(other for names in best.names if name in names for other in names)
        return found

    def _trial(self, changes: Mapping[str, Schedule]) -> _Trial | None:
        """None if it gives other values, or if a change makes the schedule of a part of its kernel illegal."""
        try:
            trial = _Trial(self, self._chosen | dict(changes))
        except GraphcError:
            return None
        return trial if self._is_right(trial.outputs) else None

    def _gains(self, best: _Trial, candidates: Mapping[str, Schedule]) -> Iterator[dict[str, Schedule]]:
        if (trial := self._trial(candidates)) is not None:
            ratios = trial.over(best, _RACE_SECONDS)
            if gains := {name: new for name, new in candidates.items() if ratios.get(name, 1) < _GAIN}:
                yield gains
        elif len(pairs := list(candidates.items())) > 1:
            for half in (pairs[::2], pairs[1::2]):
                yield from self._gains(best, dict(half))

    def _confirmed(self, best: _Trial, changes: Mapping[str, Schedule]) -> _Trial | None:
        while changes and (trial := self._trial(changes)) is not None:
            ratios = trial.over(best, 2 * _RACE_SECONDS)
            again = {name: new for name, new in changes.items() if ratios.get(name, 1) < _GAIN}
            if len(again) == len(changes):
                return trial if ratios[_WHOLE] < _NOISE else None
            changes = again
        return None
