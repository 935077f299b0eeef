"""Statistics."""

from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT64, Node, common_dtype
from graphc.ops.checks import require
from graphc.ops.complex import on_each_part

from . import reductions
from .matrices import diagonal
from .nodes import Axes, DTypeLike, inexact
from .registry import Aliasing, implements
from .shapes import atleast_2d, moveaxis, with_rank


def weights_along(a: Node, weights: Node, axis: Axes) -> Node:
    """Weights that have the shape of `a` or of its reduced axes, so that they broadcast."""
    if weights.shape == a.shape:
        return weights
    axes = ops.axes_in(axis, a.ndim)
    if axis is None or weights.shape != tuple(a.shape[k] for k in axes):
        raise ShapeError(f"weights of {weights.type} do not fit {a.type} along axis {axis}")
    return moveaxis(with_rank(weights, a.ndim), range(-len(axes), 0), axes)


@implements(np.average)
def average(
    a: Node, axis: Axes = None, weights: Node | None = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if weights is None:
        result = reductions.mean(a, axis, keepdims=keepdims)
        return (result, ops.full(result.shape, a.size / result.size, result.dtype)) if returned else result
    x, weights = ops.promote(inexact(a), weights_along(a, weights, axis))
    scale = reductions.sum(weights, axis, keepdims=keepdims)
    scale = require(scale, ops.not_equal(scale, 0), "zero_weights")
    result = reductions.sum(x * weights, axis, keepdims=keepdims) / scale
    return (result, ops.broadcast_to(scale, result.shape)) if returned else result


@implements(np.cov, aliasing=Aliasing.NEW_ARRAY)
def cov(
    m: Node,
    y: Node | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Node | None = None,
    aweights: Node | None = None,
    *,
    dtype: DTypeLike = None,
) -> Node:
    given = [x for x in (m, y) if x is not None]
    wide = common_dtype(FLOAT64, *(x.dtype for x in given))
    tables = [ops.astype(atleast_2d(x), wide if dtype is None else dtype) for x in given]
    turned = [not rowvar and m.ndim != 1, not rowvar and tables[-1].shape[0] != 1]
    rows = ops.concat(*(ops.matrix_transpose(x) if turn else x for x, turn in zip(tables, turned)), axis=0)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        centred = rows - ops.mean(rows, axes=1, keepdims=True)
        return ops.squeeze(centred @ ops.matrix_transpose(ops.conjugate(centred)) / max(rows.shape[1] - ddof, 0))
    counts, trust = (ops.const(1.0, FLOAT64) if w is None else ops.astype(w, FLOAT64) for w in (fweights, aweights))
    valid = ops.equal(counts, ops.rint(counts)) & ~(counts < 0) & ~(trust < 0)
    weights = require(counts * trust, valid, "weights cannot be negative, and fweights must be integers")
    rows, total = ops.astype(rows, common_dtype(rows.dtype, FLOAT64)), ops.sum(weights)
    centred = rows - average(rows, 1, weights, keepdims=True)
    freedom = ops.maximum(total - ddof * (ops.sum(weights * trust) / total), 0)
    weighted = ops.conjugate(centred) * ops.astype(weights, rows.dtype)
    return ops.squeeze(centred @ ops.matrix_transpose(weighted) / ops.astype(freedom, rows.dtype))


@implements(np.corrcoef)
def corrcoef(x: Node, y: Node | None = None, rowvar: bool = True, *, dtype: DTypeLike = None) -> Node:
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    spread = ops.sqrt(ops.real_part(diagonal(c)))
    return on_each_part(lambda part: ops.clip(part / ops.expand_dims(spread, 1) / spread, -1, 1), c)
