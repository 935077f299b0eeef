"""Selection."""

import math
from collections.abc import Sequence

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, INT64, Array, Node

from .nodes import Ints, Operand, along
from .registry import Aliasing, implements
from .shapes import as_shape


def taken(x: Node, positions: Array, axis: int) -> Node:
    """The elements at positions that are known now: a slice, if they are evenly spaced."""
    if len(positions) == 0:
        return ops.slice_axis(x, axis, 0, 0)
    first, step = int(positions[0]), int(positions[1] - positions[0]) if len(positions) > 1 else 1
    if step == 0 or (np.diff(positions) != step).any():
        return ops.gather(x, ops.const(positions), axis=axis)
    stop = first + step * len(positions)
    return ops.slice_axis(x, axis, first, stop if stop >= 0 else None, step)


def positions_within(indices: Node, size: int, mode: str) -> Node:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    indices = ops.astype(indices, INT64) if indices.dtype.kind in "biu" or not indices.size else indices
    if mode == "raise":
        return indices
    return indices % size if mode == "wrap" else ops.minimum(ops.maximum(indices, 0), size - 1)


@implements(np.take)
def take(a: Node, indices: Node, axis: int | None = None, *, mode: str = "raise") -> Node:
    x, axis = along(a, axis)
    return ops.gather(x, positions_within(indices, x.shape[axis], mode), axis=axis)


@implements(np.take_along_axis)
def take_along_axis(arr: Node, indices: Node, axis: int | None = -1) -> Node:
    x, axis = along(arr, axis)
    return ops.take_along_axis(x, indices, axis)


@implements(np.unravel_index)
def unravel_index(indices: Node, shape: Ints, order: str = "C") -> tuple[Node, ...]:
    sizes = as_shape(shape)
    if order == "F":
        return unravel_index(indices, sizes[::-1])[::-1]
    failure = f"an index is out of bounds for an array of shape {list(sizes)}"
    indices = ops.astype(ops.check_index(indices, size=math.prod(sizes), negative=False, failure=failure), INT64)
    return tuple(indices // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


@implements(np.where, aliasing=Aliasing.NEW_ARRAY, keeps_order=True)
def where(condition: Node, x: Operand, y: Operand) -> Node:
    return ops.where(ops.astype(condition, BOOL), *ops.promote(x, y))


@implements(np.select, aliasing=Aliasing.NEW_ARRAY)
def select(condlist: Sequence[Node], choicelist: Sequence[Operand], default: Operand = 0) -> Node:
    if len(condlist) != len(choicelist):
        raise ShapeError("list of cases must be same length as list of conditions")
    result, *choices = ops.promote(default, *choicelist)
    for condition, choice in zip(condlist[::-1], choices[::-1]):
        result = ops.where(condition, choice, result)
    return result


@implements(np.choose)
def choose(a: Node, choices: Sequence[Operand], *, mode: str = "raise") -> Node:
    result, *others = ops.promote(*choices)
    index = ops.check_index(positions_within(a, len(choices), mode), size=len(choices), negative=False)
    result = ops.where(ops.equal(index, 0), result, result)  # a lone choice, too, is broadcast and its index checked
    for position, other in enumerate(others, 1):
        result = ops.where(ops.equal(index, position), other, result)
    return result
