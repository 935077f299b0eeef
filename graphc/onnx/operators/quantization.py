"""Linear quantization, and the products of quantized tensors."""

from typing import NotRequired, Unpack

import numpy as np

from graphc import ops
from graphc.ir import FLOAT32, INT32, DType, Node, value_range
from graphc.ops.statistics import widened

from ..registry import converter
from ..tensors import dtype_of
from ..values import scalar
from .convolution import conv
from .windows import Window


class _ConvAttributes(Window):
    group: int
    kernel_shape: NotRequired[list[int]]


def _spread(parameter: Node, x: Node, axis: int, block_size: int = 0) -> Node:
    """A scale or a zero point, whether per tensor, per axis or per block, in a shape that broadcasts against x."""
    if parameter.size == 1:
        return scalar(parameter)
    axis = ops.axis_in(axis, x.ndim)
    if block_size:
        return ops.gather(parameter, ops.iota(size=x.shape[axis]) // block_size, axis=axis)
    return ops.along_axis(parameter, axis, x.ndim)


def _saturated(steps: Node, zero: Node | None, dtype: DType) -> Node:
    """A real number of steps from the zero point, as the nearest value of `dtype`."""
    rounded = ops.rint(widened(steps))
    shifted = rounded if zero is None else rounded + ops.astype(zero, rounded.dtype)
    return ops.astype(ops.clip(shifted, *value_range(dtype)), dtype)


def _centred(x: Node, zero: Node | None) -> Node:
    return ops.astype(x, INT32) if zero is None else ops.astype(x, INT32) - ops.astype(zero, INT32)


@converter("QuantizeLinear")
def _quantize_linear(
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Node:
    dtype = dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8) if zero is None else zero.dtype
    working = dtype_of(precision) if precision else FLOAT32 if scale.dtype == INT32 else scale.dtype
    steps = ops.astype(x, working) / ops.astype(_spread(scale, x, axis, block_size), working)
    return _saturated(steps, None if zero is None else _spread(zero, x, axis, block_size), dtype)


@converter("DequantizeLinear")
def _dequantize_linear(
    x: Node, scale: Node, zero: Node | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Node:
    steps = _centred(x, None if zero is None else _spread(zero, x, axis, block_size))
    real = ops.astype(steps, FLOAT32) * ops.astype(_spread(scale, x, axis, block_size), FLOAT32)
    return ops.astype(real, dtype_of(output_dtype) if output_dtype else scale.dtype)


@converter("DynamicQuantizeLinear")
def _dynamic_quantize_linear(x: Node) -> list[Node]:
    low, high, dtype = ops.minimum(ops.min(x), 0), ops.maximum(ops.max(x), 0), np.dtype(np.uint8)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero = _saturated(-low / scale, None, dtype)
    return [_saturated(x / scale, zero, dtype), scale, zero]


def _per_row(parameter: Node) -> Node:
    """For the left side of a product, a vector has an element per row."""
    if parameter.size == 1:
        return scalar(parameter)
    return ops.expand_dims(parameter, 1) if parameter.ndim == 1 else parameter


@converter("MatMulInteger")
def _matmul_integer(a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None) -> Node:
    return ops.matmul_any_rank(_centred(a, None if a_zero is None else _per_row(a_zero)), _centred(b, b_zero))


@converter("QLinearMatMul")
def _qlinear_matmul(
    a: Node, a_scale: Node, a_zero: Node, b: Node, b_scale: Node, b_zero: Node, scale: Node, zero: Node
) -> Node:
    factor = widened(_per_row(a_scale)) * widened(b_scale) / widened(scale)
    return _saturated(ops.astype(_matmul_integer(a, b, a_zero, b_zero), FLOAT32) * factor, zero, zero.dtype)


def _integer_conv(
    x: Node, w: Node, x_zero: Node | None, w_zero: Node | None, bias: Node | None, **attrs: Unpack[_ConvAttributes]
) -> Node:
    return conv(_centred(x, x_zero), _centred(w, None if w_zero is None else _spread(w_zero, w, 0)), bias, **attrs)


@converter("ConvInteger")
def _conv_integer(
    x: Node, w: Node, x_zero: Node | None = None, w_zero: Node | None = None, **attrs: Unpack[_ConvAttributes]
) -> Node:
    return _integer_conv(x, w, x_zero, w_zero, None, **attrs)


@converter("QLinearConv")
def _qlinear_conv(
    x: Node,
    x_scale: Node,
    x_zero: Node,
    w: Node,
    w_scale: Node,
    w_zero: Node,
    scale: Node,
    zero: Node,
    bias: Node | None = None,
    **attrs: Unpack[_ConvAttributes],
) -> Node:
    totals = ops.astype(_integer_conv(x, w, x_zero, w_zero, bias, **attrs), FLOAT32)
    return _saturated(totals * (x_scale * _spread(w_scale, totals, 1) / scale), zero, zero.dtype)
