"""Writes the ops that work along axes: reductions, softmax, running sums, sorts and Fourier transforms."""

import numpy as np

from graphc import ops
from graphc.ir import Node

from .writer import Writer, takes, writes

_REDUCTIONS = {ops.sum: "Sum", ops.prod: "Prod", ops.max: "Max", ops.min: "Min", ops.mean: "Mean"}
_OVER_AN_AXIS = {ops.softmax: "Softmax", ops.log_softmax: "LogSoftmax", ops.argmax: "ArgMax", ops.argmin: "ArgMin"}


def _is_quantized_pool(node: Node) -> bool:
    """Runtimes have an 8-bit GlobalAveragePool, and no such ReduceMean."""
    is_global = node.op is ops.mean and node.attrs.keepdims and node.attrs.axes == tuple(range(2, node.ndim))
    return is_global and node.ndim > 2 and node.operands[0].op is ops.dequantize


@writes(*_REDUCTIONS)
def _reduction(writer: Writer, node: Node) -> None:
    if _is_quantized_pool(node):
        writer.emit("GlobalAveragePool", *node.operands, to=node)
        return
    options = {"keepdims": int(node.attrs.keepdims), "noop_with_empty_axes": int(not node.attrs.axes)}
    writer.emit(f"Reduce{_REDUCTIONS[node.op]}", *node.operands, node.attrs.axes, to=node, **options)


@writes(*_OVER_AN_AXIS, when=lambda node, opset: takes(_OVER_AN_AXIS[node.op], opset, node.operands[0].dtype))
def _over_an_axis(writer: Writer, node: Node) -> None:
    attrs = {name: int(value) for name, value in node.attrs.items()}
    writer.emit(_OVER_AN_AXIS[node.op], *node.operands, to=node, **attrs)


@writes(ops.cumsum)
def _cumsum(writer: Writer, node: Node) -> None:
    writer.emit("CumSum", *node.operands, np.array(node.attrs.axis, np.int64), to=node)


@writes(ops.fft, ops.stockham)
def _fft(writer: Writer, node: Node) -> None:
    """ONNX's inverse divides by the length."""
    axis, inverse = node.attrs.axis, node.attrs.inverse
    factor = node.attrs.scale * (node.shape[axis] if inverse else 1)
    plain = writer.name(node) if factor == 1 else writer.temporary()
    writer.emit("DFT", *node.operands, None, np.array(axis, np.int64), inverse=int(inverse), to=plain)
    if factor != 1:
        writer.emit("Mul", plain, np.array(factor, node.dtype), to=node)


@writes(ops.argsort)
def _argsort(writer: Writer, node: Node) -> None:
    axis, outputs = node.attrs.axis, [writer.temporary(), writer.name(node)]
    writer.emit("TopK", *node.operands, [node.shape[axis]], axis=axis, largest=0, to=outputs)
