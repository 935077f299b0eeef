"""The schedules that are one step from a given one, for a search. The likelier come first."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from graphc.errors import VerifyError
from graphc.ir.sizes import hint, is_open
from graphc.target import Target

from ...kernels.products import Product
from ...loops.index import extent_of
from .canonical import CanonicalNest
from .choose_tiles import propose_tiles, ranked_tiles
from .legality import check_schedule
from .schedule import (
    Axes,
    ByRows,
    DotProducts,
    Schedule,
    SplitDepth,
    SplitReduction,
    StreamSchedule,
    SweepSchedule,
    Tail,
    TileSchedule,
    copies,
)

_TILE_SHAPES = 10
_MAX_LANES, _MAX_CODE, _SHORT = 64, 3000, 8


def neighbours(kernel: CanonicalNest | Product, schedule: Schedule, target: Target) -> Iterator[Schedule]:
    for candidate in _moves(kernel, schedule, target):
        try:
            check_schedule(kernel, candidate, target)
        except VerifyError:
            continue
        if candidate != schedule:
            yield candidate


def _moves(kernel: CanonicalNest | Product, schedule: Schedule, target: Target) -> Iterator[Schedule]:
    match kernel, schedule:
        case Product() as product, TileSchedule() as tile:
            yield from _in_turns(_other_shapes(product, tile, target), _other_loops(product, tile))
            if product.is_plain and not product.is_partial:
                yield DotProducts()
        case Product() as product, ByRows(many=many):
            others = (tile for tile in _moves(product, many, target) if isinstance(tile, TileSchedule))
            yield from (replace(schedule, many=tile) for tile in others)
        case Product() as product, DotProducts() | SplitDepth():
            yield propose_tiles(product, target)
            if isinstance(schedule, SplitDepth) and not is_open(*schedule.parts):
                for at, count in enumerate(schedule.parts):
                    yield from (SplitDepth(_with(schedule.parts, at, other)) for other in _scaled(count))
        case CanonicalNest() as nest, SweepSchedule() as sweeps:
            most = _MAX_CODE // max(sum(body.size for body in nest.bodies), 1)
            yield from (other for other in _other_sweeps(sweeps, target) if copies(other.rows) <= max(most, 1))
            yield from map(SplitReduction, (8, 32))
        case _, SplitReduction(chunks):
            yield from map(SplitReduction, _scaled(chunks))
        case _, StreamSchedule() as stream:
            yield from (replace(stream, terms=terms) for terms in _scaled(stream.terms))
            yield from (replace(stream, panels=panels) for panels in _scaled(stream.panels))
            yield from (replace(stream, column=replace(stream.column, lanes=n)) for n in _scaled(stream.column.lanes))


def _in_turns(*groups: Iterable[Schedule]) -> Iterator[Schedule]:
    return filter(None, itertools.chain(*itertools.zip_longest(*groups)))


def _scaled(number: int) -> list[int]:
    return [other for other in (2 * number, number // 2) if 0 < other <= _MAX_LANES]


def _with(items: tuple[int, ...], position: int, item: int) -> tuple[int, ...]:
    return *items[:position], item, *items[position + 1 :]


def _other_shapes(product: Product, tile: TileSchedule, target: Target) -> Iterator[TileSchedule]:
    for shape in ranked_tiles(product, target)[:_TILE_SHAPES]:
        yield replace(tile, rows=shape.rows, vectors=shape.vectors, lanes=shape.lanes, flattened=shape.flattened)


def _other_loops(product: Product, tile: TileSchedule) -> Iterator[TileSchedule]:
    yield replace(tile, unroll=4 if tile.unroll == 1 else 1)
    blocks = [None, 1, 2] if tile.row_blocks is None else [None, *_scaled(tile.row_blocks)]
    yield from (
        replace(tile, row_blocks=count) for count in blocks if (count or 0) < hint(extent_of(product.loops.rows))
    )
    yield replace(tile, packed=not tile.packed, prefetch=False)
    yield replace(tile, prefetch=not tile.prefetch)
    yield replace(tile, inline_epilogue=not tile.inline_epilogue)
    yield from (replace(tile, tail=tail) for tail in Tail)
    yield from (replace(tile, straight_terms=terms) for terms in (9, 32) if terms > tile.straight_terms)
    yield from (replace(tile, unroll=unroll) for unroll in (2, 8))
    yield replace(tile, parallel=not tile.parallel)


def _other_sweeps(sweeps: SweepSchedule, target: Target) -> Iterator[SweepSchedule]:
    yield from (replace(sweeps, rows=rows) for rows in _other_axes(sweeps.rows, are_rows=True))
    for at, (kept, reduced) in enumerate(sweeps.bodies):
        changed = [(axes, reduced) for axes in _other_axes(kept)] + [(kept, axes) for axes in _other_axes(reduced)]
        yield from (replace(sweeps, bodies=(*sweeps.bodies[:at], body, *sweeps.bodies[at + 1 :])) for body in changed)
    yield from (replace(sweeps, parallel=number) for number in (*(axis.number for axis in sweeps.rows), None))


def _other_axes(axes: Axes, are_rows: bool = False) -> Iterator[Axes]:
    lanes = max((axis.lanes for axis in axes), default=1)
    for at, axis in reversed(list(enumerate(axes))):
        before, after = axes[:at], axes[at + 1 :]
        if axis.lanes > 1:
            yield from ((*before, replace(axis, lanes=other), *after) for other in _scaled(axis.lanes))
            continue
        if are_rows and not axis.unrolled:
            counts = (count for count in (1, 2, 4, 8) if count <= hint(axis.extent))
            yield from ((*before, replace(axis, together=count), *after) for count in counts)
        if hint(axis.extent) <= _SHORT:
            yield *before, replace(axis, unrolled=not axis.unrolled, together=1, breaks=()), *after
        if lanes > 1:
            scalars = (replace(other, lanes=1) for other in (*before, *after))
            yield *scalars, replace(axis, lanes=lanes, unrolled=False, together=1)
        if before:
            yield *before[:-1], axis, before[-1], *after
