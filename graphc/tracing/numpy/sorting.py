"""Sorting, searching and interpolation."""

import math
from collections.abc import Sequence

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT64, INT64, Node, is_float
from graphc.ir.sizes import require, require_same, same

from .nodes import Ints, Operand, along, as_node
from .registry import implements
from .shapes import as_shape


def _in_reverse_order(x: Node) -> Node:
    """It is its own inverse. Ties stay ties, and NaN still sorts last."""
    return -x if is_float(x.dtype) else ~x


@implements(np.sort)
def sort(
    a: Node, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None, descending: bool = False
) -> Node:
    return _in_reverse_order(sort(_in_reverse_order(a), axis)) if descending else ops.sort(*along(a, axis))


@implements(np.argsort)
def argsort(
    a: Node, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None, descending: bool = False
) -> Node:
    """Always stable, where NumPy's default leaves the order of ties open."""
    x, axis = along(_in_reverse_order(a) if descending else a, axis)
    return ops.argsort(x, axis=axis)


def _check_kth(a: Node, kth: Ints, axis: int | None) -> None:
    x, axis = along(a, axis)
    for k in as_shape(kth):
        if not (require(k < x.shape[axis]) and require(k >= -x.shape[axis])) and not same(x.size, 0):
            raise ShapeError(f"kth(={k}) is out of bounds for axis {axis} of {x.type}")


@implements(np.partition)
def partition(a: Node, kth: Ints, axis: int | None = -1, kind: str = "introselect") -> Node:
    """NumPy leaves the order on each side open. Here it is sorted, and a part that is read alone is selected."""
    _check_kth(a, kth, axis)
    return sort(a, axis)


@implements(np.argpartition)
def argpartition(a: Node, kth: Ints, axis: int | None = -1, kind: str = "introselect") -> Node:
    _check_kth(a, kth, axis)
    return argsort(a, axis)


@implements(np.lexsort)
def lexsort(keys: Sequence[Node], axis: int = -1) -> Node:
    if not keys or not all(require_same(key.shape, keys[0].shape) for key in keys):
        raise ShapeError("np.lexsort needs at least one key, and all of one shape")
    order = argsort(keys[0], axis)
    for key in keys[1:]:
        order = ops.take_along_axis(order, argsort(ops.take_along_axis(key, order, axis), axis), axis)
    return order


def _sorts_before(a: Node, b: Node) -> Node:
    return (a < b) | (ops.isnan(b) & ~ops.isnan(a)) if is_float(a.dtype) else a < b


@implements(np.searchsorted)
def searchsorted(a: Node, v: Node, side: str = "left", sorter: Node | None = None) -> Node:
    """A binary search without branches: the range halves whatever the comparison says."""
    if a.ndim != 1 or side not in ("left", "right"):
        raise ShapeError(f"cannot search {a.type} from the side {side!r}")
    table, keys = ops.promote(a if sorter is None else ops.gather(a, sorter, axis=0), v)

    def passed(position: Node) -> Node:
        entry = ops.gather(table, position, axis=0)
        return _sorts_before(entry, keys) if side == "left" else ~_sorts_before(keys, entry)

    low, count = ops.full(keys.shape, 0, INT64), table.size
    while count > 1:
        half = count // 2
        low, count = ops.where(passed(low + half), low + half, low), count - half
    return low + ops.astype(passed(low), INT64) if count else low


@implements(np.digitize)
def digitize(x: Node, bins: Node, right: bool = False) -> Node:
    side = "left" if right else "right"
    if bins.size < 2:
        return searchsorted(bins, x, side)
    falling = ops.squeeze(ops.slice_axis(bins, 0, -1, None) < ops.slice_axis(bins, 0, 0, 1))
    found = searchsorted(ops.where(falling, ops.flip(bins, 0), bins), x, side)
    return ops.where(falling, bins.size - found, found)


@implements(np.interp)
def interp(
    x: Node, xp: Node, fp: Node, left: Operand | None = None, right: Operand | None = None, period: float | None = None
) -> Node:
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(f"cannot interpolate between points {xp.type} with values {fp.type}")
    x, xp, fp = (ops.astype(node, FLOAT64) for node in (x, xp, fp))
    if period is not None:
        period, left, right = abs(period), None, None
        x, order = x % period, ops.argsort(xp % period, axis=0)
        order = ops.concat(ops.slice_axis(order, 0, -1, None), order, ops.slice_axis(order, 0, 0, 1), axis=0)
        turns = ops.const([-period, *[0] * xp.size, period], FLOAT64)
        xp, fp = ops.gather(xp % period, order, axis=0) + turns, ops.gather(fp, order, axis=0)
    passed = searchsorted(xp, x, "right")
    below, above = ops.maximum(passed - 1, 0), ops.minimum(passed, xp.size - 1)
    x0, x1, y0, y1 = (ops.gather(table, at, axis=0) for table in (xp, fp) for at in (below, above))
    outside = ops.equal(below, above)
    slope = (y1 - y0) / ops.where(outside, 1, x1 - x0)
    result = slope * (x - x0) + y0
    result = ops.where(ops.isnan(result), slope * (x - x1) + y1, result)  # an infinite value at one end
    result = ops.where(outside | ops.equal(x, x0) | (ops.isnan(result) & ops.equal(y0, y1)), y0, result)
    for beyond, value in ((x < x0, left), (x > x1, right)):
        result = result if value is None else ops.where(beyond, ops.astype(as_node(value), FLOAT64), result)
    return ops.where(ops.isnan(x), math.nan, result) if xp.size > 1 else result
