"""Decisions that need all the launches of a program, in order."""

import itertools
from collections.abc import Sequence

from ..cpu.kernel import Launch
from .regions import Buffer, Space
from .steps import Step, launches

_PARALLEL_CYCLES = 8000
"""Less work than this is done sooner than another thread could help with it."""

_SPREAD_BYTES = 4096


def choose_parallel(steps: Sequence[Step]) -> None:
    """A small kernel uses threads too if they wrote what it reads: moving that costs more than a barrier."""
    spread: set[Buffer] = set()
    for launch in launches(steps):
        follows = sum(buffer.nbytes for buffer in launch.reads if buffer.root in spread) >= _SPREAD_BYTES
        launch.parallel = launch.tasks > 1 and (launch.cycles >= _PARALLEL_CYCLES or follows)
        written = {buffer.root for buffer in launch.writes}
        spread.update(written) if launch.parallel else spread.difference_update(written)


def overwritable_inputs(steps: Sequence[Step], inputs: int) -> dict[int, frozenset[int]]:
    """For some outputs, the inputs whose memory they may take: once they are begun, nothing reads those or can fail."""
    tail = list(itertools.takewhile(lambda step: isinstance(step, Launch) and step.check is None, reversed(steps)))
    unread = set(range(inputs))
    found: dict[int, frozenset[int]] = {}
    for step in tail:
        unread -= (touched := _arguments([step]))
        found |= {number: frozenset(unread) for number in touched if number >= inputs}
    begun = _arguments(steps[: len(steps) - len(tail)])
    return {number - inputs: free for number, free in found.items() if number not in begun}


def _arguments(steps: Sequence[Step]) -> set[int]:
    roots = (buffer.root for launch in launches(steps) for buffer in launch.buffers)
    return {buffer.number for buffer in roots if buffer.space is Space.ARGUMENT}
