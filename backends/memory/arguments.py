"""Which results may be written over which arguments, so that a call updates the caller's array itself."""

import itertools
from collections.abc import Iterator, Sequence

from .regions import Buffer, Space
from .steps import Bind, Launch, Repeat, Step, While, flag_of, inner_steps


def overwritable_inputs(steps: Sequence[Step], inputs: int) -> dict[int, frozenset[int]]:
    """For some outputs, the inputs whose memory they may take: once they are begun, nothing reads those or can fail."""
    tail = list(itertools.takewhile(_always_finishes, reversed(steps)))
    unread = set(range(inputs))
    found: dict[int, frozenset[int]] = {}
    for step in tail:
        touched = _arguments([step])
        free = unread if isinstance(step, Launch) and step.is_plain_copy else unread - touched
        found |= {number: frozenset(free | (unread & _in_step(step, number))) for number in touched if number >= inputs}
        unread -= touched
    begun = _arguments(steps[: len(steps) - len(tail)])
    return {number - inputs: free for number, free in found.items() if number not in begun}


def _in_step(step: Step, output: int) -> set[int]:
    """The inputs of which a kernel reads each element only before it stores that of the output."""
    if not isinstance(step, Launch) or any(buffer.parent for buffer in step.buffers):
        return set()
    pairs = ((step.buffers[read], step.buffers[written]) for read, written in step.in_step)
    return {a.number for a, b in pairs if a.space is b.space is Space.ARGUMENT and b.number == output}


def _always_finishes(step: Step) -> bool:
    """A check or a binding can fail, and Ctrl-C can end a long loop."""
    if isinstance(step, Launch):
        return step.check is None
    if isinstance(step, Repeat) and (step.polls or (step.counted and step.counted.conditions)):
        return False
    return not isinstance(step, While | Bind) and all(map(_always_finishes, inner_steps(step)))


def _arguments(steps: Sequence[Step]) -> set[int]:
    return {buffer.root.number for buffer in _buffers(steps) if buffer.root.space is Space.ARGUMENT}


def _buffers(steps: Sequence[Step]) -> Iterator[Buffer]:
    for step in steps:
        yield from step.buffers if isinstance(step, Launch) else _buffers(inner_steps(step))
        yield from flag_of(step)
