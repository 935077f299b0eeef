"""Reductions, running totals and sorting."""

from collections.abc import Callable, Sequence
from typing import Any

from graphc import ops
from graphc.ir import BOOL, DType, Node, Shape, working_dtype
from graphc.ir.sizes import same
from graphc.ops.statistics import widened

from ..registry import converts
from .operands import as_node, axes_of, axis_of

_Dims = int | Sequence[int] | None


def _reduction(names: str, function: Callable[..., Node]) -> None:
    @converts(names)
    def convert(x: Node, dims: _Dims = None, keepdim: bool = False, *, dtype: DType) -> Node:
        if dtype == BOOL and function in (ops.sum, ops.prod):
            return (ops.max if function is ops.sum else ops.min)(
                as_node(x, BOOL), axes=axes_of(x, dims), keepdims=keepdim
            )
        return function(widened(ops.astype(x, dtype)), axes=axes_of(x, dims), keepdims=keepdim)


_reduction("sum sum.dim_IntList", ops.sum)
_reduction("prod prod.dim_int", ops.prod)
_reduction("mean mean.dim", ops.mean)
_reduction("amax max", ops.max)
_reduction("amin min", ops.min)


@converts("any any.dim any.dims")
def _any(x: Node, dims: _Dims = None, keepdim: bool = False) -> Node:
    axes = () if dims == [] else axes_of(x, dims)
    if all(x.shape[axis] > 0 for axis in axes if type(x.shape[axis]) is int) and not x.tensor_type.is_open:
        return ops.max(as_node(x, BOOL), axes=axes, keepdims=keepdim)
    return ops.sum(ops.astype(as_node(x, BOOL), "int64"), axes=axes, keepdims=keepdim) > 0


@converts("var.correction")
def _var(x: Node, dims: _Dims, correction: float | None, keepdim: bool) -> Node:
    return ops.var(x, axes=axes_of(x, dims), keepdims=keepdim, ddof=1 if correction is None else correction)


@converts("var_mean.correction")
def _var_mean(x: Node, dims: _Dims, correction: float | None, keepdim: bool) -> list[Node]:
    return [_var(x, dims, correction, keepdim), ops.mean(x, axes=axes_of(x, dims), keepdims=keepdim)]


@converts("linalg_vector_norm")
def _norm(x: Node, order: float, dims: _Dims, keepdim: bool, *, dtype: DType) -> Node:
    x = ops.abs(x) if x.dtype.kind == "c" else x
    return ops.norm(ops.astype(x, working_dtype(dtype)), axes=axes_of(x, dims), keepdims=keepdim, order=order)


@converts("_cdist_forward")
def distances(a: Node, b: Node, order: float, mode: int | None = None) -> Node:
    return ops.norm(ops.expand_dims(widened(a), -2) - ops.expand_dims(widened(b), -3), axes=-1, order=order)


def _extremes(name: str, best: Callable[..., Node], place_of: Callable[..., Node]) -> None:
    @converts(f"arg{name}")
    def place(x: Node, dim: int | None, keepdim: bool) -> Node:
        rows, axis = (ops.reshape_to(x, (x.size,)), 0) if dim is None or not x.ndim else (x, dim)
        found = place_of(rows, axis=axis, keepdims=keepdim and rows is x)
        return ops.reshape_to(found, (1,) * x.ndim) if keepdim and rows is not x else found

    @converts(f"{name}.dim")
    def both(x: Node, dim: int, keepdim: bool) -> list[Any]:
        return [best(x, axes=axes_of(x, dim), keepdims=keepdim), lambda: place(x, dim, keepdim)]


_extremes("max", ops.max, ops.argmax)
_extremes("min", ops.min, ops.argmin)


def _along_an_axis(names: str, function: Callable[..., Node]) -> None:
    @converts(names)
    def convert(x: Node, dim: int, half_to_float: bool = False, *, dtype: DType) -> Node:
        rows, axis = axis_of(ops.astype(x, dtype), dim)
        return x if same(x.size, 0) else ops.reshape_to(function(rows, axis=axis), x.shape)


_along_an_axis("cumsum", ops.cumsum)
_along_an_axis("cumprod", ops.cumprod)
_along_an_axis("_softmax", ops.softmax)
_along_an_axis("_log_softmax", ops.log_softmax)


@converts("topk")
def _top_k(x: Node, k: int, dim: int, largest: bool, is_sorted: bool, *, shape: Shape) -> list[Node]:
    rows, axis = axis_of(x, dim)
    return [ops.reshape_to(result, shape) for result in ops.top_k(rows, k if x.ndim else 1, axis, largest)]


@converts("sort")
def _sort(x: Node, dim: int, descending: bool) -> list[Node]:
    rows, axis = axis_of(x, dim)
    order = ops.sort_order(rows, axis, descending)
    return [ops.reshape_to(result, x.shape) for result in (ops.take_along_axis(rows, order, axis), order)]


converts("sort.stable")(lambda x, stable, dim, descending: _sort(x, dim, descending))
