"""Joining and repeating."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, ShapeError
from graphc.ir import Node
from graphc.ir.sizes import current_assumptions, is_open, require
from graphc.ops.sources import size_in

from .nodes import (
    Axes,
    Casting,
    DTypeLike,
    Operand,
    Sizes,
    along,
    as_node,
    as_operand,
    flat,
    holds_nodes,
    unstacked,
)
from .registry import Aliasing, Nested, implements, sized, try_concrete, unsupported
from .releases import INSERT_TAKES_A_MASK
from .searching import repeated
from .selection import taken
from .shapes import as_shape, atleast_1d, atleast_2d, atleast_3d, with_rank
from .ufuncs import in_one_dtype


@implements(np.concatenate, keeps_order=True, signature=lambda arrays, /, axis=0, out=None: None)
def concatenate(
    arrays: Sequence[Operand], axis: int | None = 0, *, dtype: DTypeLike = None, casting: Casting = "same_kind"
) -> Node:
    if not arrays:
        raise ShapeError("need at least one array to concatenate")
    parts = [flat(part) if axis is None else part for part in in_one_dtype(arrays, dtype, casting)]
    return ops.concat(*parts, axis=axis or 0)


@implements(np.stack, keeps_order=True)
def stack(arrays: Sequence[Node], axis: int = 0, *, dtype: DTypeLike = None, casting: Casting = "same_kind") -> Node:
    return concatenate([ops.expand_dims(part, axis) for part in arrays], axis, dtype=dtype, casting=casting)


@implements(np.hstack, keeps_order=True)
def hstack(tup: Sequence[Node], *, dtype: DTypeLike = None, casting: Casting = "same_kind") -> Node:
    axis = int(bool(tup) and tup[0].ndim > 1)
    return concatenate([atleast_1d(part) for part in tup], axis, dtype=dtype, casting=casting)


@implements(np.vstack, keeps_order=True)
def vstack(tup: Sequence[Node], *, dtype: DTypeLike = None, casting: Casting = "same_kind") -> Node:
    return concatenate([atleast_2d(part) for part in tup], 0, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Sequence[Node]) -> Node:
    return concatenate([atleast_3d(part) for part in tup], 2)


def _as_column(x: Node) -> Node:
    return ops.reshape_to(x, (x.size, 1)) if x.ndim < 2 else x


@implements(np.column_stack)
def column_stack(tup: Sequence[Node]) -> Node:
    return concatenate([_as_column(part) for part in tup], 1)


def _indexed_parts(key: object) -> list[Node]:
    items = key if type(key) is tuple else (key,)
    if any(isinstance(item, str) for item in items):
        raise unsupported("np.r_ or np.c_ with a string", "use np.concatenate")
    return ops.promote(*(as_operand(np.r_[item] if isinstance(item, slice) else item) for item in items))


@implements(np.r_.__getitem__)
def r_(key: Nested) -> Node:
    return concatenate([atleast_1d(part) for part in _indexed_parts(key)])


@implements(np.c_.__getitem__)
def c_(key: Nested) -> Node:
    return concatenate([_as_column(part) for part in _indexed_parts(key)], -1)


@implements(np.append)
def append(arr: Node, values: Node, axis: int | None = None) -> Node:
    return concatenate([arr, values], axis)


@implements(np.block, aliasing=Aliasing.NEW_ARRAY)
def block(arrays: Nested) -> Node:
    def blocks(item: object, depth: int) -> list[tuple[Node, int]]:
        if type(item) is tuple:
            raise DTypeError("only lists can be used to arrange blocks")
        return [b for part in item for b in blocks(part, depth + 1)] if type(item) is list else [(as_node(item), depth)]

    def joined(item: Any, axis: int) -> Node:
        return concatenate([joined(part, axis + 1) for part in item], axis) if axis else with_rank(as_node(item), rank)

    found = blocks(arrays, 0)
    if len({depth for _, depth in found}) != 1:
        raise ShapeError("the lists given to np.block are empty, or differ in depth")
    rank = max(found[0][1], *(node.ndim for node, _ in found))
    return joined(arrays, -found[0][1])


@implements(np.tile, aliasing=Aliasing.NEW_ARRAY)
def tile(A: Node, reps: Sizes) -> Node:
    counts = as_shape(reps)
    return ops.tile(with_rank(A, len(counts)), (1,) * (A.ndim - len(counts)) + counts)


@implements(np.repeat)
def repeat(a: Node, repeats: Nested, axis: int | None = None) -> Node:
    x, axis = along(a, axis)
    if holds_nodes(repeats) and size_in(repeats) is None and try_concrete(as_node(repeats)) is None:
        return repeated(x, as_node(repeats), axis)
    if np.ndim(repeats := sized(repeats)):
        return taken(x, np.repeat(np.arange(int(x.shape[axis])), repeats), axis)
    return ops.repeat(x, repeats if is_open(repeats) else int(repeats), axis)


@implements(np.roll, aliasing=Aliasing.NEW_ARRAY, keeps_order=True)
def roll(a: Node, shift: Nested, axis: Axes = None) -> Node:
    if axis is None:
        return ops.reshape_to(roll(flat(a), shift, 0), a.shape)
    shifts: Any = unstacked(shift) if isinstance(shift, Node) and shift.ndim else shift
    shifts, axes = shifts if type(shifts) in (list, tuple) else [shifts], as_shape(axis)
    for which, along_axis in np.broadcast(np.arange(len(shifts)), axes):
        a = _rolled(a, as_node(shifts[which]), ops.axis_in(along_axis, a.ndim))
    return a


def _rolled(x: Node, amount: Node, axis: int) -> Node:
    size, known = x.shape[axis], ops.value_of(amount)
    size = size if is_open(size) else size or 1
    can_guard = current_assumptions().can_guess(size)  # not if the size depends on values
    if known is None or (is_open(size) and not (can_guard and require(size > abs(known.item())))):
        moved = ops.iota(size=x.shape[axis]) - ops.reshape_to(ops.astype(amount, np.int64), ())
        return ops.gather(x, moved % size, axis=axis)
    cut = -int(known.item()) % size if not is_open(size) else -int(known.item())
    return ops.concat(ops.slice_axis(x, axis, cut, None), ops.slice_axis(x, axis, 0, cut), axis=axis)


@implements(np.delete)
def delete(arr: Node, obj: Any, axis: int | None = None) -> Node:
    x, axis = along(arr, axis)
    return taken(x, np.delete(np.arange(int(x.shape[axis])), obj), axis)


@implements(np.insert)
def insert(arr: Node, obj: Any, values: Node, axis: int | None = None) -> Node:
    x, axis = along(arr, axis)
    obj = np.flatnonzero(obj) if INSERT_TAKES_A_MASK and np.asarray(obj).dtype == bool else obj
    size, new = int(x.shape[axis]), with_rank(ops.astype(values, x.dtype), x.ndim)
    new = new if np.ndim(obj) or isinstance(obj, slice) else ops.move_axis(new, 0, axis)
    places = len(range(size)[obj]) if isinstance(obj, slice) else int(np.size(obj))
    count = int(new.shape[axis]) if places == 1 else places
    new = ops.broadcast_to(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    return taken(ops.concat(x, new, axis=axis), np.insert(np.arange(size), obj, size + np.arange(count)), axis)
