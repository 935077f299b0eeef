"""Updates in place: which results may be written over which arguments."""

import itertools
from collections.abc import Sequence

from .regions import Space
from .steps import Launch, Step, launches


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
