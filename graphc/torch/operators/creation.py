"""New tensors, copies and casts."""

from typing import Any

from graphc import ops
from graphc.ir import FLOAT64, INT64, DType, Node, Shape, is_float

from ..registry import converts
from .operands import as_node

converts("alias clone detach lift_fresh lift_fresh_copy _to_copy prims::convert_element_type")(lambda x: x)


@converts("empty.memory_format empty_strided empty_permuted empty_like new_empty_strided")
def _empty(*_: object, dtype: DType, shape: Shape) -> Node:
    return ops.full(shape, 0, dtype)


@converts("full full_like fill.Scalar fill.Tensor copy")
def _full(_: object, value: Any, *, dtype: DType, shape: Shape) -> Node:
    return ops.broadcast_to(as_node(value, dtype), shape)


@converts("scalar_tensor")
def _scalar(value: Any, *, dtype: DType) -> Node:
    return as_node(value, dtype)


@converts("arange.start_step")
def _arange(start: Any, end: Any, step: Any, *, dtype: DType, shape: Shape) -> Node:
    exact = FLOAT64 if is_float(dtype) else INT64
    return ops.iota(size=shape[0], dtype=exact) * as_node(step, exact) + as_node(start, exact)


@converts("view.dtype")
def _bits(x: Node, *, dtype: DType) -> Node:
    return ops.bitcast(x, dtype=dtype)
