"""Counting."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, ShapeError
from graphc.ir import BOOL, FLOAT32, FLOAT64, INT32, INT64, Node, is_float
from graphc.ops.checks import require

from . import reductions
from .creation import linspace
from .nodes import as_node, flat, inexact, unstacked
from .registry import Nested, implements, static, try_concrete, unsupported
from .sequences import diff
from .sorting import searchsorted

_MOST_EVEN_BINS = {FLOAT32: 2**17, FLOAT64: 2**30}
"""With more, rounding might move an edge by half a bin."""


def _totals(bins: Node, size: int, weights: Node | None) -> Node:
    """How many elements fall in each bin, or what they weigh."""
    if weights is None:
        weights = ops.full(bins.shape, 1, INT64)
    elif weights.shape != bins.shape:
        raise ShapeError(f"weights of {weights.type} do not fit values of shape {list(bins.shape)}")
    return ops.scatter(ops.full((size,), 0, weights.dtype), flat(weights), flat(bins), axis=0, mode="add")


@implements(np.bincount)
def bincount(x: Node, weights: Node | None = None, minlength: int = 0) -> Node:
    if x.ndim != 1 or is_float(x.dtype):
        raise DTypeError(f"np.bincount takes a vector of integers, not {x.type}")
    bins, size = ops.astype(x, INT64), minlength
    if (known := try_concrete(bins)) is not None:
        size = max(size, int(known.max(initial=-1)) + 1)
    elif not minlength:
        size = ops.size_from(reductions.max(bins, initial=-1) + 1)
    failure = (
        f"np.bincount of traced values needs them all to be at least 0{', and less than minlength' * bool(minlength)}"
    )
    bins = ops.check_index(bins, size=size, negative=False, failure=failure)
    return _totals(bins, size, None if weights is None else ops.astype(weights, FLOAT64))


def _even_edges(a: Node, count: int, limits: Any) -> Node:
    if limits is None:
        limits = (reductions.min(a), reductions.max(a)) if a.size else (0, 1)
    limits = unstacked(limits) if isinstance(limits, Node) else limits
    if not any(isinstance(limit, Node | ops.Weak) for limit in limits):
        return ops.const(np.histogram_bin_edges(np.zeros(0, a.dtype), count, limits))
    if count < 1:
        raise ShapeError("`bins` must be positive, when an integer")
    first, last, _ = ops.promote(*limits, 0.0)
    fits = (first <= last) & (ops.abs(first) < np.inf) & (ops.abs(last) < np.inf)
    margin = require(ops.astype(ops.equal(first, last), first.dtype) / 2, fits, "the range must be finite and ascend")
    return linspace(first - margin, last + margin, count + 1, dtype=inexact(ops.promote(*limits, a)[2]).dtype)


def _search_even(edges: Node, a: Node) -> Node:
    """How many edges each element has reached. A division finds the nearest, and a comparison the side of it."""
    count = edges.size - 1
    if count > _MOST_EVEN_BINS.get(edges.dtype, 0):
        return searchsorted(edges, a, "right")
    edges, a = ops.promote(edges, a)
    low, high = (ops.squeeze(ops.slice_axis(edges, 0, *span)) for span in ((0, 1), (-1, None)))
    nearest = ops.astype(ops.minimum((a - low) / (high - low) * count + 0.5, count), INT32)
    nearest = ops.minimum(ops.maximum(nearest, 0), count)  # NaN and huge negative numbers have become the least int32
    return ops.astype(nearest + ops.astype(ops.gather(edges, nearest, axis=0) <= a, INT32), np.uint32)


@implements(np.histogram)
def histogram(
    a: Node, bins: Nested = 10, range: Nested = None, density: bool | None = None, weights: Node | None = None
) -> tuple[Node, Node]:
    a = ops.astype(a, np.uint8) if a.dtype == BOOL else a
    search: Callable[[Node, Node], Node] = partial(searchsorted, side="right")
    if isinstance(bins, str):
        if (known := try_concrete(a)) is None:
            raise unsupported(f"np.histogram with bins={bins!r}, whose shape depends on values,", "give their number")
        edges = ops.const(np.histogram_bin_edges(known, bins, static(range), static(weights)))
    elif (edges := as_node(bins)).ndim:
        edges = require(edges, ops.slice_axis(edges, 0, 0, -1) <= ops.slice_axis(edges, 0, 1, None), "bins must ascend")
    else:
        edges, search = _even_edges(a, static(bins), range), _search_even
    # Two more bins take what lies outside, and the last one inside holds both of its edges.
    found = search(edges, a)
    found = ops.where(ops.equal(*ops.promote(a, ops.slice_axis(edges, 0, -1, None))), edges.size - 1, found)
    wide = None if weights is None else reductions.widened(weights, FLOAT64 if is_float(weights.dtype) else None)
    totals = ops.slice_axis(_totals(ops.reshape_to(found, a.shape), edges.size + 1, wide), 0, 1, -1)
    totals = totals if weights is None else ops.astype(totals, weights.dtype)
    if density:
        amounts = ops.astype(totals, FLOAT64)
        totals = amounts / ops.astype(diff(edges), FLOAT64) / ops.astype(reductions.sum(totals), FLOAT64)
    return totals, edges
