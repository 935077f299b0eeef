"""A kernel under construction: its buffers, and loops that can be shared out among threads."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from graphc.ir import INT64, DType, Node

from ..loops.builder import Builder
from ..loops.index import Index, Var
from ..loops.ir import POINTER, VOID, Function, Value
from ..memory.regions import Buffer, Space

_DIVISIBLE_CYCLES = 500
"""A kernel with less work than this is never shared among threads."""

Share: TypeAlias = tuple[Value, Value]
"""The blocks of a loop, from one number up to another, that fall to a thread."""


@dataclass
class Launch:
    """One call of a kernel. With several tasks, the kernel takes a range of them after its buffers."""

    function: Function
    buffers: list[Buffer]
    tasks: int = 1
    cycles: float = 0
    """A rough estimate of its time on one core."""
    flops: float = 0
    check: Node | None = None
    """The bounds check that has failed if the kernel returns true."""
    node: Node | None = None
    """What the kernel computes."""
    companions: list["Launch"] = field(default_factory=list)
    """Independent kernels that run in the same tasks, each thread taking the same part of them."""
    parallel: bool = False
    written: frozenset[int] = frozenset()
    """The positions in `buffers` of those that it writes."""

    @property
    def writes(self) -> list[Buffer]:
        return [buffer for position, buffer in enumerate(self.buffers) if position in self.written]

    @property
    def reads(self) -> list[Buffer]:
        return [buffer for position, buffer in enumerate(self.buffers) if position not in self.written]

    @property
    def together(self) -> list["Launch"]:
        return [*self.companions, self]


class Kernel:
    def __init__(self, written: Iterable[Buffer], result: DType = VOID) -> None:
        self.builder = Builder("kernel", result)
        self.local_copies = 1
        """How many rows are in flight at once, each with its own local buffers."""
        self._written = {buffer.root for buffer in written}
        self._params: dict[Buffer, Value] = {}
        self._locals: dict[Buffer, Value] = {}
        self._tasks, self._cycles = 1, 0.0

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

    def share(self, tasks: int, cycles: float) -> Share | None:
        """Lets threads share the kernel, if its `cycles` of work are worth that."""
        self._cycles = cycles
        if tasks < 2 or cycles < _DIVISIBLE_CYCLES:
            return None
        return self.divide(tasks)

    def divide(self, tasks: int) -> Share:
        self._tasks = tasks
        return self.builder.param(INT64), self.builder.param(INT64)

    @contextmanager
    def count(self, extent: int, share: Share | None = None, first: int = 0) -> Iterator[Index]:
        """A loop over `range(extent)`. Within a share, its iterations are the blocks from number `first` on."""
        builder = self.builder
        if share is None and extent == 1:
            yield Index()
            return
        start, stop = (
            (0, extent)
            if share is None
            else (builder.greatest(share[0] - first, 0), builder.least(share[1] - first, extent))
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

    def launch(self, flops: float = 0) -> Launch:
        written = frozenset(position for position, buffer in enumerate(self._params) if not self.only_reads(buffer))
        return Launch(self.builder.function, list(self._params), self._tasks, self._cycles, flops, written=written)


@dataclass(frozen=True)
class Span:
    """`count` consecutive values of a loop variable, in a vector of `lanes`."""

    start: Index
    count: int = 1
    lanes: int = 1


@dataclass(eq=False)
class Axis:
    """A loop variable, and how its loop is written."""

    var: Var
    lanes: int = 1
    unrolled: bool = False
    breaks: list[int] = field(default_factory=list)
    """Where one loop ends and the next begins, so that each knows which way its conditions go."""

    def runs(self) -> Iterator[tuple[int, int, int]]:
        """(first value, blocks, values in a block) for each loop."""
        for start, stop in zip([0, *self.breaks], [*self.breaks, self.var.extent]):
            blocks, rest = divmod(stop - start, self.lanes)
            if blocks:
                yield start, blocks, self.lanes
            if rest:
                yield stop - rest, 1, rest

    @property
    def blocks(self) -> int:
        return sum(blocks for _, blocks, _ in self.runs())

    def spans(self, kernel: Kernel, share: Share | None = None) -> Iterator[Span]:
        """Writes the loops. What the caller builds for each span is the body of one."""
        first = 0
        for start, blocks, count in self.runs():
            with kernel.count(blocks, share, first) as block:
                yield Span(block * count + start, count, next_power_of_two(count))
            first += blocks


def next_power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()
