"""The register-tile generator behind matmul and every convolution.

A tile is a few rows by a few vectors of columns. Its sums stay in registers over the whole depth, and the epilogue
is applied to them there.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from graphc.ir import working_dtype

from .arithmetic import apply, convert
from .builder import Variable
from .formulas import Given, Load, cost_of, walk
from .index import Index, Var, combine, unflatten
from .ir import Value
from .kernel import Axis, Kernel, Launch, Share, Span, next_power_of_two
from .machine import Machine
from .nest import Body
from .point import Point, index_value
from .sweeps import assign

T = TypeVar("T")

_FMA_PORTS = _LOAD_PORTS = 2
_FMA_LATENCY = 4
_CACHE_BYTES = 192 * 1024
_INLINE_EPILOGUE = 14
_UNROLLED_DEPTH = 9


@dataclass
class Loops:
    """The variables of a product: sum over `depth` of left * right, where right is the same for all `rows`."""

    batch: list[Var]
    rows: list[Var]
    column: Var
    depth: list[Var]

    @property
    def terms(self) -> int:
        return extent_of(self.depth)


def extent_of(atoms: Sequence[Var]) -> int:
    return math.prod(var.extent for var in atoms)


class Tile(NamedTuple):
    cycles: float
    rows: int
    vectors: int
    lanes: int
    flattened: int
    """How many of the innermost row variables the tile's rows run across."""

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def choose_tile(loops: Loops, left: Load, epilogue: Body, machine: Machine) -> Tile:
    """The fastest by a model of the processor's ports, counting the work that edges waste."""
    lanes = min(machine.lanes(working_dtype(left.dtype)), next_power_of_two(loops.column.extent))
    across = -(-loops.column.extent // lanes)
    left_is_vector = left.offset.stride(loops.column) != 0
    accesses = [left, *(formula for formula in walk(epilogue.roots) if isinstance(formula, Load))]

    def options() -> Iterator[Tile]:
        for flattened in range(min(1, len(loops.rows)), len(loops.rows) + 1):
            outer, inner = _cut(loops.rows, flattened)
            length, flat = extent_of(inner), Var(extent_of(inner))
            uneven = [a.offset.replacing(_bind(inner, Index.of(flat))).stride(flat) is None for a in accesses]
            even = not uneven[0]
            for vectors in range(1, min(across, machine.registers // 2) + 1):
                most = (machine.registers - 1 - (vectors if length > 1 else 0)) // vectors
                for rows in range(1, min(most, length, 14 if even else 8) + 1):

                    def panel(vectors: int, rows: int = rows, divisions: int = sum(uneven)) -> float:
                        loads = vectors + (rows * vectors / 2 if left_is_vector else rows)
                        step = max(rows * vectors / _FMA_PORTS, 1.2 * loads / _LOAD_PORTS, 1.1 * _FMA_LATENCY)
                        return (
                            (step + loads / 32) * loops.terms + rows * (vectors + 3 * divisions) + 10 if vectors else 0
                        )

                    row_of_tiles = across // vectors * panel(vectors) + panel(across % vectors)
                    tiles = extent_of(loops.batch) * extent_of(outer) * -(-length // rows)
                    yield Tile(
                        tiles * row_of_tiles * (1.01 if across % vectors else 1), rows, vectors, lanes, flattened
                    )

    return min(options())


def _cut(atoms: list[Var], inner: int) -> tuple[list[Var], list[Var]]:
    return atoms[: len(atoms) - inner], atoms[len(atoms) - inner :]


def _bind(atoms: Sequence[Var], flat: Index) -> dict[Var, Index]:
    return dict(zip(atoms, unflatten(flat, [var.extent for var in atoms])))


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
        self._outer, self._inner = _cut(loops.rows, tile.flattened)
        self._tiles_in_line = -(-extent_of(self._inner) // tile.rows)
        self._panels = Axis(loops.column, tile.width)

    def write(self) -> Launch:
        kernel, loops = self._kernel, self._loops
        batches, tiles, panels = (
            extent_of(loops.batch),
            extent_of(self._outer) * self._tiles_in_line,
            self._panels.blocks,
        )
        cycles = (
            self._tile.cycles
            + batches * extent_of(loops.rows) * loops.column.extent * self._epilogue_cost() / self._tile.lanes / 2
        )
        flops = 2 * extent_of([*loops.batch, *loops.rows, loops.column, *loops.depth])
        right_bytes = loops.terms * loops.column.extent * self._right.dtype.itemsize
        if right_bytes <= _CACHE_BYTES and batches * tiles >= panels:
            # All of right stays in cache, so each tile of rows is finished at once.
            with kernel.count(batches * tiles, kernel.share(batches * tiles, cycles)) as task:
                batch, tile = unflatten(task, [batches, tiles])
                for panel in self._panels.spans(kernel):
                    self._write_tile(batch, tile, panel)
            return kernel.launch(flops)

        # Otherwise a block of left stays in cache while each panel of right goes by.
        left_bytes = (self._left.offset.high - self._left.offset.low + 1) * self._left.dtype.itemsize // batches
        blocks = min(-(-left_bytes // _CACHE_BYTES), tiles) or 1
        tasks = batches * blocks * panels
        with kernel.count(tasks, kernel.share(tasks, cycles)) as task:
            batch, block, number = unflatten(task, [batches, blocks, panels])
            for panel in self._panels.spans(kernel, self._share(number, 1, 1)):
                with kernel.count(tiles, self._share(block, tiles, blocks) if blocks > 1 else None) as tile:
                    self._write_tile(batch, tile, panel)
        return kernel.launch(flops)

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
        origin = Point(self._kernel).given(_bind(self._loops.batch, batch) | _bind(self._outer, line))

        def row_at(row: Index) -> Point:
            return origin.given(_bind(self._inner, first + row))

        counts = [min(lanes, panel.count - start) for start in range(0, panel.count, lanes)]
        spans = [Span(panel.start + i * lanes, count, lanes) for i, count in enumerate(counts)]
        points = [[row_at(Index(row)).at(column, span) for span in spans] for row in range(rows)]
        sums = self._accumulate(points, spans)
        if self._epilogue_cost() <= _INLINE_EPILOGUE:
            for point, total in zip(_flat(points), _flat(sums)):
                point.known[self._total] = total
                assign([point], self._epilogue)
        else:
            self._looped_epilogue(sums, panel, row_at)

    def _accumulate(self, points: list[list[Point]], spans: list[Span]) -> list[list[Value]]:
        dtype, lanes = self._total.dtype, self._tile.lanes
        sums = [[Variable(self._builder.const(0, dtype, lanes)) for _ in row] for row in points]
        readers = [points[0][0].at(self._loops.column, replace(s, count=lanes) if self._packed else s) for s in spans]
        for depth in self._depth_steps():
            rights = [convert(reader.given(depth).value(self._right), dtype) for reader in readers]
            for row, totals in zip(points, sums):
                left = None
                for point, right, total in zip(row, rights, totals):
                    if left is None or left.lanes > 1:
                        left = convert(point.given(depth).value(self._left), dtype)
                    total.set(apply("fma", dtype, left, right, total.get()))
        return [[total.get() for total in row] for row in sums]

    def _depth_steps(self) -> Iterator[dict[Var, Index]]:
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
            yield from self._steps(groups, {})

    def _steps(self, groups: list[list[Var]], bound: dict[Var, Index]) -> Iterator[dict[Var, Index]]:
        if not groups:
            yield bound
            return
        extent = extent_of(groups[0])
        # Neighbouring rows of a depthwise tile read the same vectors, which they can share only in straight code.
        short = extent_of([var for group in groups for var in group]) <= _UNROLLED_DEPTH
        unroll = (
            extent
            if short and ((extent <= 3 and len(groups) == 1) or self._left.offset.stride(self._loops.column))
            else 1
        )
        with self._kernel.count(extent // unroll) as step:
            for copy in range(unroll):
                yield from self._steps(groups[1:], bound | _bind(groups[0], step * unroll + copy))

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
