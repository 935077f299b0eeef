"""Ops that make a tensor from attributes, or from a few numbers."""

import math

from graphc import ops
from graphc.analysis.shape_values import range_length
from graphc.errors import ParseError, ShapeError, UnsupportedError
from graphc.ir import FLOAT32, FLOAT64, INT64, Node, is_float, working_dtype
from graphc.ir.sizes import Dim, larger
from graphc.ops import checks
from graphc.ops.open_sizes import size_vector

from ..registry import converter
from ..tensors import dtype_of
from ..values import as_size, integer, number, positive_size, prefer_constants, scalar, settled, size, sizes

_ZERO_STEP = "Range cannot take steps of 0"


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
    operands = [scalar(operand) for operand in (start, limit, delta)]
    fixed = [None if (value := settled(operand)) is None else value.item() for operand in operands]
    if fixed[2] == 0:
        raise ShapeError(_ZERO_STEP)
    first, end, step = fixed
    if first is None or end is None or step is None:
        first, step = (ops.astype(operands[i], working_dtype(start.dtype)) for i in (0, 2))
        count = _range_length(*operands)
    else:
        count = max(math.ceil((end - first) / step), 0) if is_float(start.dtype) else len(range(first, end, step))
    return ops.astype(ops.iota(size=count, dtype=working_dtype(start.dtype)) * step + first, start.dtype)


def _range_length(start: Node, limit: Node, delta: Node) -> Dim:
    step = settled(delta)
    if step is not None and (length := range_length(start, limit, step.item())) is not None:
        return larger(length, 0)
    prefer_constants([start, limit, delta])
    if step is None:
        delta = checks.require(delta, ops.not_equal(delta, 0), _ZERO_STEP)
    elif step == 1 and settled(start) == 0 and not is_float(limit.dtype):
        return positive_size(integer(limit))
    first, end, stride = (ops.astype(x, FLOAT64 if is_float(x.dtype) else INT64) for x in (start, limit, delta))
    steps = ops.ceil((end - first) / stride) if is_float(start.dtype) else -((first - end) // stride)
    return as_size(ops.astype(ops.maximum(steps, 0), INT64))


@converter("EyeLike")
def _eye_like(x: Node, *, k: int, dtype: int | None = None) -> Node:
    diagonal = ops.equal(ops.positions(x.shape, 0) + k, ops.positions(x.shape, 1))
    return ops.astype(diagonal, x.dtype if dtype is None else dtype_of(dtype, "the result of EyeLike"))


def _depth(depth: Node) -> Dim:
    return int(number(depth)) if is_float(depth.dtype) else size(depth)


@converter("OneHot")
def _one_hot(indices: Node, depth: Node, values: Node, *, axis: int) -> Node:
    """Before opset 11, a negative index turns nothing on."""
    hot = ops.one_hot(ops.astype(indices, INT64), _depth(depth), axis)
    off, on = map(scalar, ops.split(values, [1, 1], 0))
    return ops.where(hot, on, off)


@converter("OneHot", since=11)
def _one_hot_from_either_end(indices: Node, depth: Node, values: Node, *, axis: int) -> Node:
    hot = ops.astype(indices, INT64)
    return _one_hot(ops.where(hot < 0, hot + _depth(depth), hot), depth, values, axis=axis)
