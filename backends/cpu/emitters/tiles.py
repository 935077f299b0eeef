"""The register-tile generator behind matmul and every convolution.

A tile is a few rows by a few vectors of columns. Its sums stay in registers over the whole depth, and the epilogue
is applied to them there. For `relu(a @ b)` and a tile of 2 rows by 2 vectors of 8, it writes:

    for i in rows, by 2:                        # a task; the last tile is shifted inwards, or peeled
      for j in columns, by 16:                  # a panel; the last may be narrower
        s00 = s01 = s10 = s11 = 0
        for k in depth:
          b0, b1 = b[k, j : j + 8], b[k, j + 8 : j + 16]
          s00 += a[i, k] * b0;      s01 += a[i, k] * b1
          s10 += a[i + 1, k] * b0;  s11 += a[i + 1, k] * b1
        y[i, j : j + 8] = max(s00, 0); ...

Four loads feed four multiply-adds; at 6 by 2, eight feed twelve. A convolution differs only in its indices: the rows
are pixels, and the depth runs over taps and input channels.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import TypeAlias

from graphc import ops
from graphc.ir import BOOL
from graphc.ir.sizes import hint, is_open, proved
from graphc.target import Target
from graphc.target.dots import Dot

from ...kernels.arithmetic import apply, convert
from ...kernels.formulas import Formula, Load, Placeholder, own_indices, walk
from ...kernels.nest import LoopBody
from ...kernels.products import ProductLoops
from ...loops.builder import Variable
from ...loops.dots import add_dot
from ...loops.index import Index, Var, bind, combine, extent_of, least_extent_of, unflatten, varies
from ...loops.index_values import index_value
from ...loops.ir import Value
from ...memory.steps import Launch
from ..schedules import Axis, Tail, TileSchedule
from ..schedules.panels import shares_decoding
from .kernel import BlockRange, KernelBuilder, Span
from .panels import decode_panel, panel_place
from .point import Point
from .sweeps import assign

_DepthStep: TypeAlias = tuple[dict[Var, Index], int]
"""The depth's variables; and at the first step of a loop's body how many it has, else 0."""

_FEW_TILES = 8
_PREFETCHED_BYTES = 2048


def tile_kernel(
    loops: ProductLoops,
    left: Load,
    right: Formula,
    dot: Dot | None,
    total: Placeholder,
    epilogue: LoopBody,
    tile: TileSchedule,
    target: Target,
) -> list[Launch]:
    """A packed `right` is padded with zeros, so whole vectors can be read from it."""
    return [_TileWriter(loops, left, right, dot, total, epilogue, tile, target).write()]


class _TileWriter:
    def __init__(
        self,
        loops: ProductLoops,
        left: Load,
        right: Formula,
        dot: Dot | None,
        total: Placeholder,
        epilogue: LoopBody,
        tile: TileSchedule,
        target: Target,
    ) -> None:
        self._loops, self._dot, self._tile, self._target = loops, dot, tile, target
        self._left, self._right, self._total, self._epilogue = left, right, total, epilogue
        self._encoded, written = None, [assignment.destination.buffer for assignment in epilogue.assignments]
        is_decoded = not isinstance(right, Load) and tile.packed and tile.row_blocks is not None
        if is_decoded and shares_decoding(loops, tile.rows, tile.width, target):
            self._encoded, self._right = right, (place := panel_place(loops, tile))
            written.append(place.buffer)
        self._kernel = KernelBuilder(written)
        self._builder = self._kernel.builder
        self._outer, self._inner = loops.cut_rows(tile.flattened)
        self._tiles_in_line = -(-extent_of(self._inner) // tile.rows)
        self._tiles = extent_of(self._outer) * self._tiles_in_line
        self._panels = Axis(loops.column.extent, tile.width)

    def write(self) -> Launch:
        kernel, blocks, batches = self._kernel, self._tile.row_blocks, extent_of(self._loops.batch)
        is_cut = (blocks or 1) > 1
        if is_cut and is_open(self._tiles):  # few rows make few blocks, since each block reads all of right
            blocks = -(-self._tiles // self._tiles_in_block)
        shape = (batches, self._tiles) if blocks is None else (batches, blocks, self._panels.blocks)
        tasks = math.prod(shape)
        own = kernel.divide(tasks) if self._tile.parallel and varies(tasks) else None
        if blocks is None:
            with self._each_tile(batches, own) as (batch, tile):
                for panel in self._panel_spans(None):
                    self._write_tile(batch, tile, panel)
        else:
            with kernel.count(tasks, own) as task:
                batch, block, number = unflatten(task, shape)
                for panel in self._panel_spans(self._part(number, 1, 1)):
                    if self._encoded and isinstance(self._right, Load):
                        decode_panel(kernel, self._loops, self._encoded, self._right, panel, self._tile.lanes)
                    with self._each_tile(1, self._part(block, self._tiles, blocks) if is_cut else None) as (_, tile):
                        self._write_tile(batch, tile, panel)
        work, packed = self._loops.results * self._loops.terms, self._dot.terms if self._dot else 1
        return kernel.launch(self._tile.cycles, 2 * work * packed, self._tile, work or self._loops.results)

    @property
    def _tiles_in_block(self) -> int:
        return hint(self._tiles) // (self._tile.row_blocks or 1) or 1

    @contextmanager
    def _each_tile(self, batches: int, part: BlockRange | None) -> Iterator[list[Index]]:
        """The batch and the tile's number in it. Lines of open length get a loop each, which spares divisions."""
        kernel, builder, length = self._kernel, self._builder, self._tiles_in_line
        if not is_open(length) or batches * self._tiles == length:
            with kernel.count(batches * self._tiles, part) as flat:
                yield unflatten(flat, [batches, self._tiles])
            return
        lines = extent_of(self._outer)
        own_lines = part and (builder.divided(part[0], length), builder.divided(part[1] + (length - 1), length))
        with kernel.count(batches * lines, own_lines) as flat:
            (batch, line), first = unflatten(flat, [batches, lines]), index_value(builder, flat * length)
            with kernel.count(length, part and (part[0] - first, part[1] - first)) as number:
                yield [batch, line * length + number]

    def _panel_spans(self, part: BlockRange | None) -> Iterator[Span]:
        """A last panel of open width is taken a vector at a time."""
        kernel, lanes = self._kernel, self._tile.lanes
        for panel in kernel.spans(self._panels, part):
            if not is_open(panel.count) or self._tile.vectors == 1:
                yield panel
                continue
            with kernel.count(-(-panel.count // lanes)) as vector:
                left = index_value(self._builder, vector * -lanes + panel.count)
                count = kernel.as_size(self._builder.least(left, lanes)) if lanes > 1 else 1
                yield Span(panel.start + vector * lanes, count, lanes)

    def _part(self, number: Index, items: int, parts: int) -> BlockRange:
        start, stop = (index_value(self._builder, (number + step) * items).quot(parts) for step in (0, 1))
        return start, stop

    def _write_tile(self, batch: Index, tile: Index, panel: Span) -> None:
        lanes, column = self._tile.lanes, self._loops.column
        line, number = unflatten(tile, [extent_of(self._outer), self._tiles_in_line])
        origin = Point(self._kernel).given(bind(self._loops.batch, batch) | bind(self._outer, line))
        counts = (
            [panel.count]
            if is_open(panel.count)
            else [min(lanes, panel.count - i) for i in range(0, panel.count, lanes)]
        )
        spans = [Span(panel.start + i * lanes, count, lanes) for i, count in enumerate(counts)]
        for first, rows in self._rows(number):

            def row_at(row: Index, first: Index = first) -> Point:
                return origin.given(
                    bind(self._inner, self._clamped(first + row) if row.terms or row.constant else first)
                )

            points = [[row_at(Index(row)).at(column, span) for span in spans] for row in range(rows)]
            sums = self._accumulate(points, spans, tile)
            if self._tile.inline_epilogue:
                for point, total in zip(chain(*points), chain(*sums)):
                    point.known[self._total] = total
                    assign([point], self._epilogue)
            else:
                self._looped_epilogue(sums, panel, row_at)

    def _rows(self, number: Index) -> Iterator[tuple[Index, int]]:
        """The first row of a tile of the line, and how many it has, for each body that is needed."""
        builder, rows, length = self._builder, self._tile.rows, extent_of(self._inner)
        first, last = number * rows, length - rows
        if proved(first.high <= last) or self._tile.tail is Tail.CLAMP:
            yield first, rows
        elif self._tile.tail is Tail.SHIFT_INWARDS and least_extent_of(self._inner) >= rows:
            yield Index.of(Var(last + 1, builder.least(index_value(builder, first), last))), rows
        else:
            start = index_value(builder, first)
            if self._tile.tail is Tail.SHIFT_INWARDS:
                start = builder.greatest(builder.least(start, last), 0)
            with builder.when(start <= last):
                yield Index.of(Var(last + 1, start)), rows
            with builder.otherwise():
                if is_open(length):
                    with builder.loop(start, length) as row:
                        yield Index.of(Var(length, row)), 1
                else:
                    yield Index(first.high), length - first.high

    def _clamped(self, row: Index) -> Index:
        length = extent_of(self._inner)
        if self._tile.tail is not Tail.CLAMP or proved(row.high < length):
            return row
        return Index.of(Var(length, self._builder.least(index_value(self._builder, row), length - 1)))

    def _accumulate(self, points: list[list[Point]], spans: list[Span], tile: Index) -> list[list[Value]]:
        dtype, lanes = self._total.dtype, self._tile.lanes
        sums = [[Variable(self._builder.const(0, dtype, lanes)) for _ in row] for row in points]
        readers = [
            points[0][0].at(self._loops.column, replace(s, count=lanes) if self._tile.packed else s) for s in spans
        ]
        for depth, steps in self._depth_steps():
            if steps and self._tile.prefetch and not self._encoded:
                self._prefetch(points[0][0].given(depth | {self._loops.column: spans[0].start}), tile, steps)
            rights = [self._factor(reader.given(depth), self._right) for reader in readers]
            for row, totals in zip(points, sums):
                left = None
                for point, right, total in zip(row, rights, totals):
                    if left is None or self._left.offset.stride(self._loops.column) != 0:
                        left = self._factor(point.given(depth), self._left)
                    total.set(self._multiply_add(left, right, total.get()))
        return [[total.get() for total in row] for row in sums]

    def _factor(self, point: Point, formula: Formula) -> Value:
        return point.value(formula) if self._dot else convert(point.value(formula), self._total.dtype)

    def _multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        return add_dot(self._dot, total, left, right) if self._dot else apply(ops.fma, total.dtype, left, right, total)

    def _prefetch(self, point: Point, tile: Index, unrolled: int) -> None:
        """While the tiles share one piece of a packed right, each of them asks for its own part of the next piece."""
        right, width, blocks = self._right, self._tile.width, self._tile.row_blocks
        if self._tiles == 1 or not isinstance(right, Load):
            self._prefetch_own(point, unrolled if isinstance(right, Load) else 1)
            return
        steps, sharing = self._loops.terms * (1 if blocks else self._panels.blocks), self._tiles_in_block
        if is_open(self._tiles):  # a call may have fewer, and they too should cover the piece
            sharing = min(sharing, _FEW_TILES)
        piece, step = divmod(divmod(point.resolve(right.offset), width)[0], steps)
        stride = -(-width * right.dtype.itemsize // sharing)
        ahead = (piece + 1) * (steps * width * right.dtype.itemsize) + (
            divmod(tile, sharing)[1] * steps + step
        ) * stride
        for line in range(0, stride * unrolled, self._target.caches.line):
            self._builder.effect("prefetch", [point.address(right.buffer, ahead + line, BOOL)])

    def _prefetch_own(self, point: Point, steps: int) -> None:
        """A lone tile asks for what it will read a little later."""
        stored = max((f for f in walk([self._right]) if isinstance(f, Load)), key=lambda f: hint(f.buffer.nbytes))
        ahead = point.resolve(stored.offset) * stored.dtype.itemsize + _PREFETCHED_BYTES
        for line in range(0, self._tile.width * stored.dtype.itemsize * steps, self._target.caches.line):
            self._builder.effect("prefetch", [point.address(stored.buffer, ahead + line, BOOL)])

    def _depth_steps(self) -> Iterator[_DepthStep]:
        """Writes the loops over the depth. Variables that both operands step through evenly share one."""
        groups: list[list[Var]] = []
        offsets = [index for formula in walk([self._left, self._right]) for index in own_indices(formula)]
        for var in (var for var in self._loops.depth if var.extent != 1):
            outer = groups[-1][-1] if groups else None
            if outer and all((s := o.stride(var)) is not None and o.stride(outer) == s * var.extent for o in offsets):
                groups[-1].append(var)
            else:
                groups.append([var])
        if self._loops.terms:
            yield from self._steps(groups, {}, 1)

    def _steps(self, groups: list[list[Var]], bound: dict[Var, Index], steps: int) -> Iterator[_DepthStep]:
        if not groups:
            yield bound, steps
            return
        unroll = self._unroll(groups)
        with self._kernel.count(extent_of(groups[0]) // unroll) as step:
            for copy in range(unroll):
                yield from self._steps(groups[1:], bound | bind(groups[0], step * unroll + copy), 0 if copy else unroll)

    def _unroll(self, groups: list[list[Var]]) -> int:
        extent = extent_of(groups[0])
        if not is_open(terms := math.prod(map(extent_of, groups))) and terms <= self._tile.straight_terms:
            return extent
        return max(n for n in range(1, self._tile.unroll + 1) if extent % n == 0) if len(groups) == 1 else 1

    def _looped_epilogue(self, sums: list[list[Value]], panel: Span, row_at: Callable[[Index], Point]) -> None:
        """A long epilogue is written once, and reads the tile back from the stack a row at a time."""
        builder, dtype, lanes = self._builder, self._total.dtype, self._tile.lanes
        width = len(sums[0]) * lanes
        spilled = builder.scratch(len(sums) * width * dtype.itemsize)
        for position, total in enumerate(chain(*sums)):
            builder.store(builder.offset(spilled, position * lanes, dtype), total)
        step = 4 * lanes if width % (4 * lanes) == 0 else 2 * lanes if width % (2 * lanes) == 0 else lanes
        with self._kernel.count(len(sums)) as row:
            whole = [Span(Index(), panel.count, lanes)]
            for part in whole if is_open(panel.count) else self._kernel.spans(Axis(panel.count, step)):
                point = row_at(row).at(self._loops.column, replace(part, start=panel.start + part.start))
                address = builder.offset(spilled, index_value(builder, combine([row, part.start], [width, 1])), dtype)
                point.known[self._total] = builder.load(address, dtype, part.lanes, part.count)
                assign([point], self._epilogue)
