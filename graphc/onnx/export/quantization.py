"""Writes quantization as ONNX's own ops, which runtimes know how to fuse."""

import numpy as np

from graphc import ops
from graphc.ir import FLOAT32, INT32, Node
from graphc.ops.quantization import BYTES, UINT8

from .. import nibbles
from .writer import Operand, Writer, writes

BLOCKS_OPSET = 21


def _is_standard(node: Node, opset: int) -> bool:
    _, scale, zero = node.operands
    is_alike = scale.shape == zero.shape or ops.value_of(zero) is not None
    dtypes = (*BYTES, np.dtype(np.int32)) if node.op is ops.dequantize else BYTES
    return is_alike and scale.dtype == FLOAT32 and zero.dtype in dtypes


def _is_in_nibbles(node: Node) -> bool:
    """Only blocks are stored in 4 bits: runtimes fuse products with whole channels only if those have 8."""
    x, scale, zero = node.operands
    if node.op is not ops.dequantize or not node.attrs.block or zero.shape != scale.shape:
        return False
    return all((array := ops.value_of(part)) is not None and nibbles.fits(array) for part in (x, zero))


@writes(ops.quantize, ops.dequantize, when=_is_standard)
def _linear(writer: Writer, node: Node) -> None:
    x, scale, zero = node.operands
    known = ops.value_of(zero)
    if _is_in_nibbles(node):
        stored = writer.own(x, narrow=True), writer.own(scale), writer.own(zero, narrow=True) if np.any(known) else None
        writer.emit("DequantizeLinear", *stored, axis=node.attrs.axis, block_size=node.attrs.block, to=node)
        return
    point = zero if known is None or zero.shape == scale.shape else np.broadcast_to(known, scale.shape)
    attrs = {"axis": node.attrs.axis} | ({"block_size": node.attrs.block} if node.attrs.block else {})
    op_type = "QuantizeLinear" if node.op is ops.quantize else "DequantizeLinear"
    writer.emit(op_type, *map(writer.own, (x, scale, point)), to=node, **attrs)


@writes(ops.dynamic_quantize, when=lambda node, opset: node.operands[0].dtype == FLOAT32)
def _dynamic(writer: Writer, node: Node) -> None:
    writer.emit("DynamicQuantizeLinear", *node.operands, to=writer.result_names(node))


def is_dynamic_product(product: Node) -> bool:
    """Whether it multiplies what `dynamic_quantize` gave by an 8-bit matrix with a scale for each column, or one."""
    a, b = product.operands
    if not all(x.op is ops.dequantize and _is_standard(x, BLOCKS_OPSET) and not x.attrs.block for x in (a, b)):
        return False
    (integers, scale, zero), sources = b.operands, {x.operands[0] if x.op is ops.item else x for x in a.operands}
    by_columns = scale.ndim <= 1 and (scale.size == 1 or b.attrs.axis in (1, -1)) and zero.shape == scale.shape
    is_matrix = integers.ndim == 2 and integers.dtype in BYTES
    return is_matrix and by_columns and all(source.op is ops.dynamic_quantize for source in sources)


def write_dynamic_product(writer: Writer, product: Node) -> None:
    (a, a_scale, a_zero), (b, b_scale, b_zero) = (x.operands for x in product.operands)
    totals = writer.cast(writer.emit("MatMulInteger", a, b, a_zero, b_zero), FLOAT32)
    writer.emit("Mul", totals, writer.emit("Mul", a_scale, b_scale), to=product)


def is_fused_as_matmul(product: Node) -> bool:
    """Runtimes find these forms around a MatMul, and not around a Gemm."""
    a, b = product.operands
    return b.op is ops.dequantize and (a.op is not ops.dequantize or is_dynamic_product(product))


@writes(ops.matmul_integer)
def _matmul_integer(writer: Writer, node: Node) -> None:
    shifted, zero = as_unsigned(writer, node.operands[1])
    writer.emit("MatMulInteger", node.operands[0], shifted, None, zero, to=node)


def as_unsigned(writer: Writer, weight: Node) -> tuple[Operand, Operand]:
    """With its zero point. On some CPUs, ONNX Runtime's products of unsigned and signed bytes saturate."""
    if (known := ops.value_of(weight)) is not None:
        return np.asarray(known.view(UINT8) ^ 128), np.array(128, UINT8)
    moved = writer.emit("Add", writer.cast(weight, INT32), np.array(128, INT32))
    return writer.cast(moved, UINT8), np.array(128, UINT8)
