"""Medians and quantiles."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import INT64, Node, common_dtype, is_float
from graphc.ops.checks import require

from . import reductions
from .registry import Operand, as_node, implements, inexact, merged_in_front, unsupported

_ROUNDINGS = {"lower": ops.floor, "higher": ops.ceil, "nearest": ops.rint}
"""The methods that give one of the elements."""


def _of_sorted(a: Node, axis: Any, keepdims: bool, pick: Callable[[Node], Node]) -> Node:
    """`pick` gets the reduced axes as one sorted axis at the front. NaN sorts last."""
    axes = ops.axes_in(axis, a.ndim)
    rows = merged_in_front(a, axes)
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


def _quantile(rows: Node, last: Node, q: Any, method: str) -> Node:
    """Of the elements up to position `last` in each sorted column."""
    if method not in ("linear", "midpoint", *_ROUNDINGS):
        raise unsupported(f"a quantile with method={method!r}", "use the default method")
    level = inexact(as_node(q))
    level = require(level, (level >= 0) & (level <= 1), "Quantiles must be in the range [0, 1]")
    position = ops.reshape_to(level, level.shape + (1,) * (rows.ndim - 1)) * ops.astype(last, level.dtype)
    columns = [ops.positions(rows.shape[1:], axis) for axis in range(rows.ndim - 1)]

    def element(at: Node) -> Node:
        return ops.gather(rows, ops.minimum(ops.astype(at, INT64), last), *columns, axis=0)

    if method == "linear" and not is_float(as_node(q).dtype):
        method = "lower"
    if method in _ROUNDINGS:
        return element(_ROUNDINGS[method](position))
    dtype = inexact(rows).dtype if ops.is_weak(q) else common_dtype(rows.dtype, level.dtype)
    below = ops.floor(position)
    t = ops.astype(position - below if method == "linear" else ops.sign(position - below) / 2, dtype)
    low, high = element(below), element(ops.astype(below, INT64) + 1 if method == "linear" else ops.ceil(position))
    low, high, gap = (ops.astype(x, dtype) for x in (low, high, high - low))
    return ops.where(t >= 0.5, high - gap * (1 - t), low + gap * t)


@implements(np.quantile)
def quantile(a: Node, q: Operand, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Node:
    def pick(rows: Node) -> Node:
        return _nan_if_any(rows, _quantile(rows, ops.const(rows.shape[0] - 1), q, method))

    return _of_sorted(a, axis, keepdims, pick)


@implements(np.nanquantile)
def nanquantile(a: Node, q: Operand, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Node:
    def pick(rows: Node) -> Node:
        return _quantile(rows, ops.maximum(reductions.sum(~ops.isnan(rows), 0) - 1, 0), q, method)

    return _of_sorted(a, axis, keepdims, pick)


def _fraction(percent: Any) -> Any:
    level = inexact(as_node(percent)) / 100
    return ops.Weak(level) if ops.is_weak(percent) else level


@implements(np.percentile)
def percentile(a: Node, q: Operand, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Node:
    return quantile(a, _fraction(q), axis, method=method, keepdims=keepdims)


@implements(np.nanpercentile)
def nanpercentile(a: Node, q: Operand, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Node:
    return nanquantile(a, _fraction(q), axis, method=method, keepdims=keepdims)
