"""Writes products, convolutions, pools and norms, each with the bias and the scale that ONNX lets it carry."""

import numpy as np

from graphc import ops
from graphc.ir import Node, is_float
from graphc.ir.sizes import is_open
from graphc.rewrite import scalar_of

from ..operators.windows import unpaired
from .lowering import pads_within_window, unreached
from .quantization import as_unsigned, is_dynamic_product, is_fused_as_matmul, write_dynamic_product
from .writer import Operand, Writer, fits_attribute, writes


def write_layer(writer: Writer, node: Node) -> bool:
    """Writes a sum or a product as part of the layer before it, if there is one that can take it."""
    if node.op is ops.mul:
        return _write_scaled(writer, node, node, None)
    if node.op is ops.add:
        for layer, bias in (node.operands, node.operands[::-1]):
            if writer.graph.uses[layer] == 1 and layer.shape == node.shape and _write_biased(writer, node, layer, bias):
                return True
    return False


def _write_biased(writer: Writer, result: Node, layer: Node, bias: Node) -> bool:
    if layer.op in (ops.conv, ops.conv_transpose) and (vector := _per_channel(bias, layer)) is not None:
        _convolution(writer, layer, vector, result)
    elif _is_gemm(layer):
        _gemm(writer, layer, 1.0, bias, result)
    elif _is_layer_norm(layer) and _spans_norm(bias, layer):
        _layer_norm(writer, layer, None, bias, result)
    else:
        return layer.op is ops.mul and _write_scaled(writer, result, layer, bias)
    return True


def _write_scaled(writer: Writer, result: Node, scaled: Node, bias: Node | None) -> bool:
    for layer, scale in (scaled.operands, scaled.operands[::-1]):
        if writer.graph.uses[layer] != 1 or layer.shape != result.shape:
            continue
        if _is_gemm(layer) and (alpha := scalar_of(scale)) and fits_attribute(alpha, layer):
            _gemm(writer, layer, alpha, bias, result)
            return True
        if _is_layer_norm(layer) and _spans_norm(scale, layer) and (bias is None or _spans_norm(bias, layer)):
            _layer_norm(writer, layer, scale, bias, result)
            return True
    return False


def _per_channel(bias: Node, layer: Node) -> Operand:
    """The bias as a vector, if it has one element per channel and that takes no further node."""
    shape = (1,) * (layer.ndim - bias.ndim) + bias.shape
    if bias.size != layer.shape[1] or shape[1] != bias.size:
        return None
    if (value := ops.value_of(bias)) is not None:
        return value.ravel()
    return bias.operands[0] if bias.op is ops.reshape and bias.operands[0].ndim == 1 else None


def _is_gemm(node: Node) -> bool:
    return node.op is ops.matmul and node.ndim == 2 and is_float(node.dtype) and not is_fused_as_matmul(node)


def _is_swapped(matrix: Node) -> bool:
    return matrix.op is ops.transpose and matrix.attrs.axes == (1, 0)


def _gemm(writer: Writer, product: Node, alpha: float, bias: Node | None, result: Node) -> None:
    flags = {name: int(_is_swapped(matrix)) for name, matrix in zip(("transA", "transB"), product.operands)}
    matrices = (matrix.operands[0] if _is_swapped(matrix) else matrix for matrix in product.operands)
    # ONNX Runtime's quantizer fails on a bias of one row.
    row = None if bias is None or bias.shape[:-1] != (1,) else ops.value_of(bias)
    writer.emit("Gemm", *matrices, bias if row is None else row[0], alpha=alpha, to=result, **flags)


@writes(ops.matmul)
def _matmul(writer: Writer, node: Node) -> None:
    if is_dynamic_product(node):
        write_dynamic_product(writer, node)
    elif _is_gemm(node) and any(map(_is_swapped, node.operands)):
        _gemm(writer, node, 1.0, None, node)
    else:
        writer.emit("MatMul", *node.operands, to=node)


def _window(node: Node) -> dict[str, object]:
    """ONNX Runtime hands an average pool's attributes to a quantized one, which has no dilations."""
    dilations = {"dilations": node.attrs.dilations} if any(n != 1 for n in node.attrs.dilations) else {}
    return {"strides": node.attrs.strides, "pads": unpaired(node.attrs.padding), **dilations}


@writes(ops.conv_integer)
def _integer_convolution(writer: Writer, node: Node) -> None:
    x, weight = node.operands
    shifted, zero = as_unsigned(writer, weight)
    writer.emit("ConvInteger", x, shifted, None, zero, group=node.attrs.groups, to=node, **_window(node))


@writes(ops.conv, ops.conv_transpose)
def _convolution(writer: Writer, node: Node, bias: Operand = None, result: Node | None = None) -> None:
    (x, weight), attrs = node.operands, _window(node)
    if node.op is ops.conv_transpose:
        attrs["output_padding"] = unreached(x, weight, **node.attrs)
    if not is_open(*weight.shape[2:]):
        attrs["kernel_shape"] = weight.shape[2:]
    op_type, to = "Conv" if node.op is ops.conv else "ConvTranspose", node if result is None else result
    writer.emit(op_type, x, weight, bias, group=node.attrs.groups, to=to, **attrs)


@writes(ops.max_pool)
def _max_pool(writer: Writer, node: Node) -> None:
    writer.emit("MaxPool", *node.operands, kernel_shape=node.attrs.window, to=node, **_window(node))


def _is_average_pool(node: Node, opset: int) -> bool:
    """Runtimes disagree on the divisor of a dilated window that overhangs its padding."""
    disputed = node.attrs.ceil_mode and node.attrs.count_padding and max(node.attrs.dilations) > 1
    return pads_within_window(node.attrs.window, node.attrs.padding) and not disputed


@writes(ops.avg_pool, when=_is_average_pool)
def _average_pool(writer: Writer, node: Node) -> None:
    options = {"count_include_pad": int(node.attrs.count_padding), "ceil_mode": int(node.attrs.ceil_mode)}
    writer.emit("AveragePool", *node.operands, kernel_shape=node.attrs.window, to=node, **_window(node), **options)


def _is_batch_normalization(node: Node, opset: int) -> bool:
    one_dtype = len({operand.dtype for operand in node.operands}) == 1
    return node.attrs.axis == 1 and one_dtype and fits_attribute(node.attrs.eps, node)


@writes(ops.batch_norm, when=_is_batch_normalization)
def _batch_norm(writer: Writer, node: Node) -> None:
    x, mean, var, weight, bias = node.operands
    writer.emit("BatchNormalization", x, weight, bias, mean, var, epsilon=float(node.attrs.eps), to=node)


def _is_layer_norm(node: Node, opset: int = 0) -> bool:
    """ONNX normalizes trailing axes."""
    if node.op is not ops.layer_norm or not node.attrs.axes:
        return False
    return node.attrs.axes[0] + len(node.attrs.axes) == node.ndim and fits_attribute(node.attrs.eps, node)


def _spans_norm(parameter: Node, norm: Node) -> bool:
    return parameter.shape == norm.shape[norm.attrs.axes[0] :]


@writes(ops.layer_norm, when=_is_layer_norm)
def _layer_norm(
    writer: Writer, node: Node, scale: Node | None = None, bias: Node | None = None, result: Node | None = None
) -> None:
    axis, to = node.attrs.axes[0], node if result is None else result
    factor: Operand = scale
    if scale is None:
        shape = node.shape[axis:]
        factor = (
            writer.emit("Expand", np.ones((), node.dtype), shape) if is_open(*shape) else np.ones(shape, node.dtype)
        )
    writer.emit("LayerNormalization", *node.operands, factor, bias, axis=axis, epsilon=float(node.attrs.eps), to=to)
