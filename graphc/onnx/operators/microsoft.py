"""The ops of com.microsoft that ONNX Runtime's quantizers write. The onnx package has no schemas for them."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import Array, Node
from graphc.ops.quantization import UINT8, spread

from ..registry import foreign_converter
from .activations import over_trailing_axes
from .pooling import average_pool

_converter = partial(foreign_converter, "com.microsoft")
_unpacked_weights = WeakKeyDictionary[Node, dict[tuple[int, ...], Node]]()
"""So that the specialisations of a model share them."""


def _real(q: Node, scale: Node, zero: Node | None, axis: int = 0) -> Node:
    return ops.dequantize(q, scale, ops.const(0, q.dtype) if zero is None else zero, axis=axis)


def _rounded(y: Node, scale: Node, zero: Node | None, like: Node) -> Node:
    return ops.quantize(y, scale, ops.const(0, like.dtype) if zero is None else zero)


def _plus(y: Node, bias: Node | None) -> Node:
    return y if bias is None else ops.bias_add(y, bias)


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
    return _rounded(op(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), scale, zero, a)


def _unary(
    function: Callable[..., Node],
    x: Node,
    x_scale: Node,
    x_zero: Node | None,
    scale: Node,
    zero: Node | None = None,
    **attrs: object,
) -> Node:
    return _rounded(function(_real(x, x_scale, x_zero), **attrs), scale, zero, x)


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


_converter("QLinearAdd")(partial(_binary, ops.add))
_converter("QLinearMul")(partial(_binary, ops.mul))
_converter("QLinearSigmoid")(partial(_unary, ops.sigmoid))
_converter("QLinearLeakyRelu")(partial(_unary, _leaky_relu))
_converter("QLinearSoftmax")(partial(_unary, _softmax))
_converter("QLinearGlobalAveragePool")(partial(_unary, _global_average_pool))
_converter("QLinearAveragePool")(partial(_unary, _average_pool))


@_converter("QLinearConcat")
def _concat(scale: Node, zero: Node, *triples: Node, axis: int) -> Node:
    pieces = (_real(*triple) for triple in zip(triples[::3], triples[1::3], triples[2::3], strict=True))
    return ops.quantize(ops.concat(*pieces, axis=axis), scale, zero)


@_converter("QGemm")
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
    y = _real(a, a_scale, a_zero) @ _real(b, b_scale, b_zero, axis=1)
    y = _plus(y, None if bias is None else ops.astype(bias, y.dtype) * (a_scale * b_scale))
    y = y if alpha == 1 else y * alpha
    return y if scale is None else _rounded(y, scale, zero, a)


def _by_columns(b: Node, scale: Node, zero: Node | None) -> Node:
    if scale.ndim > 1 and b.ndim > 2:  # a row of scales for each matrix
        return (ops.astype(b, scale.dtype) - (0 if zero is None else ops.astype(zero, scale.dtype))) * scale
    return _real(b, scale, zero, axis=-1)


@_converter("MatMulIntegerToFloat")
def _matmul_integer_to_float(
    a: Node,
    b: Node,
    a_scale: Node,
    b_scale: Node,
    a_zero: Node | None = None,
    b_zero: Node | None = None,
    bias: Node | None = None,
) -> Node:
    return _plus(ops.matmul_any_rank(_real(a, a_scale, a_zero, axis=-1), _by_columns(b, b_scale, b_zero)), bias)


@_converter("DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(
    a: Node, b: Node, b_scale: Node, b_zero: Node | None = None, bias: Node | None = None
) -> Node:
    q, scale, zero = ops.unpack(ops.dynamic_quantize(a))
    return _matmul_integer_to_float(q, b, scale, b_scale, zero, b_zero, bias)


@_converter("MatMulNBits")
def _matmul_n_bits(
    a: Node,
    b: Node,
    scales: Node,
    zeros: Node | None = None,
    groups: Node | None = None,
    bias: Node | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Node:
    """`accuracy_level` only allows a runtime to be less exact."""
    if groups is not None or weight_prepacked or bits not in (2, 4, 8) or not b.size:
        raise UnsupportedError("MatMulNBits is read with 2, 4 or 8 bits, without g_idx, and not prepacked or empty")
    blocks = -(-K // block_size)
    integers, scale = _fields(b, bits, N, K), ops.matrix_transpose(ops.reshape_to(scales, (N, blocks)))
    if zeros is None or zeros.dtype == UINT8:
        middle = np.full((blocks, N), 1 << bits - 1, UINT8)
        zero = ops.const(middle) if zeros is None else _fields(zeros, bits, N, blocks)
        weight = ops.dequantize(integers, scale, zero, axis=0, block=block_size)
    else:  # zero points that are floats
        zero = ops.matrix_transpose(ops.reshape_to(zeros, (N, blocks)))
        steps = ops.astype(integers, a.dtype) - spread(zero, integers, 0, block_size)
        weight = steps * spread(scale, integers, 0, block_size)
    return _plus(ops.matmul_any_rank(a, weight), bias)


def _fields(packed: Node, bits: int, columns: int, rows: int) -> Node:
    """The matrix whose columns are packed one after another, low bits first, each padded to whole bytes or blocks."""
    value: Array | None = ops.value_of(packed)
    if value is None or value.dtype != UINT8:
        raise UnsupportedError("the weights and the zero points of MatMulNBits must be uint8 constants")
    known = _unpacked_weights.setdefault(packed, {})
    if (bits, columns, rows) not in known:
        fields = np.stack([value >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1).reshape(columns, -1)
        if fields.shape[1] < rows:
            raise ValueError(f"{packed.type} does not hold {rows} values of {bits} bits for each of {columns} columns")
        known[bits, columns, rows] = ops.constant(value=np.ascontiguousarray(fields[:, :rows].T))
    return known[bits, columns, rows]
