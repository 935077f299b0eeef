"""Schedules, as plain values. One changes how fast a kernel runs and how its sums round, and nothing else."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TypeAlias

from graphc.ir.sizes import larger, smaller

SQUARE_BYTES = 16
"""Steps side by side whose strided vectors together cover this much of each row are loaded by transposing squares."""
SQUARE_STEPS = 1, 2
"""How far apart along a row those steps may read. The parts of complex numbers lie two apart."""


@dataclass(frozen=True)
class Run:
    """One loop over blocks of `count` values. If that is open, there is one block or none."""

    start: int
    blocks: int
    count: int
    within: tuple[int, int] | None
    """Simpler bounds of its values, if the exact ones involve a minimum or a maximum."""


@dataclass(frozen=True)
class Axis:
    """How one loop is written."""

    extent: int
    lanes: int = 1
    """Above 1, it is the vector axis. Its tail is a partial vector."""
    unrolled: bool = False
    """Written out inside all other loops, so that its copies share work. It costs code."""
    breaks: tuple[int, ...] = ()
    """Where one loop ends and the next begins, so that each knows which way its conditions go. Each costs a body."""
    number: int = 0
    """Which of the nest's loops it is."""
    together: int = 1
    """How many steps of a scalar loop are written side by side, inside all other loops, as if they were unrolled."""

    def runs(self) -> Iterator[Run]:
        """Each loop that is written. With open sizes the breaks may, in a call, lie out of order or past the end."""
        start, width = 0, self.lanes * self.together
        for low, high in zip([0, *self.breaks], [*self.breaks, self.extent]):
            stop = high if high is self.extent else smaller(larger(high, start), self.extent)
            blocks, rest = divmod(stop - start, width)
            within = None if (low, high) == (start, stop) else (low, high)
            if blocks:
                yield Run(start, blocks, width, within)
            if rest:
                yield Run(stop - rest, -(-(stop - start) // width) - blocks, rest, within)
            start = stop

    @property
    def blocks(self) -> int:
        return sum(run.blocks for run in self.runs())

    def __str__(self) -> str:
        notes = [f"vector {self.lanes}"] * (self.lanes > 1) + ["unrolled"] * self.unrolled
        notes += [f"{self.together} together"] * (self.together > 1)
        return " ".join([f"l{self.number}:{self.extent}", *notes, *(f"break {at}" for at in self.breaks)])


Axes: TypeAlias = tuple[Axis, ...]
"""Outermost first."""


def copies(axes: Iterable[Axis]) -> int:
    """How many times the body is written out."""
    return math.prod(axis.extent if axis.unrolled else axis.together for axis in axes)


@dataclass(frozen=True)
class SweepSchedule:
    rows: Axes
    bodies: tuple[tuple[Axes, Axes], ...]
    """The kept and the reduced loops of each."""
    parallel: int | None
    """The loop whose blocks are cut into tasks: a row, or a reduced loop in the first half of a split reduction."""
    cycles: float
    """An estimate of the time on one core, which decides whether the tasks get threads."""

    def __str__(self) -> str:
        groups = [("rows", self.rows), *(pair for body in self.bodies for pair in zip(["each", "reduce"], body))]
        loops = [f"{name} [{', '.join(map(str, axes))}]" for name, axes in groups if axes]
        return "; ".join([*(loops or ["no loops"]), "one task" if self.parallel is None else f"tasks l{self.parallel}"])


@dataclass(frozen=True)
class SplitReduction:
    """Partial results for parts of a reduction, and a second kernel to combine them: threads, where rows are few."""

    chunks: int


@dataclass(frozen=True)
class StreamSchedule:
    """The first half of a split reduction, with its totals in memory: it reads rows along which it does not reduce."""

    outer: Axes
    """The loops outside the reduced one."""
    column: Axis
    sharing: Axes
    """Those inside the column's."""
    terms: int
    """How many a total takes in at once. Each is a run of memory, and the processor can follow only a few."""
    panels: int
    """Into how many parts the columns are cut, for threads and to keep the totals in the cache."""
    cycles: float

    def __str__(self) -> str:
        loops = ", ".join(map(str, (*self.outer, f"{self.terms} terms", self.column, *self.sharing)))
        return f"stream [{loops}]; {self.panels} panels"


class Tail(StrEnum):
    """What a tile does where fewer rows are left than it has. With open sizes the first two may need single rows."""

    SHIFT_INWARDS = auto()  # it overlaps the tile before: some rows are computed twice, but one body serves all
    PEEL = auto()  # a shorter tile: no work is repeated, but there is a second body and a branch
    CLAMP = auto()  # the last row is repeated: one body serves any number of rows, but each has its own address


@dataclass(frozen=True)
class TileSchedule:
    """A product in register tiles of `rows` by `vectors`. Past the machine's registers, the sums spill."""

    rows: int
    vectors: int
    lanes: int
    flattened: int
    """How many of the innermost row loops a tile's rows run across. More fill tiles better, but may need division."""
    tail: Tail
    packed: bool
    """Whether right is first stored in panels as wide as a tile. That is free for a weight, and else a copy."""
    prefetch: bool
    """Whether the tiles that share a piece of a packed right ask for the next; a lone one, for what is just ahead."""
    row_blocks: int | None
    """Into how many blocks the rows are cut, each to stay in cache while the panels go by. None has the rows outside
    and the panels inside, for a right that stays in cache. With open rows it is the number for their hint."""
    unroll: int
    """The innermost depth loop is unrolled by its largest divisor up to this."""
    straight_terms: int
    """Depth loops with no more terms than this in all are written out."""
    inline_epilogue: bool
    """Whether the epilogue is written for each sum in its register, and not once, in a loop over a spilled tile."""
    parallel: bool
    cycles: float

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def __str__(self) -> str:
        order = "rows outside" if self.row_blocks is None else f"panels outside in {self.row_blocks} row blocks"
        options = [name for name in ("packed", "prefetch", "inline_epilogue", "parallel") if getattr(self, name)]
        shape = f"tile {self.rows} rows x {self.vectors} vectors of {self.lanes}"
        unrolling = f"unroll {self.unroll}, or all of {self.straight_terms}"
        return "; ".join([shape, f"flatten {self.flattened}", f"tail {self.tail}", order, unrolling, *options])


@dataclass(frozen=True)
class ByRows:
    """For an open number of rows: two kernels, of which a call runs one. Both read the right that `many` packs."""

    most: int
    """The number of rows up to which `few` runs."""
    few: TileSchedule
    many: TileSchedule


@dataclass(frozen=True)
class DotProducts:
    """A product as a loop nest, whose vectors can lie along the depth, or which streams. Nothing is packed."""


@dataclass(frozen=True)
class SplitDepth:
    """Partial sums over `parts` of each depth loop keep long operands in cache, and give threads their own work."""

    parts: tuple[int, ...]


Schedule: TypeAlias = SweepSchedule | SplitReduction | StreamSchedule | TileSchedule | ByRows | DotProducts | SplitDepth
