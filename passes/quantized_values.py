"""Recognizes a value as bytes with a zero point and a scale, whether `dequantize` says so or it is spelled out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graphc import ops
from graphc.ir import INT32, Array, DType, Node, evaluate, is_float, is_half, value_range
from graphc.ir.graph import symbols_in
from graphc.ops.quantization import BYTES, INT8, UINT8, spread

_MAX_DEPTH = 8


class Quantized(NamedTuple):
    """`(values - zero) * scale`. Both broadcast against the values, and the zero point is an int32."""

    values: Node
    scale: Node | None = None
    zero: Node | None = None

    def varies_along(self, axes: Iterable[int]) -> bool:
        from_end = [axis % self.values.ndim - self.values.ndim for axis in axes]
        parameters = (x for x in (self.scale, self.zero) if x is not None)
        return any(-axis <= x.ndim and x.shape[axis] != 1 for x in parameters for axis in from_end)

    def unsigned(self) -> Quantized:
        return self._as(UINT8, 128)

    def signed(self) -> Quantized:
        """With no zero point, if the values are known and can take it in."""
        values, zero = (None if x is None else known_value(x) for x in (self.values, self.zero))
        if values is not None and zero is not None and _fits(centred := values - zero.astype(np.int16), INT8):
            return Quantized(ops.const(centred, INT8), self.scale)
        return self._as(INT8, -128)

    def _as(self, dtype: DType, shift: int) -> Quantized:
        if self.values.dtype == dtype:
            return self
        flipped = ops.bitcast(ops.bitcast(self.values, dtype=UINT8) ^ 128, dtype=dtype)
        return _tidied(flipped, self.scale, ops.const(shift, INT32) if self.zero is None else self.zero + shift)


def _fits(values: Array, dtype: DType) -> bool:
    least, greatest = value_range(dtype)
    return bool(values.min(initial=0) >= least and values.max(initial=0) <= greatest)


def known_value(node: Node) -> Array | None:
    """Its value, if a few ops make it from constants."""
    pending = {node}
    for _ in range(_MAX_DEPTH):
        if any(x.op is ops.input or x.op.effect or x.op.index_operands or symbols_in(x.attrs) for x in pending):
            return None
        if not (pending := {operand for x in pending for operand in x.operands}):
            return evaluate([node])[0]
    return None


def _tidied(values: Node, scale: Node | None, zero: Node | None) -> Quantized:
    known = None if zero is None else known_value(zero)
    return Quantized(values, scale, None if known is not None and not known.any() else zero)


def quantized(node: Node, depth: int = _MAX_DEPTH) -> Quantized | None:
    if node.op is ops.dequantize:
        q, scale, zero = node.operands
        if q.dtype not in BYTES or (node.attrs.block and max(scale.size, zero.size) > 1):
            return None
        return _tidied(q, spread(scale, q, node.attrs.axis), spread(ops.astype(zero, INT32), q, node.attrs.axis))
    if not depth or node.op not in (ops.cast, ops.sub, ops.mul, ops.reshape, ops.transpose):
        return None
    if node.op is ops.mul:
        a, b = node.operands
        return _scaled(a, b, depth) or _scaled(b, a, depth)
    source = node.operands[0]
    if node.op is ops.cast and not (node.dtype == INT32 or (is_float(node.dtype) and not is_half(node.dtype))):
        return None
    if node.op is ops.cast and source.dtype in BYTES:
        return Quantized(source)
    if (inner := quantized(source, depth - 1)) is None or (node.op is ops.cast and source.dtype != INT32):
        return None
    if node.op is ops.transpose:
        parts = (None if x is None else ops.expand_dims(x, range(node.ndim - x.ndim)) for x in inner)
        return Quantized._make(None if x is None else node.copy_onto([x]) for x in parts)
    if node.op is ops.reshape:
        if inner.varies_along(range(source.ndim)):
            return None
        numbers = (None if x is None else ops.reshape_to(x, ()) for x in inner[1:])
        return Quantized(node.copy_onto([inner.values]), *numbers)
    if node.op is ops.cast:
        return inner
    if inner.scale is not None or inner.zero is not None or node.shape != source.shape:
        return None
    point = _zero_point(node.operands[1], inner.values.dtype)
    return None if point is None else _tidied(inner.values, None, point)


def _scaled(x: Node, scale: Node, depth: int) -> Quantized | None:
    is_factor = is_float(x.dtype) and scale.size != x.size and ops.mul.infer(x.type, scale.type) == x.type
    inner = quantized(x, depth - 1) if is_factor else None
    return inner._replace(scale=scale) if inner and inner.scale is None else None


def _zero_point(node: Node, dtype: DType) -> Node | None:
    """As an int32, if it is sure to be a value of the dtype."""
    source = ops.beneath_views(node)
    if source.op is ops.cast and source.operands[0].dtype == dtype:
        return ops.astype(node, INT32)
    known = known_value(node)
    return ops.const(known, INT32) if known is not None and _fits(known, dtype) and not (known % 1).any() else None
