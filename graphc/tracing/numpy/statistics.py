"""Statistics."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT64, INT64, Node, common_dtype, is_float
from graphc.ops.checks import require

from . import reductions
from .matrices import diagonal
from .registry import Gives, Operand, as_node, implements, inexact, unsupported
from .shapes import atleast_2d


@implements(np.average)
def average(
    a: Node, axis: Any = None, weights: Node | None = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if weights is None:
        result = reductions.mean(a, axis, keepdims=keepdims)
        return (result, ops.full(result.shape, a.size / result.size, result.dtype)) if returned else result
    if weights.shape != a.shape:
        if not isinstance(axis, int) or weights.shape != (a.shape[axis],):
            raise ShapeError(f"weights of {weights.type} do not fit {a.type} along axis {axis}")
        weights = ops.along_axis(weights, axis % a.ndim, a.ndim)
    x, weights = ops.promote(inexact(a), weights)
    scale = reductions.sum(weights, axis, keepdims=keepdims)
    scale = require(scale, ops.not_equal(scale, 0), "zero_weights")
    result = reductions.sum(x * weights, axis, keepdims=keepdims) / scale
    return (result, ops.broadcast_to(scale, result.shape)) if returned else result


def _of_sorted(a: Node, axis: Any, keepdims: bool, pick: Callable[[Node], Node]) -> Node:
    """`pick` gets the reduced axes as one sorted axis at the front. NaN sorts last."""
    axes = ops.axes_in(axis, a.ndim)
    kept = [k for k in range(a.ndim) if k not in axes]
    shape = [a.shape[k] for k in kept]
    rows = ops.reshape_to(ops.transpose(a, axes=[*axes, *kept]), [math.prod(a.shape[k] for k in axes), *shape])
    if rows.shape[0] == 0:
        raise ShapeError(f"an empty axis of {a.type} has no median or quantile")
    result = pick(ops.sort(rows, 0))
    return ops.expand_dims(result, [k - a.ndim for k in axes]) if keepdims else result


def _nan_if_any(rows: Node, result: Node) -> Node:
    last = ops.reshape_to(ops.slice_axis(rows, 0, -1, None), rows.shape[1:])
    return ops.where(ops.isnan(last), math.nan, result) if is_float(rows.dtype) else result


@implements(np.median)
def median(a: Node, axis: Any = None, *, keepdims: bool = False) -> Node:
    def middle(rows: Node) -> Node:
        count = rows.shape[0]
        return _nan_if_any(rows, reductions.mean(ops.slice_axis(rows, 0, (count - 1) // 2, count // 2 + 1), 0))

    return _of_sorted(a, axis, keepdims, middle)


@implements(np.nanmedian)
def nanmedian(a: Node, axis: Any = None, *, keepdims: bool = False) -> Node:
    def middle(rows: Node) -> Node:
        count = reductions.sum(~ops.isnan(rows), 0, keepdims=True)
        return reductions.mean(ops.take_along_axis(rows, ops.concat((count - 1) // 2, count // 2, axis=0), 0), 0)

    return _of_sorted(a, axis, keepdims, middle)


@implements(np.quantile)
def quantile(a: Node, q: Operand, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Node:
    if method != "linear":
        raise unsupported(f"a quantile with method={method!r}", "use the default method")
    level = inexact(as_node(q))
    level = require(level, (level >= 0) & (level <= 1), "Quantiles must be in the range [0, 1]")

    def interpolated(rows: Node) -> Node:
        dtype = inexact(rows).dtype if ops.is_weak(q) else common_dtype(rows.dtype, level.dtype)
        position = level * (rows.shape[0] - 1)
        below = ops.astype(ops.floor(position), INT64)
        low, high = ops.gather(rows, below, axis=0), ops.gather(rows, ops.minimum(below + 1, rows.shape[0] - 1), axis=0)
        t = ops.reshape_to(ops.astype(position - ops.floor(position), dtype), level.shape + (1,) * (rows.ndim - 1))
        low, high, gap = (ops.astype(x, dtype) for x in (low, high, high - low))
        return _nan_if_any(rows, ops.where(t >= 0.5, high - gap * (1 - t), low + gap * t))

    return _of_sorted(a, axis, keepdims, interpolated)


@implements(np.percentile)
def percentile(a: Node, q: Operand, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Node:
    level = inexact(as_node(q)) / 100
    return quantile(a, ops.Weak(level) if ops.is_weak(q) else level, axis, method=method, keepdims=keepdims)


@implements(np.cov, gives=Gives.ARRAY)
def cov(m: Node, y: Node | None = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Node:
    tables = [ops.astype(atleast_2d(x), FLOAT64) for x in (m, y) if x is not None]
    turned = [not rowvar and m.ndim != 1, not rowvar and tables[-1].shape[0] != 1]
    rows = ops.concat(*(ops.matrix_transpose(x) if turn else x for x, turn in zip(tables, turned)), axis=0)
    centred = rows - ops.mean(rows, axes=1, keepdims=True)
    freedom = max(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return ops.squeeze(centred @ ops.matrix_transpose(centred) / freedom)


@implements(np.corrcoef)
def corrcoef(x: Node, y: Node | None = None, rowvar: bool = True) -> Node:
    c = cov(x, y, rowvar)
    if c.ndim == 0:
        return c / c
    spread = ops.sqrt(diagonal(c))
    return ops.minimum(ops.maximum(c / ops.expand_dims(spread, 1) / spread, -1), 1)
