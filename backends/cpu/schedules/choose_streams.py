"""Schedules for work that waits for memory, which is fastest where a few long runs of it are read side by side.

`x @ a` and `a.sum(axis=0)` reduce across the rows of `a`. A vector of totals in registers would have to walk down a
column, and take a cache line from each row. So the totals stay in the cache, and the rows are read from end to end.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.ir import working_dtype
from graphc.ir.sizes import hint, is_open
from graphc.target import Target

from ...kernels.formulas import Load
from ...kernels.products import FEW, Product
from ...loops.index import Lookup, Var, extent_of, next_power_of_two
from ...memory.regions import Region
from .canonical import CanonicalNest
from .schedule import Axis, SplitReduction, StreamSchedule, SweepSchedule, copies

ROWS_AT_ONCE = 4
_TERMS_AT_ONCE = 8
_MAX_SHARING_ROWS = 32
_MAX_BODY = 24
_TASKS, _TERMS_IN_A_CHUNK = 16, 64
_LONG_RUN_BYTES = 2048
_BEYOND_CACHES = 8


class Matrix(NamedTuple):
    """The large operand of a reduction, and its loops."""

    access: Load
    column: Var
    outer: list[Var]
    sharing: list[Var]
    """The rows of the result that all read the same elements of it."""


def streamed_matrix(nest: CanonicalNest, target: Target) -> Matrix | None:
    body, *later = nest.bodies
    if len(body.reduced) != 1 or body.kept or body.is_running or body.size > _MAX_BODY or nest.source.in_order:
        return None
    if any(other.kept or other.reduced for other in later):
        return None
    (depth,), found = body.reduced, []
    for access in body.accesses:
        index = body.indices[access][0]
        columns = [var for var in nest.rows if index.stride(var) == 1]
        is_large = hint(access.buffer.nbytes) > target.caches.last
        if is_large and columns and index.stride(depth) and not any(type(atom) is Lookup for atom in index.atoms()):
            sharing = [var for var in nest.rows if index.stride(var) == 0]
            found.append(Matrix(access, columns[0], [v for v in nest.rows if v not in (columns[0], *sharing)], sharing))
    matrix = max(found, key=lambda matrix: hint(matrix.column.extent), default=None)
    if matrix is None:
        return None
    rows, itemsize = extent_of(matrix.sharing), matrix.access.dtype.itemsize
    if not nest.source.is_product and hint(matrix.column.extent) * itemsize <= 4 * target.vector_bytes:
        return None  # all the totals fit registers
    return matrix if _is_worthwhile(rows, depth.extent, matrix.column.extent, itemsize, target) else None


def streams(product: Product, target: Target) -> bool:
    """Whether it has so few rows that reading right is most of its work."""
    loops, right = product.loops, product.right
    if not isinstance(right, Region) or len(loops.depth) != 1 or product.left.offset.stride(loops.column) != 0:
        return False
    is_plain = right.dtype == working_dtype(right.dtype) and right.strides[-1] == 1 and right.strides[-2] != 0
    shape = extent_of(loops.rows), loops.terms, loops.column.extent
    is_large = hint(right.buffer.nbytes) > target.caches.last
    return is_plain and is_large and _is_worthwhile(*shape, right.dtype.itemsize, target)


def _is_worthwhile(rows: int, depth: int, columns: int, itemsize: int, target: Target) -> bool:
    if is_open(rows) or rows > _MAX_SHARING_ROWS or hint(columns) * itemsize < 2 * target.vector_bytes:
        return False
    least = target.caches.last * (1 if rows <= FEW else _BEYOND_CACHES)
    return hint(depth * columns) * itemsize > least and hint(depth) >= 4 * _TERMS_AT_ONCE * rows


def propose_stream(
    nest: CanonicalNest, matrix: Matrix, cycles: float, target: Target
) -> SplitReduction | StreamSchedule:
    """The reduction is split first. Its first half is the stream."""
    (depth,), rows = nest.bodies[0].reduced, extent_of(matrix.sharing)
    lines = hint(extent_of(matrix.outer))
    if nest.source.chunks is None:
        most = min(hint(depth.extent) // (_TERMS_IN_A_CHUNK * rows), _TASKS // lines)
        return SplitReduction(max(next_power_of_two(most + 1) // 2, 2))

    def axes(loops: Sequence[Var]) -> tuple[Axis, ...]:
        return tuple(Axis(var.extent, number=nest.loops.index(var)) for var in loops)

    (column,), sharing, native = (
        axes([matrix.column]),
        axes(matrix.sharing),
        target.vector_bytes // nest.bodies[0].itemsize,
    )
    registers = 4 if nest.source.is_product and rows == 1 else 2
    column = replace(column, lanes=min(native * registers, next_power_of_two(hint(column.extent))))
    if sharing and nest.source.is_product:
        sharing = (*sharing[:-1], replace(sharing[-1], together=_evenly(sharing[-1].extent, ROWS_AT_ONCE)))
    line_bytes = hint(column.extent) * matrix.access.dtype.itemsize
    for_cache = -(-line_bytes * rows // (target.caches.second // 2))
    for_threads = min(_TASKS // (lines * nest.source.chunks.extent), line_bytes // (4 * _LONG_RUN_BYTES))
    terms = ROWS_AT_ONCE if nest.source.is_product and rows == 1 else _TERMS_AT_ONCE
    panels = max(for_cache, for_threads, 1)
    return StreamSchedule(axes(matrix.outer), column, sharing, terms, panels, cycles)


def _evenly(count: int, most: int) -> int:
    """The size of the fewest groups, as equal as can be."""
    return -(-count // -(-count // most))


def has_long_rows(rows: int, row_bytes: int, target: Target) -> bool:
    """Whether an array is best read several rows at a time."""
    is_large = hint(rows * row_bytes) > target.caches.second
    return is_large and hint(row_bytes) >= _LONG_RUN_BYTES and hint(rows) >= ROWS_AT_ONCE * _TASKS


def with_rows_together(nest: CanonicalNest, schedule: SweepSchedule, target: Target) -> SweepSchedule:
    """A reduction along long rows of a large array, as in `a @ x`, takes several of them at once."""
    body, (kept, reduced), rows = nest.bodies[0], schedule.bodies[0], schedule.rows
    if kept or len(reduced) != 1 or reduced[0].lanes == 1 or any(map(any, schedule.bodies[1:])):
        return schedule
    if not rows or body.size > _MAX_BODY or nest.source.is_split or nest.source.in_order:
        return schedule
    is_tile = nest.source.is_product and len(rows) == 2 and not is_open(min((a.extent for a in rows), key=hint))
    if is_tile:  # with few vectors in place of one, each of which then meets each row
        rows = tuple(replace(axis, unrolled=False) for axis in sorted(rows, key=lambda axis: -hint(axis.extent)))
    if any(axis.lanes > 1 or axis.unrolled or axis.breaks for axis in rows):
        return schedule
    row, along = nest.loops[rows[0 if is_tile else -1].number], nest.loops[reduced[0].number]
    runs = [access for access in body.accesses if body.stride(access, along) == 1 and body.stride(access, row)]
    if not (0 < len(runs) <= 2 and has_long_rows(row.extent, along.extent * runs[0].dtype.itemsize, target)):
        return schedule
    native, parallel = target.vector_bytes // body.itemsize, schedule.parallel
    if is_tile and len(runs) == 1 and body.stride(runs[0], nest.loops[rows[1].number]) == 0:
        few = replace(rows[1], together=_evenly(rows[1].extent, ROWS_AT_ONCE - 1))  # 12 sums, in 16 registers
        rows, lanes = (replace(rows[0], together=ROWS_AT_ONCE), few), native
        parallel = None if parallel is None else rows[0].number
    elif is_tile:
        return schedule
    else:
        rows, lanes = (*rows[:-1], replace(rows[-1], together=ROWS_AT_ONCE // len(runs))), 2 * native
    if copies(rows) * nest.local_bytes > target.caches.stack:
        return schedule
    inner = replace(reduced[0], lanes=min(reduced[0].lanes, lanes))
    return replace(schedule, rows=rows, bodies=(((), (inner,)), *schedule.bodies[1:]), parallel=parallel)
