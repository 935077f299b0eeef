"""Ops that select elements by their values, which then often decide the size of the result."""

import math

from graphc import ops
from graphc.errors import ParseError, ShapeError
from graphc.ir import FLOAT32, INT64, Node
from graphc.ir.sizes import Dim, greatest, is_open, least, require
from graphc.ops import checks
from graphc.ops.slicing import span_of

from ..registry import converter
from ..values import as_size, folded, integer, prefer_constants, scalar, settled, size
from .reductions import at_least_one


def _true_positions(mask: Node) -> Node:
    prefer_constants([mask], only_if_exact=True)
    return folded(ops.flat_nonzero(mask))


def _coordinates(flat: Node, shape: tuple[Dim, ...]) -> list[Node]:
    found = []
    for length in shape[:0:-1]:
        found.append(flat % length)
        flat //= length
    return [flat, *reversed(found)]


@converter("NonZero")
def _non_zero(x: Node) -> Node:
    flat = _true_positions(x)
    return ops.stack(_coordinates(flat, x.shape)) if x.ndim else ops.full((0, flat.size), 0, INT64)


@converter("Compress")
def _compress(x: Node, condition: Node, *, axis: int | None = None) -> Node:
    """A condition may be shorter than the axis. What it has beyond the axis is ignored, as in ONNX Runtime."""
    source, axis = (ops.reshape_to(x, (x.size,)), 0) if axis is None else (x, ops.axis_in(axis, x.ndim))
    if condition.ndim != 1:
        raise ShapeError(f"the condition of Compress is a vector, not {condition.type}")
    mask = span_of(condition, 0, 0, least(condition.size, source.shape[axis]))
    return ops.gather(source, _true_positions(mask), axis=axis)


@converter("Unique")
def _unique(x: Node, *, sorted: int, axis: int | None = None) -> list[Node]:
    values, indices, inverse, counts = ops.unique(x, axis)
    inverse = ops.reshape_to(inverse, (inverse.size,))
    if sorted:
        return [values, indices, inverse, counts]
    order = ops.argsort(indices, axis=0)
    ranks = ops.scatter(ops.zeros_like(order), ops.iota(size=order.size), order, axis=0)
    indices, counts = (ops.gather(vector, order, axis=0) for vector in (indices, counts))
    return [ops.gather(values, order, axis=axis or 0), indices, ops.gather(ranks, inverse, axis=0), counts]


@converter("TopK")
def _top_k(x: Node, k: Node | int, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Node]:
    count, axis = size(k), ops.axis_in(axis, x.ndim)
    if not is_open(count):
        return list(ops.top_k(x, count, axis, bool(largest)))
    if not require(count <= (length := x.shape[axis])):
        raise ShapeError(f"cannot take the top {count} of the {length} elements along axis {axis}")
    # A selection needs an element, and the count may be 0. In the mirror image, equal elements keep their order.
    keys = at_least_one(ops.flip(x, axis) if largest else x, [axis], 0)
    order = ops.argselect(keys, axis=axis, count=greatest(count, 1), last=bool(largest))
    indices = span_of(length - 1 - ops.flip(order, axis) if largest else order, axis, 0, count)
    return [ops.take_along_axis(x, indices, axis), indices]


@converter("NonMaxSuppression")
def _non_max_suppression(
    boxes: Node,
    scores: Node,
    most: Node | None = None,
    overlap: Node | None = None,
    threshold: Node | None = None,
    *,
    center_point_box: int,
) -> Node:
    if boxes.ndim != 3 or scores.ndim != 3 or not require(boxes.shape[2] == 4):
        raise ShapeError(f"boxes are [images,n,4] and scores [images,classes,n], not {boxes.type} and {scores.type}")
    if center_point_box not in (0, 1):
        raise ParseError(f"center_point_box is 0 or 1, not {center_point_box}")
    first, second = ops.split(boxes, [2, 2], 2)
    if center_point_box:
        corners = first - second / 2, first + second / 2
    else:
        corners = ops.minimum(first, second), ops.maximum(first, second)
    overlap = ops.const(0, FLOAT32) if overlap is None else scalar(overlap)
    if (fixed := settled(overlap)) is None or not 0 <= fixed <= 1:
        overlap = checks.require(overlap, (overlap >= 0) & (overlap <= 1), "iou_threshold must be from 0 to 1")
    lowest = ops.const(-math.inf, FLOAT32) if threshold is None else _just_above(scalar(threshold))
    count = 0 if most is None else _limit(integer(most), scores.shape[2])
    kept = ops.non_max_suppression(ops.concat(*corners, axis=2), scores, overlap, lowest, count=count)
    flat = ops.flat_nonzero(kept >= 0)
    numbers = ops.astype(ops.gather(ops.reshape_to(kept, (kept.size,)), flat, axis=0), INT64)
    return ops.stack([*_coordinates(flat, kept.shape)[:2], numbers], 1)


def _just_above(x: Node) -> Node:
    return ops.where(x < math.inf, ops.nextafter(x, math.inf), math.nan)


def _limit(most: Dim | Node, length: Dim) -> Dim:
    if isinstance(most, Node):
        return as_size(ops.clip(most, 0, length), length)
    return length if not is_open(most) and most >= 2**31 else least(greatest(most, 0), length)
