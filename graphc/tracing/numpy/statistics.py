"""Statistics."""

from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT64, Node
from graphc.ops.checks import require

from . import reductions
from .matrices import diagonal
from .registry import Gives, implements, inexact
from .shapes import atleast_2d, moveaxis, with_rank


@implements(np.average)
def average(
    a: Node, axis: Any = None, weights: Node | None = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if weights is None:
        result = reductions.mean(a, axis, keepdims=keepdims)
        return (result, ops.full(result.shape, a.size / result.size, result.dtype)) if returned else result
    if weights.shape != a.shape:
        axes = ops.axes_in(axis, a.ndim)
        if axis is None or weights.shape != tuple(a.shape[k] for k in axes):
            raise ShapeError(f"weights of {weights.type} do not fit {a.type} along axis {axis}")
        weights = moveaxis(with_rank(weights, a.ndim), range(-len(axes), 0), axes)
    x, weights = ops.promote(inexact(a), weights)
    scale = reductions.sum(weights, axis, keepdims=keepdims)
    scale = require(scale, ops.not_equal(scale, 0), "zero_weights")
    result = reductions.sum(x * weights, axis, keepdims=keepdims) / scale
    return (result, ops.broadcast_to(scale, result.shape)) if returned else result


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
