"""A kernel under construction: its buffers, and loops that can be cut into tasks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from graphc.ir import INT64, DType

from ...loops.builder import Builder
from ...loops.index import Index, Var, next_power_of_two
from ...loops.ir import POINTER, VOID, Value
from ...memory.regions import Buffer, Space
from ...memory.steps import Launch
from ..schedules import Axis

BlockRange: TypeAlias = tuple[Value, Value]
"""The blocks of a loop from one number up to another, such as those that fall to a thread."""


@dataclass(frozen=True)
class Span:
    """`count` consecutive values of a loop variable, in a vector of `lanes`."""

    start: Index
    count: int = 1
    lanes: int = 1


class KernelBuilder:
    def __init__(self, written: Iterable[Buffer], result: DType = VOID) -> None:
        self.builder = Builder("kernel", result)
        self.local_copies = 1
        """How many rows are in flight at once, each with its own local buffers."""
        self._written = {buffer.root for buffer in written}
        self._params: dict[Buffer, Value] = {}
        self._locals: dict[Buffer, Value] = {}
        self._tasks = 1

    def pointer(self, buffer: Buffer) -> Value:
        if buffer.space is Space.LOCAL:
            if buffer not in self._locals:
                self._locals[buffer] = self.builder.scratch(buffer.nbytes * self.local_copies)
            return self._locals[buffer]
        if buffer not in self._params:
            self._params[buffer] = self.builder.param(POINTER, position=len(self._params))
        return self._params[buffer]

    def only_reads(self, buffer: Buffer) -> bool:
        return buffer.root not in self._written

    def divide(self, tasks: int) -> BlockRange:
        """Cuts the kernel into tasks, and gives the range of them that one call runs."""
        self._tasks = tasks
        return self.builder.param(INT64), self.builder.param(INT64)

    @contextmanager
    def count(self, extent: int, part: BlockRange | None = None, first: int = 0) -> Iterator[Index]:
        """A loop over `range(extent)`. Within a part, its iterations are the blocks from number `first` on."""
        builder = self.builder
        if part is None and extent == 1:
            yield Index()
            return
        start, stop = (
            (0, extent)
            if part is None
            else (builder.greatest(part[0] - first, 0), builder.least(part[1] - first, extent))
        )
        with builder.loop(start, stop) as counter:
            yield Index.of(Var(extent, counter))

    @contextmanager
    def repeat(self, times: int | Value) -> Iterator[Value]:
        """A loop, unless it is known to run once."""
        if times == 1 or (isinstance(times, Value) and times.op == "const" and times.detail[0] == 1):
            yield self.builder.const(0)
            return
        with self.builder.loop(0, times) as counter:
            yield counter

    def spans(self, axis: Axis, part: BlockRange | None = None) -> Iterator[Span]:
        """Writes the loops of `axis`. What the caller builds for each span is the body of one."""
        first = 0
        for start, blocks, count in axis.runs():
            with self.count(blocks, part, first) as block:
                yield Span(block * count + start, count, next_power_of_two(count))
            first += blocks

    def launch(self, cycles: float = 0, flops: float = 0, schedule: object = None) -> Launch:
        written = frozenset(position for position, buffer in enumerate(self._params) if not self.only_reads(buffer))
        function, buffers = self.builder.function, list(self._params)
        return Launch(function, buffers, self._tasks, cycles, flops, schedule=schedule, written=written)
