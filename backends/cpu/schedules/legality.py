"""Which schedules a kernel can have."""

import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from numbers import Real
from typing import Any, get_args, get_origin

from graphc.errors import VerifyError
from graphc.ir.sizes import Size, hint, is_open, proved
from graphc.target import Target

from ...kernels.products import Product
from ...loops.index import Var, extent_of
from .canonical import CanonicalNest
from .schedule import (
    Axes,
    ByRows,
    DotProducts,
    Schedule,
    SplitDepth,
    SplitReduction,
    StreamSchedule,
    SweepSchedule,
    TileSchedule,
    copies,
)

Requirements = Iterator[tuple[bool, str]]

_MOST = 1024
"""Of lanes, or of copies of a body. LLVM takes minutes beyond that, or ends the process."""


def check_schedule(kernel: CanonicalNest | Product, schedule: Schedule, target: Target) -> None:
    _check_fields(schedule)
    for met, requirement in _requirements(kernel, schedule, target):
        if not met:
            raise VerifyError(f"the schedule `{schedule}` is not legal: {requirement}")


def _requirements(kernel: CanonicalNest | Product, schedule: Schedule, target: Target) -> Requirements:
    match kernel, schedule:
        case CanonicalNest() as nest, SweepSchedule() as sweeps:
            yield from _of_sweeps(nest, sweeps, target)
        case CanonicalNest() as nest, SplitReduction(chunks):
            yield nest.can_split and chunks > 1, "a lone reduction over all but the rows splits, once, into two or more"
        case CanonicalNest() as nest, StreamSchedule() as stream:
            yield from _of_stream(nest, stream)
        case Product() as product, TileSchedule() as tile:
            yield from _of_tile(product, tile)
        case Product() as product, ByRows(_, few, many):
            yield is_open(extent_of(product.loops.rows)), "the number of rows is open"
            for tile in (few, many):
                yield from _requirements(product, tile, target)
            yield few.packed == many.packed and not few.prefetch, "the few read what the many pack, and do not prefetch"
            yield few.lanes == many.lanes, "both have the same lanes"
        case Product() as product, SplitDepth(parts):
            depth = product.loops.depth
            yield not product.is_partial and len(parts) == len(depth), "each depth loop is split, once"
            yield (
                all(
                    n == var.extent != 0 or (proved(n > 0) and var.extent != 0 and not var.extent % n)
                    for n, var in zip(parts, depth)
                ),
                "parts divide a loop",
            )
            yield not product.decoding, "a right that is decoded is not split"
        case Product() as product, DotProducts():
            yield product.is_plain, "a product of words, or of a right that is decoded, runs in tiles"
        case _:
            yield False, f"it is not one for a {type(kernel).__name__}"


def _check_fields(value: object) -> None:
    """A schedule with a field of another type cannot even be printed."""
    for field in fields(value) if is_dataclass(value) else ():
        if not _is_of(item := getattr(value, field.name), field.type):
            kind = field.type.__name__ if isinstance(field.type, type) else re.sub(r"\w+\.", "", str(field.type))
            raise VerifyError(
                f"the {type(value).__name__} is not legal: {field.name} is of the type {kind}, not {item!r}"
            )


def _is_of(item: Any, kind: Any) -> bool:
    parts = get_args(kind)
    if get_origin(kind) is not tuple:
        _check_fields(item)
        own = int if type(item) is Size else type(item)
        return isinstance(item, Real | Size) if kind is float else own in (parts or [kind])
    if not isinstance(item, tuple | list):
        return False
    return (... in parts or len(item) == len(parts)) and all(_is_of(each, parts[0]) for each in item)


def _of_sweeps(nest: CanonicalNest, schedule: SweepSchedule, target: Target) -> Requirements:
    rows = schedule.rows
    yield len(schedule.bodies) == len(nest.bodies), "each body has its loops"
    yield from _of_axes(nest, rows, nest.rows)
    for body, (kept, reduced) in zip(nest.bodies, schedule.bodies):
        yield from _of_axes(nest, kept, body.kept)
        yield from _of_axes(nest, reduced, body.reduced)
        yield sum(axis.lanes > 1 for axis in (*rows, *kept, *reduced)) < 2, "a body has one vector axis at most"
        yield copies((*rows, *kept)) <= _MOST, f"a body is written out at most {_MOST} times"
        yield not any(axis.unrolled or axis.together > 1 for axis in reduced), "a reduced loop is not unrolled"
        yield not body.is_running or all(axis.lanes == 1 for axis in reduced), "a running total takes one term a step"
    if nest.source.in_order:
        plain = [nest.loops[axis.number] for axis in rows if axis.lanes == axis.together == 1 and not axis.unrolled]
        yield plain == nest.rows and schedule.parallel is None, "rows that depend on each other run one by one"
    in_flight = copies(rows) * max((axis.lanes for axis in rows), default=1)
    yield in_flight * nest.local_bytes <= target.caches.stack, "the rows in flight fit the stack"
    is_split = nest.source.chunks is not None
    divisible = [axis.number for axis in (schedule.bodies[0][1] if is_split else rows) if not axis.unrolled]
    yield schedule.parallel in divisible + [None] * (not is_split), "tasks are cut from a row, or a split reduction"


def _of_stream(nest: CanonicalNest, stream: StreamSchedule) -> Requirements:
    inner = stream.column, *stream.sharing
    yield nest.source.chunks is not None and len(nest.bodies[0].reduced) == 1, "it is a split reduction over one loop"
    yield from _of_axes(nest, (*stream.outer, *inner), nest.rows)
    yield sum(axis.lanes > 1 for axis in inner) < 2, "a body has one vector axis at most"
    yield not stream.column.unrolled, "panels are cut from a loop"
    yield stream.terms > 0 and stream.panels > 0, "counts are positive"
    yield stream.terms * copies(inner) <= _MOST, f"a body is written out at most {_MOST} times"


def _of_axes(nest: CanonicalNest, axes: Axes, loops: list[Var]) -> Requirements:
    expected = sorted((nest.loops.index(var), var.extent) for var in loops)
    yield sorted((axis.number, axis.extent) for axis in axes) == expected, "loops are reordered only within their group"
    for axis in axes:
        is_fixed = not is_open(axis.extent, *axis.breaks)
        yield _is_power_of_two(axis.lanes), f"lanes are a power of two, up to {_MOST}"
        is_plain = axis.lanes == 1 and not axis.unrolled
        yield axis.together == 1 or (axis.together > 1 and is_plain), "only a scalar loop has steps side by side"
        yield (
            not axis.unrolled or (axis.lanes == 1 and is_fixed and axis.extent > 0),
            "an unrolled loop is scalar and not empty",
        )
        if is_fixed:
            yield (
                list(axis.breaks) == sorted({at for at in axis.breaks if 0 < at < axis.extent}),
                "breaks rise in a loop",
            )


def _of_tile(product: Product, tile: TileSchedule) -> Requirements:
    loops = product.loops
    yield 0 <= tile.flattened <= len(loops.rows), "the flattened loops are row loops"
    length = extent_of(loops.cut_rows(tile.flattened)[1])
    yield tile.rows > 0 and (is_open(length) or tile.rows <= length), "a tile's rows fit the flattened loops"
    yield tile.vectors > 0 and _is_power_of_two(tile.lanes), "a tile has vectors, whose lanes are a power of two"
    yield tile.rows * tile.width <= _MOST * 8, f"a tile has at most {_MOST * 8} elements"
    yield tile.unroll > 0 and (tile.row_blocks is None or tile.row_blocks > 0), "counts are positive"
    yield max(tile.unroll, tile.straight_terms) <= _MOST, f"at most {_MOST} terms are written out"
    yield (tile.row_blocks or 0) <= max(hint(loops.results), _MOST), "row blocks do not far outnumber the rows"
    yield not tile.packed or loops.terms != 0, "an empty depth is not packed"
    yield not (tile.prefetch and is_open(product.right_bytes)), "only a right of fixed size is prefetched"
    yield tile.packed or not tile.prefetch, "only a packed right is prefetched"


def _is_power_of_two(number: int) -> bool:
    return 0 < number <= _MOST and number.bit_count() == 1
