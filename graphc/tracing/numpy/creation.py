"""Creation and conversion.

A call whose arguments are all constants, such as `np.eye(3)`, needs no entry: NumPy computes it.
"""

import warnings
from typing import Any

import numpy as np

from graphc import ops
from graphc.ir import INT64, Dim, Node, is_complex
from graphc.ops.elementwise import broadcast_shapes

from ..trees import map_leaves
from .indexing import fitted
from .nodes import DTypeLike, Operand, Sizes, as_node, as_operand, holds_nodes
from .registry import Aliasing, Nested, implements, size_of_value, static, unsupported
from .shapes import as_shape, atleast_1d, with_rank
from .ufuncs import apply_ufunc, converted


@implements(
    np.asarray,
    np.asanyarray,
    aliasing=Aliasing.SAME,
    keeps_order=True,
    signature=lambda a, dtype=None, order=None, *, device=None, copy=None, like=None: None,
)
def asarray(a: Nested, dtype: DTypeLike = None) -> Node:
    if dtype is None:
        return as_node(a)
    if not holds_nodes(a):
        return ops.const(a, dtype)
    return as_node(map_leaves(lambda item: converted(as_operand(item), dtype), a))


@implements(
    np.array,
    aliasing=Aliasing.SAME,
    keeps_order=True,
    signature=lambda object, dtype=None, *, copy=True, order="K", subok=False, ndmin=0, ndmax=0, like=None: None,
)
def array(object: Nested, dtype: DTypeLike = None, *, ndmin: int = 0) -> Node:
    return with_rank(asarray(object, dtype), ndmin)


@implements(
    np.ascontiguousarray,
    aliasing=Aliasing.CONTIGUOUS,
    keeps_order=True,
    signature=lambda a, dtype=None, *, like=None: None,
)
def ascontiguousarray(a: Nested, dtype: DTypeLike = None) -> Node:
    return atleast_1d(asarray(a, dtype))


@implements(np.copy, aliasing=Aliasing.NEW_ARRAY, keeps_order=True)
def copy(a: Node) -> Node:
    return a


@implements(np.astype, aliasing=Aliasing.SAME, keeps_order=True)
def astype(x: Node, dtype: DTypeLike) -> Node:
    if is_complex(x.dtype) and np.dtype(dtype).kind not in "bc":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=2)
        x = ops.real(x)
    return ops.astype(x, dtype)


def _filling(value: object, dtype: DTypeLike) -> Node:
    """Unlike an assignment, this casts a Python float that does not fit."""
    if dtype is not None and (type(value) is float or (type(value) is ops.Weak and value.node.dtype.kind == "f")):
        return ops.astype(as_node(value), dtype)
    return asarray(value, dtype)


@implements(np.full, aliasing=Aliasing.NEW_ARRAY, keeps_order=True)
def full(shape: Sizes, fill_value: Nested, dtype: DTypeLike = None) -> Node:
    return ops.broadcast_to(_filling(fill_value, dtype), as_shape(shape))


@implements(
    np.zeros,
    np.empty,
    aliasing=Aliasing.NEW_ARRAY,
    keeps_order=True,
    signature=lambda shape, dtype=None, order="C", *, device=None, like=None: None,
    prefers_values=True,
)
def zeros(shape: Sizes, dtype: DTypeLike = None) -> Node:
    return ops.full(as_shape(shape), 0, np.dtype(dtype))


@implements(np.ones, aliasing=Aliasing.NEW_ARRAY, keeps_order=True, prefers_values=True)
def ones(shape: Sizes, dtype: DTypeLike = None) -> Node:
    return ops.full(as_shape(shape), 1, np.dtype(dtype))


@implements(np.eye, aliasing=Aliasing.NEW_ARRAY, keeps_order=True, prefers_values=True)
def eye(N: Dim, M: Dim | None = None, k: Dim = 0, dtype: DTypeLike = float) -> Node:
    return ops.astype(ops.equal(ops.diagonal_offsets((N, N if M is None else M)), k), np.dtype(dtype))


@implements(np.identity, aliasing=Aliasing.NEW_ARRAY, keeps_order=True, prefers_values=True)
def identity(n: Dim, dtype: DTypeLike = None) -> Node:
    return eye(n, dtype=dtype)


@implements(np.tri, aliasing=Aliasing.NEW_ARRAY, keeps_order=True, prefers_values=True)
def tri(N: Dim, M: Dim | None = None, k: Dim = 0, dtype: DTypeLike = float) -> Node:
    return ops.astype(ops.diagonal_offsets((N, N if M is None else M)) <= k, np.dtype(dtype))


@implements(
    np.arange,
    aliasing=Aliasing.NEW_ARRAY,
    keeps_order=True,
    signature=lambda start=None, stop=None, step=1, dtype=None, *, device=None, like=None: None,
    prefers_values=True,
)
def arange(
    start: Operand | None = None, stop: Operand | None = None, step: Operand | None = 1, dtype: DTypeLike = None
) -> Node:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    first, last, stride = (as_node(value) for value in (start, stop, 1 if step is None else step))
    if any(node.ndim or node.dtype.kind not in "iu" for node in (first, last, stride)):
        return ops.const(np.arange(*static((first, last, stride)), dtype=dtype))
    if (jump := static(stride)) == 0:
        raise ZeroDivisionError("division by zero")
    first, last = ops.astype(first, INT64), ops.astype(last, INT64)
    count = size_of_value(ops.maximum(-((first - last) // jump), 0))
    return ops.astype(ops.iota(size=count) * jump + first, INT64 if dtype is None else dtype)


@implements(np.full_like, aliasing=Aliasing.NEW_ARRAY, keeps_order=True)
def full_like(a: Node, fill_value: Nested, dtype: DTypeLike = None, *, shape: Sizes = None) -> Node:
    place = ops.full(a.shape if shape is None else as_shape(shape), 0, a.dtype if dtype is None else dtype)
    return fitted(_filling(fill_value, place.dtype), place)


@implements(np.zeros_like, np.empty_like, aliasing=Aliasing.NEW_ARRAY, keeps_order=True)
def zeros_like(a: Node, dtype: DTypeLike = None, *, shape: Sizes = None) -> Node:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like, aliasing=Aliasing.NEW_ARRAY, keeps_order=True)
def ones_like(a: Node, dtype: DTypeLike = None, *, shape: Sizes = None) -> Node:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: Dim = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Any:
    first, last, _ = ops.promote(start, stop, 0.0)
    intervals = num - bool(endpoint)
    step = (last - first) / max(intervals, 1)
    position = ops.positions((num, *step.shape), 0)
    points = ops.astype(position, step.dtype) * step + first
    if endpoint and num > 1:
        points = ops.where(ops.equal(position, intervals), last, points)
    if dtype is not None:
        points = ops.astype(ops.floor(points) if np.issubdtype(dtype, np.integer) else points, dtype)
    points = ops.move_axis(points, 0, axis)
    return (points, step if intervals > 0 else np.nan) if retstep else points


@implements(np.logspace)
def logspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Node:
    if not ops.is_weak(base):
        rank = max(as_node(value).ndim for value in (start, stop, base))
        start, stop, base = (with_rank(as_node(value), rank) for value in (start, stop, base))
        base = ops.expand_dims(base, axis)
    points = apply_ufunc(np.power, base, linspace(start, stop, num, endpoint, axis=axis))
    return points if dtype is None else ops.astype(points, dtype)


@implements(np.meshgrid, aliasing=Aliasing.VIEW_OF_EACH)
def meshgrid(*xi: Node, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Node, ...]:
    if not copy and any(x.ndim > 1 for x in xi):
        raise unsupported("np.meshgrid of matrices with copy=False, which depends on strides,", "flatten them first")
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = [1 - a if a < 2 <= len(xi) and indexing == "xy" else a for a in range(len(xi))]
    lines = [ops.along_axis(x, axis, len(xi)) for x, axis in zip(xi, axes)]
    shape = broadcast_shapes("np.meshgrid", (), *(line.shape for line in lines))
    return tuple(line if sparse else ops.broadcast_to(line, shape) for line in lines)
