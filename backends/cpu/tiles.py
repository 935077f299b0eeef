"""The register-tile generator behind matmul and every convolution.

A tile is a few rows by a few vectors of columns. Its sums stay in registers over the whole depth, and the epilogue
is applied to them there.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from graphc.ir import BOOL

from ..kernels.arithmetic import apply, convert
from ..kernels.formulas import Given, Load, cost_of, walk
from ..kernels.nest import Body
from ..loops.builder import Variable
from ..loops.index import Index, Var, combine, unflatten
from ..loops.ir import Value
from ..loops.machine import CACHE_LINE
from .kernel import Axis, Kernel, Launch, Share, Span
from .point import Point, index_value
from .sweeps import assign
from .tile_costs import Loops, Tile, bind, extent_of

T = TypeVar("T")

_CACHE_BYTES = 192 * 1024
_STREAMED_BYTES = 64 * 1024
_MAX_PREFETCHING_TILES = 64
_INLINE_EPILOGUE = 14
_HOT_CYCLES = 100_000
_HOT_UNROLL = 4
_UNROLLED_DEPTH = 9


_Step: TypeAlias = tuple[dict[Var, Index], int]
"""The depth's variables; and at the first step of a loop's body how many it has, else 0."""


def tile_kernel(*description: Any) -> list[Launch]:
    return [_TileWriter(*description).write()]


class _TileWriter:
    def __init__(
        self, loops: Loops, tile: Tile, left: Load, right: Load, packed: bool, total: Given, epilogue: Body
    ) -> None:
        """A `packed` right is padded with zeros, so whole vectors can be read from it."""
        self._loops, self._tile, self._packed = loops, tile, packed
        self._left, self._right, self._total, self._epilogue = left, right, total, epilogue
        self._kernel = Kernel(assignment.target.buffer for assignment in epilogue.assignments)
        self._builder = self._kernel.builder
        self._outer, self._inner = loops.cut_rows(tile.flattened)
        self._tiles_in_line = -(-extent_of(self._inner) // tile.rows)
        self._tiles = extent_of(self._outer) * self._tiles_in_line
        self._panels = Axis(loops.column, tile.width)
        self._batches = extent_of(loops.batch)
        right_bytes = loops.terms * loops.column.extent * right.dtype.itemsize
        self._right_stays = right_bytes <= _CACHE_BYTES and self._batches * self._tiles >= self._panels.blocks
        left_bytes = (left.offset.high - left.offset.low + 1) * left.dtype.itemsize // self._batches
        self._blocks = 1 if self._right_stays else min(round(left_bytes / _CACHE_BYTES), self._tiles) or 1

    def write(self) -> Launch:
        results = extent_of([*self._loops.batch, *self._loops.rows, self._loops.column])
        cycles = self._tile.cycles + results * self._epilogue_cost() / self._tile.lanes / 2
        (self._rows_outside if self._right_stays else self._panels_outside)(cycles)
        return self._kernel.launch(flops=2 * results * self._loops.terms)

    def _rows_outside(self, cycles: float) -> None:
        """All of right stays in cache, so each tile of rows is finished at once."""
        kernel, tasks = self._kernel, self._batches * self._tiles
        with kernel.count(tasks, kernel.share(tasks, cycles)) as task:
            batch, tile = unflatten(task, [self._batches, self._tiles])
            for panel in self._panels.spans(kernel):
                self._write_tile(batch, tile, panel)

    def _panels_outside(self, cycles: float) -> None:
        """A block of left stays in cache while each panel of right goes by."""
        kernel, blocks = self._kernel, self._blocks
        shape = self._batches, blocks, self._panels.blocks
        with kernel.count(math.prod(shape), kernel.share(math.prod(shape), cycles)) as task:
            batch, block, number = unflatten(task, shape)
            for panel in self._panels.spans(kernel, self._share(number, 1, 1)):
                with kernel.count(self._tiles, self._share(block, self._tiles, blocks) if blocks > 1 else None) as tile:
                    self._write_tile(batch, tile, panel)

    def _share(self, part: Index, items: int, parts: int) -> Share:
        start, stop = (index_value(self._builder, (part + step) * items) // parts for step in (0, 1))
        return start, stop

    def _epilogue_cost(self) -> int:
        formulas = list(walk(self._epilogue.roots))
        scattered = sum(isinstance(f, Load) and f.offset.stride(self._loops.column) not in (0, 1) for f in formulas)
        return sum(map(cost_of, formulas)) + scattered * 2 * self._tile.lanes

    def _write_tile(self, batch: Index, tile: Index, panel: Span) -> None:
        builder, rows, lanes, column = self._builder, self._tile.rows, self._tile.lanes, self._loops.column
        line, number = unflatten(tile, [extent_of(self._outer), self._tiles_in_line])
        first, last = number * rows, extent_of(self._inner) - rows
        if first.high > last:
            # The last tile moves back to overlap the one before, so that one body serves for all.
            first = Index.of(Var(last + 1, builder.least(index_value(builder, first), last)))
        origin = Point(self._kernel).given(bind(self._loops.batch, batch) | bind(self._outer, line))

        def row_at(row: Index) -> Point:
            return origin.given(bind(self._inner, first + row))

        counts = [min(lanes, panel.count - start) for start in range(0, panel.count, lanes)]
        spans = [Span(panel.start + i * lanes, count, lanes) for i, count in enumerate(counts)]
        points = [[row_at(Index(row)).at(column, span) for span in spans] for row in range(rows)]
        sums = self._accumulate(points, spans, tile)
        if self._epilogue_cost() <= _INLINE_EPILOGUE:
            for point, total in zip(_flat(points), _flat(sums)):
                point.known[self._total] = total
                assign([point], self._epilogue)
        else:
            self._looped_epilogue(sums, panel, row_at)

    def _accumulate(self, points: list[list[Point]], spans: list[Span], tile: Index) -> list[list[Value]]:
        dtype, lanes = self._total.dtype, self._tile.lanes
        sums = [[Variable(self._builder.const(0, dtype, lanes)) for _ in row] for row in points]
        readers = [points[0][0].at(self._loops.column, replace(s, count=lanes) if self._packed else s) for s in spans]
        for depth, steps in self._depth_steps():
            if steps:
                self._prefetch(points[0][0].given(depth | {self._loops.column: spans[0].start}), tile, steps)
            rights = [convert(reader.given(depth).value(self._right), dtype) for reader in readers]
            for row, totals in zip(points, sums):
                left = None
                for point, right, total in zip(row, rights, totals):
                    if left is None or left.lanes > 1:
                        left = convert(point.given(depth).value(self._left), dtype)
                    total.set(apply("fma", dtype, left, right, total.get()))
        return [[total.get() for total in row] for row in sums]

    def _prefetch(self, point: Point, tile: Index, unrolled: int) -> None:
        """While the tiles share one piece of a packed right, each of them asks for its own part of the next piece."""
        right, loops, width = self._right, self._loops, self._tile.width
        steps = loops.terms * (self._panels.blocks if self._right_stays else 1)
        streams = self._packed and right.buffer.nbytes > max(_STREAMED_BYTES, steps * width * right.dtype.itemsize)
        sharing = self._tiles // self._blocks
        if not streams or not 1 < sharing <= _MAX_PREFETCHING_TILES:
            return
        piece, step = divmod(divmod(point.resolve(right.offset), width)[0], steps)
        stride = -(-width * right.dtype.itemsize // sharing)
        ahead = (piece + 1) * (steps * width * right.dtype.itemsize) + (
            divmod(tile, sharing)[1] * steps + step
        ) * stride
        for line in range(0, stride * unrolled, CACHE_LINE):
            self._builder.effect("prefetch", [point.address(right.buffer, ahead + line, BOOL)])

    def _depth_steps(self) -> Iterator[_Step]:
        """Writes the loops over the depth. Variables that both operands step through evenly share one."""
        groups: list[list[Var]] = []
        for var in (var for var in self._loops.depth if var.extent != 1):
            outer = groups[-1][-1] if groups else None
            offsets = self._left.offset, self._right.offset
            if outer and all((s := o.stride(var)) is not None and o.stride(outer) == s * var.extent for o in offsets):
                groups[-1].append(var)
            else:
                groups.append([var])
        if self._loops.terms:
            yield from self._steps(groups, {}, 1)

    def _steps(self, groups: list[list[Var]], bound: dict[Var, Index], steps: int) -> Iterator[_Step]:
        if not groups:
            yield bound, steps
            return
        unroll = self._unroll(groups)
        with self._kernel.count(extent_of(groups[0]) // unroll) as step:
            for copy in range(unroll):
                yield from self._steps(groups[1:], bound | bind(groups[0], step * unroll + copy), 0 if copy else unroll)

    def _unroll(self, groups: list[list[Var]]) -> int:
        extent, short = extent_of(groups[0]), math.prod(map(extent_of, groups)) <= _UNROLLED_DEPTH
        if short and self._left.offset.stride(self._loops.column):
            return extent  # rows of a depthwise tile read the same vectors, which only straight code can share
        if len(groups) > 1:
            return 1
        limit = _HOT_UNROLL if self._tile.cycles >= _HOT_CYCLES else 1
        return extent if extent <= 3 else max(n for n in range(1, limit + 1) if extent % n == 0)

    def _looped_epilogue(self, sums: list[list[Value]], panel: Span, row_at: Callable[[Index], Point]) -> None:
        """A long epilogue is written once, and reads the tile back from the stack a row at a time."""
        builder, dtype, lanes = self._builder, self._total.dtype, self._tile.lanes
        width = len(sums[0]) * lanes
        spilled = builder.scratch(len(sums) * width * dtype.itemsize)
        for position, total in enumerate(_flat(sums)):
            builder.store(builder.offset(spilled, position * lanes, dtype), total)
        step = 4 * lanes if width % (4 * lanes) == 0 else 2 * lanes if width % (2 * lanes) == 0 else lanes
        with self._kernel.count(len(sums)) as row:
            for part in Axis(Var(panel.count), step).spans(self._kernel):
                point = row_at(row).at(self._loops.column, replace(part, start=panel.start + part.start))
                address = builder.offset(spilled, index_value(builder, combine([row, part.start], [width, 1])), dtype)
                point.known[self._total] = builder.load(address, dtype, part.lanes, part.count)
                assign([point], self._epilogue)


def _flat(rows: Sequence[Sequence[T]]) -> list[T]:
    return [item for row in rows for item in row]
