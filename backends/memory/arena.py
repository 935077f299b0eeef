"""The memory plan: every temporary gets its address in one arena, and hands it on once nothing reads it.

With open sizes the plan is made for their hints. A call keeps its order, and puts each buffer just past those below it.
"""

import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence

from graphc.ir.sizes import hint

from .regions import Buffer, Space
from .steps import Launch, Repeat, Step, While, flag_of, inner_steps

ALIGNMENT = 64


def plan_arena(steps: Sequence[Step], first: Buffer) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer, with `first` at 0, and the size of the arena."""
    born, dies = defaultdict(list), defaultdict(list)
    for buffer, (start, stop) in _Lifetimes(steps).spans.items():
        if buffer is not first:
            born[start].append(buffer)
            dies[stop].append(buffer)
    heap = _Heap()
    offsets = {first: heap.take(_rounded(first))}
    for time in sorted(born.keys() | dies.keys()):
        for buffer in born[time]:
            offsets[buffer] = heap.take(_rounded(buffer))
        for buffer in dies[time]:
            heap.give_back(offsets[buffer], _rounded(buffer))
    return offsets, heap.size


def stacking_order(steps: Sequence[Step], offsets: Mapping[Buffer, int]) -> dict[Buffer, list[Buffer]]:
    """Each buffer, lowest first, with its neighbours below. Two that live at once are linked through such pairs."""
    below: dict[Buffer, list[Buffer]] = {buffer: [] for buffer in sorted(offsets, key=offsets.__getitem__)}
    first, spans = next(iter(below)), _Lifetimes(steps).spans
    live = [first]
    for buffer in sorted(spans.keys() - {first}, key=lambda buffer: (spans[buffer], offsets[buffer])):
        live = [other for other in live if other is first or spans[other][1] >= spans[buffer][0]]
        position = bisect.bisect(live, offsets[buffer], key=offsets.__getitem__)
        below[buffer].append(live[position - 1])
        for above in live[position : position + 1]:
            below[above].append(buffer)
        live.insert(position, buffer)
    return below


def _rounded(buffer: Buffer) -> int:
    return max(-(-hint(buffer.room) // ALIGNMENT), 1) * ALIGNMENT


class _Lifetimes:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.spans: dict[Buffer, tuple[int, int]] = {}
        self._time = 0
        self._loops: list[tuple[int, int]] = []
        self._visit(steps)
        for start, stop in self._loops:
            # What crosses the edge of a loop has to survive all its iterations.
            for buffer, (first, last) in self.spans.items():
                if first < start <= last <= stop or start <= first <= stop < last:
                    self.spans[buffer] = min(first, start), max(last, stop)

    def _visit(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Launch):
                self._touch([buffer for launch in step.together for buffer in launch.buffers])
                continue
            start, flag = self._time, flag_of(step)
            flag += [step.spread.scratch] if isinstance(step, Repeat) and step.spread else []  # threads are out of step
            self._touch(flag)
            self._visit(inner_steps(step))
            if isinstance(step, Repeat | While):
                self._touch(flag)
                self._loops.append((start, self._time - 1))

    def _touch(self, buffers: Sequence[Buffer]) -> None:
        for buffer in (buffer.root for buffer in buffers):
            if buffer.space is Space.ARENA:
                self.spans[buffer] = self.spans.get(buffer, (self._time,))[0], self._time
        self._time += 1


class _Heap:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []
        """(start, stop), in order, with no two touching."""

    def take(self, size: int) -> int:
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= size]
        if not fitting:
            start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.size else self.size
            self.size = start + size
            return start
        start, stop = min(fitting, key=lambda gap: gap[1] - gap[0])
        position = self._gaps.index((start, stop))
        self._gaps[position : position + 1] = [(start + size, stop)] * (start + size < stop)
        return start

    def give_back(self, start: int, size: int) -> None:
        stop, position = start + size, bisect.bisect(self._gaps, (start, start))
        if position < len(self._gaps) and self._gaps[position][0] == stop:
            stop = self._gaps.pop(position)[1]
        if position and self._gaps[position - 1][1] == start:
            position -= 1
            start = self._gaps.pop(position)[0]
        self._gaps.insert(position, (start, stop))
