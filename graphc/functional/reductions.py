"""Reductions, and the functions that order elements along an axis."""

import math
from collections.abc import Callable

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import INT64, Node, is_float
from graphc.tracing.numpy import reductions as numpy_reductions
from graphc.tracing.tensor import Tensor, data, on_tensors

from .operands import Axes, TensorLike, fixed, floats, real


def _reduction(function: Callable[..., Node]) -> Callable[..., Tensor]:
    def reduce(inp: TensorLike, axis: Axes = None, keepdims: bool = False) -> Node:
        return function(data(inp), axis, keepdims=keepdims)

    reduce.__name__ = reduce.__qualname__ = function.__name__
    return on_tensors(reduce)


sum, prod, mean = map(_reduction, (numpy_reductions.sum, numpy_reductions.prod, numpy_reductions.mean))
var, std = map(_reduction, (numpy_reductions.var, numpy_reductions.std))
max, min = map(_reduction, (numpy_reductions.max, numpy_reductions.min))
any, all = map(_reduction, (numpy_reductions.any, numpy_reductions.all))
argmax, argmin = map(_reduction, (numpy_reductions.argmax, numpy_reductions.argmin))


@on_tensors
def norm(inp: TensorLike, ord: float | None = None, axis: Axes = None, keepdims: bool = False) -> Node:
    """The vector norm, of order 2 by default, of the elements along `axis`."""
    return ops.norm(real(inp), axes=axis, keepdims=keepdims, order=2 if ord is None else fixed("ord", ord))


def normalize(inp: TensorLike, ord: float | None = None, axis: Axes = None, eps: float = 1e-12) -> Tensor:
    """`inp / max(norm, eps)`."""
    return on_tensors(lambda x, length, least: ops.div(*floats(x, ops.maximum(length, least))))(
        inp, norm(inp, ord, axis, keepdims=True), eps
    )


@on_tensors
def logsumexp(inp: TensorLike, axis: Axes = None, keepdims: bool = False) -> Node:
    x = real(inp)
    greatest = ops.stop_gradient(ops.max(x, axes=axis, keepdims=True))
    shift = ops.where(ops.abs(greatest) < math.inf, greatest, 0)
    result = ops.log(ops.sum(ops.exp(x - shift), axes=axis, keepdims=True)) + shift
    return result if keepdims else ops.squeeze(result, ops.axes_in(axis, x.ndim))


@on_tensors
def cumsum(inp: TensorLike, axis: int) -> Node:
    x = data(inp)
    return ops.cumsum(x if is_float(x.dtype) else ops.astype(x, INT64), axis=axis)


def _order(x: Node, descending: bool) -> Node:
    if not descending:
        return ops.argsort(x, axis=-1)
    # Sorting the mirror image keeps equal elements in their order.
    return x.shape[-1] - 1 - ops.flip(ops.argsort(ops.flip(x, -1), axis=-1), -1)


@on_tensors
def argsort(inp: TensorLike, descending: bool = False) -> Node:
    """Stable, along the last axis."""
    return _order(data(inp), descending)


@on_tensors
def sort(inp: TensorLike, descending: bool = False) -> tuple[Node, Node]:
    """The values and their indices, along the last axis."""
    indices = _order(data(inp), descending)
    return ops.take_along_axis(data(inp), indices, -1), indices


def topk(inp: TensorLike, k: int, descending: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` greatest values along the last axis, or the least, and their indices."""
    values, indices = sort(inp, descending)
    if not 0 <= k <= values.shape[-1]:
        raise ShapeError(f"topk cannot take {k} of {values.shape[-1]} elements")
    return values[..., :k], indices[..., :k]
