"""Reductions, and the functions that order elements along an axis."""

import operator
from collections.abc import Callable

from graphc import ops
from graphc.ir import INT64, Node, is_float
from graphc.tracing.numpy import reductions as numpy_reductions
from graphc.tracing.tensor import Tensor, data, on_tensors

from .operands import Axes, TensorLike, fixed, floats, named, real


def _reduction(function: Callable[..., Node]) -> Callable[..., Tensor]:
    def reduce(inp: TensorLike, axis: Axes = None, keepdims: bool = False) -> Node:
        return function(data(inp), axis, keepdims=keepdims)

    return named(function.__name__, reduce)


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
    return ops.logsumexp(x, ops.axes_in(axis, x.ndim), keepdims)


@on_tensors
def cumsum(inp: TensorLike, axis: int) -> Node:
    x = data(inp)
    return ops.cumsum(x if is_float(x.dtype) else ops.astype(x, INT64), axis=axis)


@on_tensors
def argsort(inp: TensorLike, descending: bool = False) -> Node:
    """Stable, along the last axis."""
    return ops.sort_order(data(inp), -1, descending)


@on_tensors
def sort(inp: TensorLike, descending: bool = False, dim: int = -1) -> tuple[Node, Node]:
    """The values and their indices, along the axis `dim`."""
    indices = ops.sort_order(data(inp), dim, descending)
    return ops.take_along_axis(data(inp), indices, dim), indices


def topk(inp: TensorLike, k: int, descending: bool = True, *, no_sort: bool = False) -> tuple[Tensor, Tensor]:
    """The `k` greatest values along the last axis, or the least, and their indices. `no_sort` allows any order."""
    return on_tensors(ops.top_k)(on_tensors(data)(inp), operator.index(k), -1, descending)
