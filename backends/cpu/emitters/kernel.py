"""A kernel under construction: its buffers, and loops that can be cut into tasks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from graphc.ir import INT64, DType
from graphc.ir.sizes import Size, Symbol, is_open, symbol, symbols_of

from ...loops.builder import Builder
from ...loops.index import Index, Var, next_power_of_two
from ...loops.index_values import index_value
from ...loops.ir import POINTER, VOID, Value
from ...memory.regions import Buffer, Space
from ...memory.steps import Launch
from ..schedules import Axis
from ..schedules.schedule import Run

BlockRange: TypeAlias = tuple[Value, Value]
"""The blocks of a loop from one number up to another, such as those that fall to a thread."""


@dataclass(frozen=True)
class Span:
    """`count` consecutive values of a loop variable, in a vector of `lanes`. An open count is at least 1."""

    start: Index
    count: int = 1
    lanes: int = 1


class KernelBuilder:
    def __init__(self, written: Iterable[Buffer], result: DType = VOID) -> None:
        self.builder = Builder("kernel", result)
        self.local_copies = 1
        """How many rows are in flight at once, each with its own local buffers."""
        self.makes_up_values = False
        """Whether lanes that will be discarded have read a buffer that may be empty, and so may hold any index."""
        self._written = {buffer.root for buffer in written}
        self._params: dict[Buffer, Value] = {}
        self._locals: dict[Buffer, Value] = {}
        self._tasks = 1
        self._sizes: dict[Symbol, Value] = {}
        self.builder.read_symbol = self._read_symbol

    def _read_symbol(self, name: Symbol) -> Value:
        if name not in self._sizes:
            self._sizes[name] = self.builder.param(INT64)
        return self._sizes[name]

    def as_size(self, value: Value) -> Size:
        """A name for a value of this kernel, so that it can be the count of a span."""
        size = symbol(f"local {len(self.builder.local_symbols)}")
        self.builder.local_symbols.update(dict.fromkeys(symbols_of(size), value))
        return size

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
        begin, end = (self.builder.param(INT64, position=len(self._params) + after) for after in (0, 1))
        return begin, end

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
        for run in axis.runs():
            with (
                self.count(run.blocks, part, first)
                if not is_open(run.count)
                else self.if_any(run, part, first) as block
            ):
                yield self.span(axis, run, block)
            first += run.blocks

    def groups(self, axis: Axis, part: BlockRange | None = None) -> Iterator[list[Index]]:
        """Writes the loops of a scalar axis, and gives the values that each body has side by side."""
        for span in self.spans(axis, part):
            if not is_open(span.count):
                yield [span.start + step for step in range(span.count)]
                continue
            with self.count(span.count) as step:
                yield [span.start + step]

    @contextmanager
    def if_any(self, run: Run, part: BlockRange | None, first: int) -> Iterator[Index]:
        """A branch, and not a loop, so that no load is hoisted to where the count may be 0."""
        is_due = self.builder.const(run.count) > 0
        with self.builder.when(is_due & (part[0] <= first) & (part[1] > first) if part else is_due):
            yield Index()

    def span(self, axis: Axis, run: Run, block: Index) -> Span:
        start = block * run.count + run.start
        if run.within:
            low, high = run.within
            start = Index(low, {Var(high - low - run.count + 1, index_value(self.builder, start - low)): 1})
        return Span(start, run.count, axis.lanes if is_open(run.count) else next_power_of_two(run.count))

    def launch(self, cycles: float = 0, flops: int = 0, schedule: object = None, work: int = 1) -> Launch:
        written = frozenset(position for position, buffer in enumerate(self._params) if not self.only_reads(buffer))
        function, buffers = self.builder.function, list(self._params)
        return Launch(
            function,
            buffers,
            self._tasks,
            cycles,
            flops,
            schedule=schedule,
            written=written,
            sizes=tuple(self._sizes),
            work=work,
        )
