"""Ops whose steps depend on each other: updates, running totals, sorting, compaction and bounds checks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from graphc.ir import Node
from graphc.ops.indexing import SCATTER_MODES

from ..loops.index import Index, Lookup, indices, variables
from ..memory.regions import Region
from .formulas import Apply, Formula, load
from .nest import Assignment, LoopBody, LoopNest

if TYPE_CHECKING:
    from .lowering import Lowering, Operand


class Sort(NamedTuple):
    source: Region
    result: Region
    axis: int
    gives_positions: bool
    last: bool | None = None
    """For positions that are only a part of the order: whether that is its end."""
    ranks: Region | None = None
    """For values that are only a part of it: which."""


class TruePositions(NamedTuple):
    mask: Region
    result: Region


class Suppression(NamedTuple):
    boxes: Region
    scores: Region
    overlap: Region
    least: Region
    result: Region


class BoundsCheck(NamedTuple):
    node: Node
    indices: Region


def argsort(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    source, last = lowering.region(operands[0]), node.attrs.get("last")
    lowering.run(Sort(source, results[0], node.attrs.axis, gives_positions=True, last=last))


def sort(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    source, *ranks = map(lowering.region, operands)
    lowering.run(Sort(source, results[0], node.attrs.axis, gives_positions=False, ranks=next(iter(ranks), None)))


def true_positions(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    lowering.run(TruePositions(lowering.region(operands[0]), results[0]))


def non_max_suppression(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    lowering.run(Suppression._make([*map(lowering.region, operands), *results]))


def check_index(lowering: Lowering, node: Node, operands: Sequence[Operand], _: Sequence[Region]) -> None:
    lowering.run(BoundsCheck(node, lowering.region(operands[0])))


def update_slice(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    (x, update), (result,) = operands, results
    lowering.copy(x, result)
    lowering.copy(update, result.sliced(node.attrs.starts, update.shape, node.attrs.steps))


def concat(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    """Pieces of one shape share a kernel."""
    (result,), axis, start = results, node.attrs.axis, 0
    for piece in operands:
        if math.prod(piece.shape):
            starts = tuple(start if a == axis else 0 for a in range(node.ndim))
            lowering.copy(piece, result.sliced(starts, piece.shape, (1,) * node.ndim).sliding(Index()))
        start += piece.shape[axis]


def scatter(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    lowering.copy(operands[0], result := results[0])
    updates, *index_regions = map(lowering.region, operands[1:])
    if not updates.type.size:
        return
    axis, loops = node.attrs.axis, variables(updates.shape)
    after = len(loops) - (node.ndim - axis - len(index_regions))
    picked = []
    for region, size in zip(index_regions, node.shape[axis:]):
        own = zip(loops[after - len(region.shape) : after], region.shape)
        picked.append(Index.of(Lookup(size, load(region, [Index.of(var) if n != 1 else Index() for var, n in own]))))
    place = [*indices(loops[:axis]), *picked, *indices(loops[after:])]
    value: Formula = load(updates, indices(loops))
    if combiner := SCATTER_MODES[node.attrs.mode]:
        value = Apply(node.dtype, combiner, (load(result, place), value))
    body = LoopBody([Assignment(load(result, place), value)], kept=loops[after:])
    lowering.run(LoopNest(loops[:after], [body], in_order=True))


def running_total(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    loops = variables(node.shape)
    along, term = loops[node.attrs.axis], load(lowering.region(operands[0]), indices(loops))
    step = Assignment(load(results[0], indices(loops)), term, node.op.combiner, running=True)
    lowering.run(LoopNest([var for var in loops if var is not along], [LoopBody([step], reduced=[along])]))
