"""Medians and quantiles."""

import math
from collections.abc import Callable

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT64, INT64, Node, common_dtype, is_float, sizes
from graphc.ops.checks import require

from . import reductions
from .nodes import Axes, Operand, as_node, inexact, merged_in_front
from .registry import implements
from .statistics import weights_along

_ROUNDINGS: dict[str, Callable[[Node, Node], Node]] = {
    "lower": lambda n, q: ops.floor((n - 1) * q),
    "higher": lambda n, q: ops.ceil((n - 1) * q),
    "nearest": lambda n, q: ops.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: ops.ceil(n * q - 1),
    "closest_observation": lambda n, q: ops.rint(n * q) - 1,
}
"""The methods that give one of the `n` elements, and its position."""
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "averaged_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
"""Hyndman and Fan's alpha and beta."""


def _of_columns(a: Node, axis: Axes, keepdims: bool, pick: Callable[[Node], Node]) -> Node:
    """`pick` gets the reduced axes as one axis at the front."""
    axes = ops.axes_in(axis, a.ndim)
    rows = merged_in_front(a, axes)
    if not sizes.require(rows.shape[0] > 0):
        raise ShapeError(f"an empty axis of {a.type} has no median or quantile")
    result = pick(rows)
    return ops.expand_dims(result, [k - a.ndim for k in axes]) if keepdims else result


def _nan_if_any(rows: Node, result: Node) -> Node:
    return ops.where(reductions.any(ops.isnan(rows), 0), math.nan, result) if is_float(rows.dtype) else result


def _elements(rows: Node, last: Node, *ranks: Node) -> list[Node]:
    """Those of each rank, up to `last`, in one selection. The ranks end in axes that broadcast against a row."""
    clipped = [ops.minimum(ops.astype(rank, INT64), last) for rank in ranks]
    shape = (1,) * (rows.ndim - 1 - clipped[0].ndim) + clipped[0].shape
    levels, each = shape[: len(shape) - rows.ndim + 1], shape[len(shape) - rows.ndim + 1 :]
    count = math.prod(levels)
    wanted = ops.concat(*(ops.reshape_to(rank, (count, *each)) for rank in clipped), axis=0)
    parts = ops.split(ops.order_statistics(rows, wanted, axis=0), [count] * len(ranks), 0)
    return [ops.reshape_to(part, levels + rows.shape[1:]) for part in parts]


@implements(np.median)
def median(a: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    def middle(rows: Node) -> Node:
        count = rows.shape[0]
        middles = ops.slice_axis(ops.sort(rows, 0), 0, (count - 1) // 2, count // 2 + 1)
        return _nan_if_any(rows, reductions.mean(middles, 0))

    return _of_columns(a, axis, keepdims, middle)


@implements(np.nanmedian)
def nanmedian(a: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    def middle(rows: Node) -> Node:
        count = reductions.sum(~ops.isnan(rows), 0, keepdims=True)
        return reductions.mean(ops.order_statistics(rows, ops.concat((count - 1) // 2, count // 2, axis=0), axis=0), 0)

    return _of_columns(a, axis, keepdims, middle)


def _level(q: Operand, rank: int) -> Node:
    level = inexact(as_node(q))
    level = require(level, (level >= 0) & (level <= 1), "Quantiles must be in the range [0, 1]")
    return ops.reshape_to(level, level.shape + (1,) * rank)


def _quantile(rows: Node, last: Node, q: Operand, method: str) -> Node:
    """Of the elements up to position `last` in the order of each column, where NaN is last."""
    if method not in ("linear", "midpoint", *_ROUNDINGS, *_PLOTTING_POSITIONS):
        raise ShapeError(f"{method!r} is not a method of taking quantiles")
    level = _level(q, rows.ndim - 1)
    count = ops.astype(last + 1, level.dtype)
    if method == "linear" and not is_float(as_node(q).dtype):
        method = "lower"
    if method in _ROUNDINGS:
        return _elements(rows, last, _ROUNDINGS[method](count, level))[0]
    position = level * ops.astype(last, level.dtype)
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        position = count * level + (alpha + level * (1 - alpha - beta)) - 1
    dtype = inexact(rows).dtype if ops.is_weak(q) else common_dtype(rows.dtype, level.dtype)
    below = ops.floor(position)
    t, above = position - below, ops.astype(below, INT64) + 1
    if method == "midpoint":
        t, above = ops.sign(t) / 2, ops.ceil(position)
    elif method == "averaged_inverted_cdf":
        t = (ops.sign(t) + 1) / 2
    low, high = _elements(rows, last, below, above)
    t, low, high, gap = (ops.astype(x, dtype) for x in (t, low, high, high - low))
    return ops.where(t >= 0.5, high - gap * (1 - t), low + gap * t)


def _weighted_quantile(rows: Node, last: Node, q: Operand, weights: Node) -> Node:
    """The first element at which the share of the weights reaches `q`."""
    order = ops.argsort(rows, axis=0)
    rows, weights = (ops.take_along_axis(x, order, 0) for x in (rows, weights))
    weights = require(weights, ~(weights < 0), "Weights must be non-negative")
    shares = ops.cumsum(ops.where(ops.positions(rows.shape, 0) <= last, weights, 0), axis=0)
    total = ops.slice_axis(shares, 0, -1, None)
    valid = ((total > 0) & (total < math.inf)) | ops.isnan(ops.slice_axis(rows, 0, 0, 1))
    level = _level(q, rows.ndim)
    shares = ops.astype(shares / require(total, valid, "Weights included NaN, inf or were all zero"), level.dtype)
    rank = reductions.sum((shares < level) | ops.equal(shares, 0), -rows.ndim)
    columns = [ops.positions(rows.shape[1:], axis) for axis in range(rows.ndim - 1)]
    return ops.gather(rows, ops.minimum(rank, last), *columns, axis=0)


def _quantiles(*, percent: bool, skips_nan: bool) -> reductions.Reduction:
    def quantiles(
        a: Node,
        q: Operand,
        axis: Axes = None,
        *,
        method: str = "linear",
        keepdims: bool = False,
        weights: Node | None = None,
    ) -> Node:
        if percent:
            fraction = inexact(as_node(q)) / 100
            q = ops.Weak(fraction) if ops.is_weak(q) else fraction

        def pick(rows: Node) -> Node:
            size = rows.shape[0]
            last = ops.maximum(reductions.sum(~ops.isnan(rows), 0) - 1, 0) if skips_nan else as_node(size - 1)
            if weights is None:
                found = _quantile(rows, last, q, method)
            elif method != "inverted_cdf":
                raise ShapeError(f"only the method 'inverted_cdf' takes weights, not {method!r}")
            else:
                each = ops.broadcast_to(ops.astype(weights_along(a, weights, axis), FLOAT64), a.shape)
                found = _weighted_quantile(rows, last, q, merged_in_front(each, ops.axes_in(axis, a.ndim)))
            return found if skips_nan else _nan_if_any(rows, found)

        return _of_columns(a, axis, keepdims, pick)

    return quantiles


quantile = implements(np.quantile)(_quantiles(percent=False, skips_nan=False))
nanquantile = implements(np.nanquantile)(_quantiles(percent=False, skips_nan=True))
percentile = implements(np.percentile)(_quantiles(percent=True, skips_nan=False))
nanpercentile = implements(np.nanpercentile)(_quantiles(percent=True, skips_nan=True))
