"""Ops on 8-bit values, each as `dequantize`, the float op, and `quantize`. Passes find the integer products."""

from collections.abc import Callable
from functools import partial
from typing import Any

from graphc import ops
from graphc.ir import Node

from ..activations import over_trailing_axes
from ..pooling import average_pool
from ..recurrent import lstm
from .domain import microsoft, plus, real, standard


def _rounded(y: Node, scale: Node, zero: Node | None, like: Node) -> Node:
    return ops.quantize(y, scale, ops.const(0, like.dtype) if zero is None else zero)


def _binary(
    op: Callable[[Node, Node], Node],
    a: Node,
    a_scale: Node,
    a_zero: Node | None,
    b: Node,
    b_scale: Node,
    b_zero: Node | None,
    scale: Node,
    zero: Node | None = None,
) -> Node:
    return _rounded(op(real(a, a_scale, a_zero), real(b, b_scale, b_zero)), scale, zero, a)


def _unary(
    function: Callable[..., Node],
    x: Node,
    x_scale: Node,
    x_zero: Node | None,
    scale: Node,
    zero: Node | None = None,
    **attrs: object,
) -> Node:
    return _rounded(function(real(x, x_scale, x_zero), **attrs), scale, zero, x)


def _leaky_relu(x: Node, *, alpha: float = 0.01) -> Node:
    return ops.leaky_relu(x, alpha)


def _softmax(x: Node, *, opset: int, axis: int = -1) -> Node:
    """Before opset 13, all the axes from `axis` on count as one."""
    if opset >= 13:
        return ops.softmax(x, axis=axis)
    return over_trailing_axes(ops.softmax, x, axis=axis)


def _global_average_pool(x: Node, *, channels_last: int = 0) -> Node:
    return ops.mean(x, axes=range(1, x.ndim - 1) if channels_last else range(2, x.ndim), keepdims=True)


def _average_pool(x: Node, *, channels_last: int = 0, **attrs: Any) -> Node:
    attrs.setdefault("auto_pad", "NOTSET")
    attrs.setdefault("count_include_pad", 0)
    if channels_last:
        return ops.move_axis(average_pool(ops.move_axis(x, -1, 1), **attrs), 1, -1)
    return average_pool(x, **attrs)


microsoft("QuantizeLinear")(partial(standard, "QuantizeLinear"))
microsoft("DequantizeLinear")(partial(standard, "DequantizeLinear"))
microsoft("QLinearAdd")(partial(_binary, ops.add))
microsoft("QLinearMul")(partial(_binary, ops.mul))
microsoft("QLinearSigmoid")(partial(_unary, ops.sigmoid))
microsoft("QLinearLeakyRelu")(partial(_unary, _leaky_relu))
microsoft("QLinearSoftmax")(partial(_unary, _softmax))
microsoft("QLinearGlobalAveragePool")(partial(_unary, _global_average_pool))
microsoft("QLinearAveragePool")(partial(_unary, _average_pool))


@microsoft("QLinearConcat")
def _concat(scale: Node, zero: Node, *triples: Node, axis: int) -> Node:
    pieces = (real(*triple) for triple in zip(triples[::3], triples[1::3], triples[2::3], strict=True))
    return ops.quantize(ops.concat(*pieces, axis=axis), scale, zero)


@microsoft("QGemm")
def _gemm(
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    bias: Node | None = None,
    scale: Node | None = None,
    zero: Node | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    a, b = ops.matrix_transpose(a) if transA else a, ops.matrix_transpose(b) if transB else b
    y = real(a, a_scale, a_zero) @ real(b, b_scale, b_zero, axis=1)
    y = plus(y, None if bias is None else ops.astype(bias, y.dtype) * (a_scale * b_scale))
    y = y if alpha == 1 else y * alpha
    return y if scale is None else _rounded(y, scale, zero, a)


def _by_columns(b: Node, scale: Node, zero: Node | None) -> Node:
    if scale.ndim > 1 and b.ndim > 2:  # a row of scales for each matrix
        return (ops.astype(b, scale.dtype) - (0 if zero is None else ops.astype(zero, scale.dtype))) * scale
    return real(b, scale, zero, axis=-1)


@microsoft("MatMulIntegerToFloat")
def _matmul_integer_to_float(
    a: Node,
    b: Node,
    a_scale: Node,
    b_scale: Node,
    a_zero: Node | None = None,
    b_zero: Node | None = None,
    bias: Node | None = None,
) -> Node:
    return plus(ops.matmul_any_rank(real(a, a_scale, a_zero, axis=-1), _by_columns(b, b_scale, b_zero)), bias)


@microsoft("DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(
    a: Node, b: Node, b_scale: Node, b_zero: Node | None = None, bias: Node | None = None
) -> Node:
    q, scale, zero = ops.unpack(ops.dynamic_quantize(a))
    return _matmul_integer_to_float(q, b, scale, b_scale, zero, b_zero, bias)


@microsoft("QLinearWhere")
def _where(condition: Node, *inputs: Any) -> Node:
    return _binary(partial(ops.where, condition), *inputs)


@microsoft("QLinearConv")
def _conv(
    x: Node,
    x_scale: Node,
    x_zero: Node,
    w: Node,
    w_scale: Node,
    w_zero: Node,
    scale: Node,
    zero: Node,
    bias: Node | None = None,
    *,
    channels_last: int = 0,
    **attrs: Any,
) -> Node:
    image = real(ops.move_axis(x, -1, 1) if channels_last else x, x_scale, x_zero)
    bias = None if bias is None else ops.astype(bias, scale.dtype) * (x_scale * w_scale)
    y = ops.quantize(standard("Conv", image, real(w, w_scale, w_zero), bias, **attrs), scale, zero)
    return ops.move_axis(y, 1, -1) if channels_last else y


@microsoft("NhwcMaxPool")
def _max_pool(x: Node, **attrs: Any) -> Node:
    return ops.move_axis(standard("MaxPool", ops.move_axis(x, -1, 1), **attrs)[0], 1, -1)


def _in_8_bits(x: Node) -> Node:
    return ops.dequantize(*ops.unpack(ops.dynamic_quantize(x)))


@microsoft("DynamicQuantizeLSTM")
def _dynamic_quantize_lstm(x: Node, w: Node, r: Node, *inputs: Any, **attrs: Any) -> list[Node]:
    """The weights are stored transposed. Their scales and zero points come after the other inputs of an LSTM."""
    *others, w_scale, w_zero, r_scale, r_zero = inputs

    def weight(q: Node, *parameters: Node) -> Node:
        scale, zero = (ops.reshape_to(each, (q.shape[0], -1, 1)) for each in parameters)
        return (ops.astype(ops.matrix_transpose(q), scale.dtype) - ops.astype(zero, scale.dtype)) * scale

    weights = weight(w, w_scale, w_zero), weight(r, r_scale, r_zero)
    attrs.setdefault("direction", "forward")
    attrs.setdefault("input_forget", 0)
    return lstm(_in_8_bits(x), *weights, *others, rounding=_in_8_bits, **attrs)
