"""Reading and writing at indices that are only known at run time. A negative index counts from the end."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.errors import BoundsError, DTypeError, ShapeError, UnsupportedError
from graphc.ir import Array, AxisMap, Kind, Node, Op, Shape, TensorType, working_dtype
from graphc.ir.sizes import Dim, is_open, require, require_same

from .arithmetic import add, maximum, minimum, mul
from .elementwise import broadcast_axes, broadcast_shapes, shared_dtype
from .failures import failure_error
from .logic import equal, where
from .reductions import UFUNCS
from .sources import axis_in, canonical_axis, const, iota
from .views import along_axis, expand_dims, full, positions, reshape_to, zeros_like

SCATTER_MODES = {"set": None, "add": add, "mul": mul, "max": maximum, "min": minimum}
"""The combiner of each mode."""

_ACCUMULATING = "add", "mul"


def bounds_error(index: int, size: int) -> BoundsError:
    return BoundsError(f"index {index} is out of bounds for an axis of size {size}")


def _checked(indices: Array, *, size: int, negative: bool = True, failure: str = "") -> Array:
    bad = (indices >= size) | (indices < (-size if negative else 0))
    if bad.any():
        raise failure_error(failure) if failure else bounds_error(indices[bad].flat[0], size)
    return indices


def _check_index_type(indices: TensorType, *, size: Dim, negative: bool = True, failure: str = "") -> TensorType:
    if indices.dtype.kind not in "iu":
        raise DTypeError(f"indices must be integers, not {indices}")
    return indices


check_index = Op("check_index", _check_index_type, _checked, index_operands=builtins.slice(1))
"""Its operand, once every element is known to index an axis of `size`. `failure` names another error to raise."""


def _gather_type(x: TensorType, *indices: TensorType, axis: int) -> TensorType:
    if not indices or axis + len(indices) > x.ndim:
        raise ShapeError(f"{x} cannot take {len(indices)} indices from axis {axis} on")
    for index in indices:
        _check_index_type(index, size=0)
    picked = broadcast_shapes("indexing", *(index.shape for index in indices))
    return x.with_shape((*x.shape[:axis], *picked, *x.shape[axis + len(indices) :]))


def _key(x: Array, indices: Sequence[Array], axis: int) -> tuple[Any, ...]:
    checked = (_checked(index, size=size).astype(np.intp) for index, size in zip(indices, x.shape[axis:]))
    return (*[builtins.slice(None)] * axis, *checked, ...)


def _follows_gather(node: Node) -> list[AxisMap]:
    (x, *indices), axis = node.operands, node.attrs.axis
    after = node.ndim - (x.ndim - axis - len(indices))
    of_x = (*range(axis), *[None] * len(indices), *range(after, node.ndim))
    return [of_x, *(broadcast_axes(index.shape, node.shape[:after]) for index in indices)]


def _gather_vjp(dy: Node, node: Node) -> list[Node | None]:
    x, *indices = node.operands
    return [scatter(zeros_like(x), dy, *indices, axis=node.attrs.axis, mode="add"), *[None] * len(indices)]


gather = Op(
    "gather",
    _gather_type,
    lambda x, *indices, axis: x[_key(x, indices, axis)],
    kind=Kind.ASSEMBLY,
    prepare=canonical_axis,
    vjp=_gather_vjp,
    follows=_follows_gather,
    index_operands=builtins.slice(1, None),
    cost=4,
)
"""`x[:, ..., i, j]`: index arrays, broadcast together, for consecutive axes from `axis` on."""


def _scatter_type(x: TensorType, updates: TensorType, *indices: TensorType, axis: int, mode: str = "set") -> TensorType:
    if mode not in SCATTER_MODES:
        raise ShapeError(f"unknown scatter mode {mode!r}; use one of {', '.join(SCATTER_MODES)}")
    shared_dtype("scatter", (x, updates))
    if not require_same(shape := _gather_type(x, *indices, axis=axis).shape, updates.shape):
        raise ShapeError(f"scatter into {x} needs updates of shape {list(shape)}, not {updates}")
    return x


def _scatter(x: Array, updates: Array, *indices: Array, axis: int, mode: str) -> Array:
    dtype = working_dtype(x.dtype) if mode in _ACCUMULATING else x.dtype
    result, key = x.astype(dtype, order="C"), _key(x, indices, axis)
    if combiner := SCATTER_MODES[mode]:
        UFUNCS[combiner].at(result, key, updates.astype(dtype, copy=False))
    else:
        # Among repeated indices NumPy lets the last in memory win, so all are put in C order.
        result[tuple(np.array(k, order="C") if isinstance(k, np.ndarray) else k for k in key)] = updates.copy()
    return result.astype(x.dtype, copy=False)


def _scatter_vjp(dy: Node, node: Node) -> list[Node | None]:
    (x, updates, *indices), axis = node.operands, node.attrs.axis
    picked, rest = gather(dy, *indices, axis=axis), [None] * len(indices)
    if node.attrs.mode == "add":
        return [dy, picked, *rest]
    if node.attrs.mode != "set":
        raise UnsupportedError(f"scatter with mode {node.attrs.mode!r} has no gradient")
    of_x = scatter(dy, zeros_like(updates), *indices, axis=axis)
    if all(index.size == 1 for index in indices):  # no place is written twice
        return [of_x, picked, *rest]
    numbers = reshape_to(iota(size=updates.size), updates.shape)
    last_writer = gather(scatter(full(x.shape, -1, numbers.dtype), numbers, *indices, axis=axis), *indices, axis=axis)
    return [of_x, where(equal(last_writer, numbers), picked, 0), *rest]


scatter = Op(
    "scatter",
    _scatter_type,
    _scatter,
    prepare=canonical_axis,
    vjp=_scatter_vjp,
    index_operands=builtins.slice(2, None),
)
"""`x` with `updates` written, in order, to the places that `gather` would read."""


def is_accumulating_scatter(node: Node) -> bool:
    """Whether it keeps sums or products. Those of half precision are kept in float32, and rounded once."""
    return node.op is scatter and node.attrs.mode in _ACCUMULATING


def indexed_sizes(node: Node) -> Shape:
    """The size that each of a node's index operands is checked against."""
    return (node.attrs.size,) if node.op is check_index else node.operands[0].shape[node.attrs.axis :]


def indices_along_axis(indices: Node, axis: int, shape: Shape) -> list[Node]:
    """An index for every axis of `shape`: `indices` for `axis`, and each element's own position for the others."""
    axis = axis_in(axis, len(shape))
    return [indices if a == axis else positions(shape, a) for a in range(len(shape))]


def take_along_axis(x: Node, indices: Node, axis: int) -> Node:
    if indices.ndim != x.ndim:
        raise ShapeError(f"take_along_axis needs indices of the rank of {x.type}, not {indices.type}")
    return gather(x, *indices_along_axis(indices, axis, x.shape), axis=0)


def one_hot(indices: Node, count: int, axis: int) -> Node:
    """Whether each of `count` positions along a new `axis` is the one named. An index out of range names none."""
    hot = expand_dims(indices, axis)
    return equal(hot, along_axis(iota(size=count, dtype=hot.dtype), axis_in(axis, hot.ndim), hot.ndim))


def pad_by_copying(x: Node, padding: Sequence[Sequence[int]], mode: str) -> Node:
    """`mode` is that of `np.pad`: edge, reflect or wrap."""
    for axis, pair in enumerate(padding):
        if is_open(*pair) or any(pair):
            if not require(x.shape[axis] > 0):
                raise ShapeError(f"{mode} padding has nothing to copy along axis {axis} of {x.type}")
            x = gather(x, _copied_positions(x.shape[axis], pair, mode), axis=axis)
    return x


def _copied_positions(size: Dim, pair: Sequence[Dim], mode: str) -> Node:
    if not is_open(size, *pair):
        return const(np.pad(np.arange(size), pair, mode))  # type: ignore[call-overload]
    position = iota(size=size + sum(pair)) - pair[0]
    if mode in ("edge", "wrap"):
        return position % size if mode == "wrap" else minimum(maximum(position, 0), size - 1)
    repeats_edge = mode == "symmetric"
    period = 2 * (size - 1 + repeats_edge)
    return minimum(position % period, period - repeats_edge - position % period)
