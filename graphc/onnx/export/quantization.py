"""Writes quantization as ONNX's own ops, which runtimes know how to fuse."""

import numpy as np

from graphc import ops
from graphc.ir import FLOAT32, Node
from graphc.ops.quantization import BYTES

from .writer import Writer, writes

BLOCKS_OPSET = 21


def _is_standard(node: Node, opset: int) -> bool:
    _, scale, zero = node.operands
    is_alike = scale.shape == zero.shape or ops.value_of(zero) is not None
    dtypes = (*BYTES, np.dtype(np.int32)) if node.op is ops.dequantize else BYTES
    return is_alike and scale.dtype == FLOAT32 and zero.dtype in dtypes


@writes(ops.quantize, ops.dequantize, when=_is_standard)
def _linear(writer: Writer, node: Node) -> None:
    x, scale, zero = node.operands
    known = ops.value_of(zero)
    point = zero if known is None or zero.shape == scale.shape else np.broadcast_to(known, scale.shape)
    attrs = {"axis": node.attrs.axis} | ({"block_size": node.attrs.block} if node.attrs.block else {})
    writer.emit("QuantizeLinear" if node.op is ops.quantize else "DequantizeLinear", x, scale, point, to=node, **attrs)


@writes(ops.dynamic_quantize, when=lambda node, opset: node.operands[0].dtype == FLOAT32)
def _dynamic(writer: Writer, node: Node) -> None:
    writer.emit("DynamicQuantizeLinear", *node.operands, to=writer.result_names(node))


@writes(ops.matmul_integer)
def _matmul_integer(writer: Writer, node: Node) -> None:
    writer.emit("MatMulInteger", *node.operands, to=node)
