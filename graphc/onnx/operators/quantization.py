"""Linear quantization, and the products of quantized tensors."""

from typing import NotRequired, Unpack

from graphc import ops
from graphc.ir import FLOAT32, INT32, DType, Node
from graphc.ops.quantization import UINT8, saturated, spread
from graphc.ops.statistics import widened

from ..registry import converter
from ..tensors import dtype_of
from ..values import scalar
from .convolution import conv
from .windows import Window


class _ConvAttributes(Window):
    group: int
    kernel_shape: NotRequired[list[int]]


def _centred(x: Node, zero: Node | None) -> Node:
    return ops.astype(x, INT32) if zero is None else ops.astype(x, INT32) - ops.astype(zero, INT32)


def _or_zero(zero: Node | None, dtype: DType) -> Node:
    return ops.const(0, dtype) if zero is None else zero


@converter("QuantizeLinear", whole=False)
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
    zero = _or_zero(zero, dtype_of(output_dtype) if output_dtype else UINT8)
    working = dtype_of(precision) if precision else FLOAT32 if scale.dtype == INT32 else scale.dtype
    return ops.quantize(ops.astype(x, working), ops.astype(scale, working), zero, axis=axis, block=block_size)


@converter("DequantizeLinear", whole=False)
def _dequantize_linear(
    x: Node, scale: Node, zero: Node | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Node:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    scale = scale if scale.dtype == dtype else widened(scale)
    return ops.astype(ops.dequantize(x, scale, _or_zero(zero, x.dtype), axis=axis, block=block_size), dtype)


@converter("DynamicQuantizeLinear", whole=False)
def _dynamic_quantize_linear(x: Node) -> list[Node]:
    return ops.unpack(ops.dynamic_quantize(x))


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
    return saturated(ops.astype(_matmul_integer(a, b, a_zero, b_zero), FLOAT32) * factor, zero)


def _integer_conv(
    x: Node, w: Node, x_zero: Node | None, w_zero: Node | None, bias: Node | None, **attrs: Unpack[_ConvAttributes]
) -> Node:
    return conv(_centred(x, x_zero), _centred(w, None if w_zero is None else spread(w_zero, w, 0)), bias, **attrs)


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
    return saturated(totals * (x_scale * spread(w_scale, totals, 1) / scale), zero)
