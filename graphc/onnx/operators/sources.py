"""Ops that make a tensor from attributes, or from a few numbers."""

import math

import numpy as np

from graphc import ops
from graphc.errors import ParseError, ShapeError, UnsupportedError
from graphc.ir import FLOAT32, INT64, Node, is_float, working_dtype
from graphc.ir.sizes import larger
from graphc.ops.open_sizes import size_vector

from ..registry import converter
from ..shape_values import shape_value
from ..tensors import dtype_of
from ..values import known, number, scalar, size, sizes


@converter("Constant")
def _constant(
    *,
    value: Node | None = None,
    sparse_value: Node | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: object = None,
    value_strings: object = None,
) -> Node:
    if value_string is not None or value_strings is not None:
        raise UnsupportedError("the constant holds strings; graphc has bool, integer and float tensors")
    plain = (value_float, FLOAT32), (value_floats, FLOAT32), (value_int, INT64), (value_ints, INT64)
    given = [node for node in (value, sparse_value) if node is not None]
    given += [ops.const(content, dtype) for content, dtype in plain if content is not None]
    if len(given) != 1:
        raise ParseError(f"Constant needs one value, not {len(given)}")
    return given[0]


@converter("ConstantOfShape", whole=False)
def _constant_of_shape(shape: Node, *, value: Node | None = None) -> Node:
    return ops.broadcast_to(ops.const(0, FLOAT32) if value is None else scalar(value), sizes(shape))


@converter("Shape")
def _shape(x: Node, *, start: int = 0, end: int | None = None) -> Node:
    return size_vector(x.shape[start:end])


@converter("Size")
def _size(x: Node) -> Node:
    return ops.weak_as(x.size, INT64)


@converter("Range")
def _range(start: Node, limit: Node, delta: Node, *, stash_type: int = 1) -> Node:
    if (step := number(delta)) == 0:
        raise ShapeError("Range cannot take steps of 0")
    if not is_float(start.dtype) and shape_value(start) is not None and shape_value(limit) is not None:
        first, end = size(start), size(limit)
        count = larger(-((first - end) // step), 0)
        return ops.iota(size=count, dtype=start.dtype) * step + first
    first, end = number(start), number(limit)
    count = math.ceil((end - first) / step) if is_float(start.dtype) else len(range(first, end, step))
    return ops.astype(ops.iota(size=max(count, 0), dtype=working_dtype(start.dtype)) * step + first, start.dtype)


@converter("EyeLike")
def _eye_like(x: Node, *, k: int, dtype: int | None = None) -> Node:
    diagonal = ops.equal(ops.positions(x.shape, 0) + k, ops.positions(x.shape, 1))
    return ops.astype(diagonal, x.dtype if dtype is None else dtype_of(dtype, "the result of EyeLike"))


@converter("NonZero")
def _non_zero(x: Node) -> Node:
    return ops.const(np.argwhere(known(x)).T, INT64)


@converter("OneHot")
def _one_hot(indices: Node, depth: Node, values: Node, *, axis: int) -> Node:
    """Before opset 11, a negative index turns nothing on."""
    hot = ops.one_hot(ops.astype(indices, INT64), int(number(depth)), axis)
    off, on = map(scalar, ops.split(values, [1, 1], 0))
    return ops.where(hot, on, off)


@converter("OneHot", since=11)
def _one_hot_from_either_end(indices: Node, depth: Node, values: Node, *, axis: int) -> Node:
    hot = ops.astype(indices, INT64)
    return _one_hot(ops.where(hot < 0, hot + int(number(depth)), hot), depth, values, axis=axis)
