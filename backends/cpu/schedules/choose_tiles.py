"""The cost model for products: the size of a register tile, packing, and the order of the loops.

A step along the depth takes as long as its multiply-adds need on their ports, its loads on theirs, or one multiply-add
from end to end, whichever is longest. With AVX2's 16 registers, for 60 rows by 16 columns of float32 (two vectors):

    rows x vectors   registers    multiply-adds   loads   cycles a step   tiles   cycles for each term
    2 x 2            4 + 2 + 1    4               4       4.5 (latency)   30      136
    12 x 1           12 + 1 + 1   12              13      8.2 (loads)     10      82
    6 x 2            12 + 2 + 1   12              8       6.3 (ports)     10      63

So it takes 6 x 2. For 50 rows that would need 9 tiles, and waste 4 rows; 5 x 2 then wins.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from graphc.ir import Node
from graphc.ir.sizes import Symbol, hint, is_open, proved
from graphc.ir.sizes.polynomial import atoms_of
from graphc.target import Costs, Target
from graphc.target.dots import Dot

from ...kernels.formulas import Load, cost_of, walk
from ...kernels.products import Product, is_few
from ...loops.index import Index, Var, bind, extent_of, least_extent_of, next_power_of_two, varies
from ...memory.regions import Region, Space
from .choose_streams import has_long_rows, streams
from .panels import shares_decoding
from .schedule import ByRows, DotProducts, SplitDepth, Tail, TileSchedule

_MAX_ROWS, _MAX_ROW_POINTERS, _RANKED_SHAPES = 14, 8, 8
_MAX_CHUNKS, _ENOUGH_TASKS = 64, 8
_MAX_DOTTED_ROWS = 32
_SHORT_TILE, _RARELY_FEW, _LONG_DEPTH = 4, 1024, 64
_MAX_PREFETCHING_TILES = 64
_INLINE_EPILOGUE, _MOST_SCATTERED = 14, 112
_LEAST_HOISTED_BYTES = 1024
_HOT_CYCLES, _HOT_UNROLL = 16_000, 4
_DECODED_VECTORS, _DECODING_SLOTS, _DECODING_REGISTERS = 3, 3, 2
_ROWS_FOR_A_DECODING = 256
_STRAIGHT_TERMS, _DEPTHWISE_STRAIGHT_TERMS = 3, 9


class _Tile(NamedTuple):
    cycles: float
    """For the whole product."""
    rows: int
    vectors: int
    lanes: int
    flattened: int


def propose_for_product(product: Product, target: Target) -> TileSchedule | ByRows | DotProducts | SplitDepth:
    if not product.is_partial and not product.decoding:
        if product.is_plain and (_prefers_dots(product, target) or _is_streamed(product, target)):
            return DotProducts()
        if varies(math.prod(parts := _depth_parts(product, target))):
            return SplitDepth(parts)
    tile = propose_tiles(product, target)
    return _by_rows(product, tile, target) or tile


def _is_streamed(product: Product, target: Target) -> bool:
    return not _is_packed_once(product) and streams(product, target)


def _by_rows(product: Product, many: TileSchedule, target: Target) -> ByRows | None:
    """A batch or a length that is often 1 gets a tile of one row, wide enough not to wait for its own sums."""
    loops, most = product.loops, 1 + (many.rows >= _SHORT_TILE)
    rows = extent_of(loops.rows)
    is_plain = is_open(rows) and all(type(atom) is Symbol for atom in atoms_of(rows))
    if not is_plain or least_extent_of(loops.rows) > most or hint(rows) > _RARELY_FEW or many.rows == 1:
        return None
    across = -(-hint(loops.column.extent) // many.lanes)
    vectors = min(across, _DECODED_VECTORS if product.decoding else target.costs.fma_ports * target.costs.fma_latency)
    cycles = many.cycles * many.rows / 2
    return ByRows(most, replace(many, rows=1, vectors=vectors, prefetch=False, row_blocks=1, cycles=cycles), many)


def _is_packed_once(product: Product) -> bool:
    """A weight is. So is what a loop does not change, unless it is small enough to stay in registers."""
    return isinstance(product.right, Node) or (
        product.is_repeated and hint(product.right_bytes) >= _LEAST_HOISTED_BYTES
    )


def _prefers_dots(product: Product, target: Target) -> bool:
    """Whether vectors are better laid along the depth: there are too few columns, or too few rows to pack for."""
    loops = product.loops
    if hint(loops.terms) < 2 * target.lanes(product.left.dtype) or product.left.offset.stride(loops.depth[-1]) != 1:
        return False
    if _is_packed_once(product):
        return is_few(loops.column.extent)
    assert isinstance(product.right, Region)
    along_depth = product.right.locate(product.right_axes).stride(loops.depth[-1]) == 1
    rows, row_bytes = extent_of(loops.rows), loops.terms * product.right.dtype.itemsize
    is_plain = len(loops.depth) == 1 and extent_of(loops.batch) == 1 and product.right.dtype == product.total.dtype
    is_short = not is_open(rows) and rows <= _MAX_DOTTED_ROWS and any(var.extent == rows for var in loops.rows)
    is_tiled = is_plain and is_short and has_long_rows(loops.column.extent, row_bytes, target)
    return along_depth and (is_few(loops.column.extent) or is_few(rows) or is_tiled)


def _depth_parts(product: Product, target: Target) -> tuple[int, ...]:
    loops = product.loops
    rows, columns, terms = map(hint, (extent_of(loops.rows), loops.column.extent, loops.terms))
    if _is_packed_once(product) or terms < 4 * max(rows, columns):
        return ()
    operand_bytes = terms * 2 * columns * product.left.dtype.itemsize
    wanted, parts = min(operand_bytes // (target.caches.second // 2), terms // rows, _MAX_CHUNKS), []
    for var in loops.depth:
        if is_open(var.extent) and wanted > 1 and var is not loops.depth[-1] and hint(var.extent) <= 2 * wanted:
            parts.append(var.extent)
        else:
            parts.append(max(n for n in range(1, max(min(wanted, hint(var.extent)), 1) + 1) if var.extent % n == 0))
        wanted = wanted // hint(parts[-1]) if parts[-1] == var.extent else 1
    return tuple(parts)


def propose_tiles(product: Product, target: Target) -> TileSchedule:
    loops, left, (tile, packed) = product.loops, product.left, _tile_and_packing(product, target)
    outer, inner = loops.cut_rows(tile.flattened)
    batches, width = hint(extent_of(loops.batch)), tile.vectors * tile.lanes
    tiles, panels = hint(extent_of(outer) * -(-extent_of(inner) // tile.rows)), -(-hint(loops.column.extent) // width)
    resident, itemsize = target.caches.second * 3 // 4, product.right.dtype.itemsize

    # Tasks that are rows find their part of left in the cache of the core that wrote it.
    divides = batches * tiles >= min(panels, _ENOUGH_TASKS) or batches * tiles in (4, 6)
    right_stays = hint(product.right_bytes) <= resident and divides
    left_bytes = hint(left.offset.high - left.offset.low + 1) * left.dtype.itemsize // batches
    blocks = 1 if right_stays else min(round(left_bytes / resident), tiles) or 1
    if not (right_stays or product.decoding):  # a few panels would leave threads idle
        blocks = max(blocks, min(_ENOUGH_TASKS // max(batches * panels, 1), tiles))
    if product.decoding and shares_decoding(loops, tile.rows, width, target):
        right_stays, blocks = False, min(blocks, tiles * tile.rows // _ROWS_FOR_A_DECODING) or 1
    packed_bytes = hint(math.prod(product.right.shape[:-1])) * panels * width * itemsize
    piece_bytes = hint(loops.terms) * (panels if right_stays else 1) * width * itemsize
    streams = (
        packed
        and not product.decoding
        and not is_open(product.right_bytes)
        and packed_bytes > max(target.caches.second // 4, piece_bytes)
    )
    # Converting narrow weights leaves the core too few loads in flight to hide the wait for memory.
    is_narrow = product.decoding is not None or itemsize < product.total.dtype.itemsize
    is_lone = packed and is_narrow and extent_of(loops.rows) == 1 and not is_open(product.right_bytes)
    is_lone = is_lone and packed_bytes > target.caches.second // 2

    formulas = list(walk(product.finished.roots))
    scattered = sum(isinstance(f, Load) and f.offset.stride(loops.column) not in (0, 1) for f in formulas)
    arithmetic = sum(map(cost_of, formulas))
    epilogue_cost = arithmetic + scattered * 2 * tile.lanes
    # Scattered stores take much code, which pays only where they are most of the work.
    is_shallow = scattered == 1 and hint(loops.terms) < _LONG_DEPTH and tile.rows * width <= _MOST_SCATTERED
    cycles = tile.cycles + hint(loops.results) * epilogue_cost / tile.lanes / target.costs.issue_width
    # The rows of a depthwise tile read the same vectors, which only straight code can share.
    straight_terms = _DEPTHWISE_STRAIGHT_TERMS if left.offset.stride(loops.column) else _STRAIGHT_TERMS
    # Unrolled, a dot that is several instructions has its integer sums reassociated by LLVM, and they spill.
    unrolls = tile.cycles >= _HOT_CYCLES and not (product.dot and product.dot.spare_registers)
    return TileSchedule(
        *tile[1:],
        tail=Tail.CLAMP if _clamps(product, inner) else Tail.SHIFT_INWARDS,
        packed=packed,
        prefetch=is_lone or (streams and 1 < tiles // blocks <= _MAX_PREFETCHING_TILES),
        row_blocks=None if right_stays else blocks,
        unroll=_HOT_UNROLL if unrolls else 1,
        straight_terms=max(straight_terms, product.decoding.terms if product.decoding else 0),
        inline_epilogue=(arithmetic if is_shallow else epilogue_cost) <= _INLINE_EPILOGUE,
        parallel=cycles >= target.costs.divisible_kernel or is_open(loops.results * loops.terms),
        cycles=cycles,
    )


def _clamps(product: Product, line: Sequence[Var]) -> bool:
    """For a line that may be short, where an address for each row costs little: it is needed anyway, or long used."""
    loops, flat = product.loops, Var(extent_of(line))
    if not is_open(flat.extent) or least_extent_of(line) >= _MAX_ROWS or product.left.offset.stride(loops.column):
        return False
    is_uneven = product.left.offset.replacing(bind(line, Index.of(flat))).stride(flat) is None
    return is_uneven or hint(loops.terms if product.decoding else loops.depth[-1].extent) >= _LONG_DEPTH


def _tile_and_packing(product: Product, target: Target) -> tuple[_Tile, bool]:
    loops, tile = product.loops, ranked_tiles(product, target)[0]
    for plain in ranked_tiles(replace(product, decoding=None), target) if product.decoding else ():
        is_wide = plain.vectors > 1 or loops.column.extent <= plain.lanes
        if is_wide and shares_decoding(loops, plain.rows, plain.vectors * plain.lanes, target):
            return plain, True
    if _worth_packing(product, tile, target):
        return tile, True
    if not (split_cycles := _split_cycles(product, tile, target)):
        return tile, False
    taller = ranked_tiles(product, target, split_cycles)[0]
    vectors = hint(extent_of([*loops.batch, *loops.depth, loops.column])) / tile.lanes
    packed = tile.cycles + vectors * target.costs.packed_vector < taller.cycles
    return tile if packed else taller, packed


def _worth_packing(product: Product, tile: _Tile, target: Target) -> bool:
    right, loops = product.right, product.loops
    if not loops.terms or _is_packed_once(product):
        return bool(loops.terms)
    assert isinstance(right, Region)
    if proved(extent_of(loops.rows) <= tile.rows):
        return False  # each element is read once
    if right.strides[-1] != 1 and varies(loops.column.extent):
        return True
    large = hint(product.right_bytes) > target.caches.second * 3 // 8
    is_wide = hint(loops.column.extent) > 4 * tile.vectors * tile.lanes
    return large and is_wide and hint(extent_of(loops.rows)) > 8 * tile.rows


def _split_cycles(product: Product, tile: _Tile, target: Target) -> float:
    """Where a vector is as wide as a cache line, each that is not aligned lies in two. NumPy's arrays seldom are."""
    right, is_narrow = product.right, tile.lanes * product.right.dtype.itemsize < target.caches.line
    if isinstance(right, Node) or extent_of(product.loops.rows) == 1:
        return 0
    if is_narrow:  # then only the wait for the third level shows
        return target.costs.far_split_load / 2 * (hint(product.right_bytes) > target.caches.second)
    starts = [right.offset, *(stride for size, stride in zip(right.shape[:-1], right.strides) if varies(size))]
    if right.buffer.space is Space.ARENA and not any(start % tile.lanes for start in starts):
        return 0
    is_near = hint(product.right_bytes) <= target.caches.first * 3 // 4
    return target.costs.near_split_load if is_near else target.costs.far_split_load


class _Line(NamedTuple):
    """The rows that tiles are laid along, and the work for each."""

    length: int
    across: int
    terms: int
    left_is_vector: bool
    left_is_even: bool
    divisions: int
    split_cycles: float
    costs: Costs
    is_open: bool
    """Whether the length is only typical."""
    dot: Dot | None
    decodes: bool
    vectors_in_line: int

    def tiles(self, rows: int) -> float:
        if not self.is_open:
            return -(-self.length // rows)
        # Half a tile is wasted on average, and less by one that divides round numbers. Calls may bring shorter lines.
        wasted = (2 * rows - 1 - math.gcd(rows, 4)) / 4
        return max((self.length + 2 * wasted) / rows, 1)

    def tile_cycles(self, rows: int, vectors: int) -> float:
        costs, loads = self.costs, vectors + (rows * vectors / 2 if self.left_is_vector else rows)
        slots = vectors * (rows * (self.dot.slots if self.dot else 1) + self.decodes * _DECODING_SLOTS / 2)
        step = max(slots / costs.fma_ports, 1.2 * loads / costs.load_ports, 1.1 * costs.fma_latency)
        step = max(step, 1.2 * vectors * (rows > 1))  # with two rows, right cannot come from the cache fast enough
        if self.left_is_vector and vectors < min(self.across, self.vectors_in_line):
            step *= 1.3  # the next panel fetches the same cache lines again
        step = step + loads / 32 + vectors * self.split_cycles
        return step * self.terms + rows * (vectors + costs.index_division * self.divisions) + costs.tile_setup


def ranked_tiles(product: Product, target: Target, split_cycles: float = 0) -> list[_Tile]:
    """The best first. `split_cycles` is what a vector of right costs more, for lying in two cache lines."""
    loops, left = product.loops, product.left
    columns = max(hint(loops.column.extent), target.lanes(left.dtype) * is_open(loops.column.extent))
    lanes = target.lanes(product.total.dtype)
    lanes = lanes if product.dot else min(lanes, next_power_of_two(columns))
    across, is_vector = -(-columns // lanes), left.offset.stride(loops.column) != 0
    accesses = [left, *(formula for formula in walk(product.finished.roots) if isinstance(formula, Load))]
    options: list[_Tile] = []
    for flattened in range(min(1, len(loops.rows)), len(loops.rows) + 1):
        outer, inner = loops.cut_rows(flattened)
        flat = Var(extent_of(inner))
        strides = [access.offset.replacing(bind(inner, Index.of(flat))).stride(flat) for access in accesses]
        is_even = strides[0] is not None and not is_open(strides[0]) and not _clamps(product, inner)
        work = across, hint(loops.terms), is_vector, is_even, strides.count(None), split_cycles
        kind = is_open(flat.extent), product.dot, bool(product.decoding)
        line = _Line(hint(flat.extent), *work, target.costs, *kind, target.caches.line // target.vector_bytes)
        lines = hint(extent_of([*loops.batch, *outer]))
        shapes = _best_shapes(line, target.vector_registers - (line.dot.spare_registers if line.dot else 0))
        options += (_Tile(cycles * lines, rows, vectors, lanes, flattened) for cycles, rows, vectors in shapes)
    return sorted(options)


@lru_cache(maxsize=32)
def _best_shapes(line: _Line, registers: int) -> list[tuple[float, int, int]]:
    def options() -> Iterator[tuple[float, int, int]]:
        # A decoded vector also holds its word, its scale and its zero point.
        for vectors in range(1, min(line.across, registers // (5 if line.decodes else 2)) + 1):
            # One register holds an element of left. With several rows, the vectors of right are kept too.
            held = vectors * (_DECODING_REGISTERS if line.decodes else line.length > 1 or line.is_open)
            fitting = (registers - 1 - held) // vectors
            panels, rest = divmod(line.across, vectors)
            most = min(fitting, _MAX_ROWS if line.left_is_even else _MAX_ROW_POINTERS)
            for rows in range(1, (most if line.is_open else min(most, line.length)) + 1):
                cycles = panels * line.tile_cycles(rows, vectors)
                if rest:
                    cycles = (cycles + line.tile_cycles(rows, rest)) * 1.01  # a second body, to compile and to cache
                yield cycles * line.tiles(rows), rows, vectors

    return sorted(options())[:_RANKED_SHAPES]
