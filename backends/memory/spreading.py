"""Gives the steps of a loop to several threads, each with its own copy of the loop's temporaries."""

from collections.abc import Sequence

from graphc.ir.sizes import hint
from graphc.target import Target

from ..loops.index import Index, Var
from .arena import ALIGNMENT
from .regions import Buffer, Region, Space
from .steps import Launch, Regime, Repeat, Spread, Step, all_steps, cycles_of, inside, launches

_LEAST_BUSY = 0.85
"""The share of the time for which threads have a step. With less, it is better to divide each kernel."""
_MOST_CACHES = 16


def spread_over(threads: int, loop: Repeat, results: Sequence[Region], target: Target) -> None:
    """Does so if it can and if that pays. No step may depend on another."""
    steps = hint(loop.counter.extent)
    if threads == 1 or steps < max(_LEAST_BUSY * threads * -(-steps // threads), 2):
        return
    if cycles_of([loop]) < steps * target.costs.parallel_kernel or not all(map(_runs_through, all_steps([loop]))):
        return
    written = (buffer.root for launch in launches(loop.body) for each in launch.together for buffer in each.writes)
    shared = {result.buffer.root for result in results}
    own = [buffer for buffer in dict.fromkeys(written) if buffer not in shared]
    with inside(loop):
        rooms = [(buffer.room + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT for buffer in own]
        if hint(sum(rooms)) > _MOST_CACHES * target.caches.last or any(b.space is not Space.ARENA for b in own):
            return
        loop.spread = Spread(Var(threads), Buffer(Space.ARENA, threads * sum(rooms)))
        start = Index.of(loop.spread.thread) * sum(rooms)
        for buffer, room in zip(own, rooms):
            buffer.space, buffer.parent, buffer.start = Space.SLIDING, loop.spread.scratch, start
            start += room


def _runs_through(step: Step) -> bool:
    """Whether it needs nothing of `run`: it cannot fail, be interrupted or take threads itself."""
    if isinstance(step, Repeat):
        return not (step.going or step.polls or step.spread or (step.counted and step.counted.conditions))
    return step.check is None if isinstance(step, Launch) else isinstance(step, Regime)
