"""Folds an inference batch norm into the weights of the layer before it."""

from graphc import ops
from graphc.ir import Node, working_dtype
from graphc.rewrite import ROUNDING, Outcome, Refusal, is_weight, rule, rule_pass, uses

_LAYERS = ops.conv, ops.conv_transpose, ops.matmul


@rule(ops.batch_norm, numerics=ROUNDING)
def scale_weights(node: Node) -> Outcome:
    """batch_norm(layer(x, w) + b) is layer(x, w * scale) + shift."""
    source, *statistics = node.operands
    layer, bias = _without_bias(source, node.attrs.axis)
    if layer.op not in _LAYERS:
        return Refusal("it follows no convolution or matmul")
    x, weight = layer.operands
    if node.attrs.axis != (layer.ndim - 1 if layer.op is ops.matmul else 1):
        return Refusal(f"it does not normalize the output channels of {layer.op.name}")
    if not all(map(is_weight, (weight, *statistics))):
        return Refusal("the weights or the statistics change from call to call")
    if uses(layer) > 1 or uses(source) > 1:
        return Refusal(f"the result of {layer.op.name} is also used as it is")

    wide = working_dtype(node.dtype)
    mean, var, gain, shift = (ops.astype(vector, wide) for vector in statistics)
    scale = gain * ops.rsqrt(var + node.attrs.eps)
    offset = -mean if bias is None else ops.astype(ops.reshape_to(bias, (bias.size,)), wide) - mean
    scaled = ops.astype(_scaled(layer, ops.astype(weight, wide), scale), node.dtype)
    addend = ops.along_axis(ops.astype(offset * scale + shift, node.dtype), node.attrs.axis, node.ndim)
    return ops.bias_add(layer.with_operands([x, scaled]), addend)


def _without_bias(node: Node, axis: int) -> tuple[Node, Node | None]:
    if node.op in (ops.add, ops.bias_add):
        for layer, bias in (node.operands, node.operands[::-1]):
            shape = (1,) * (node.ndim - bias.ndim) + bias.shape
            if layer.op in _LAYERS and layer.shape == node.shape and bias.size == shape[axis]:
                return layer, bias
    return node, None


def _scaled(layer: Node, weight: Node, scale: Node) -> Node:
    if layer.op is not ops.conv_transpose:
        return weight * ops.along_axis(scale, 0 if layer.op is ops.conv else weight.ndim - 1, weight.ndim)
    # Here the output channels are split between the groups on axis 0 and the whole of axis 1.
    groups, (inputs, outputs, *window) = layer.attrs.groups, weight.shape
    grouped = ops.reshape_to(weight, (groups, inputs // groups, outputs, *window))
    return ops.reshape_to(grouped * ops.reshape_to(scale, (groups, 1, outputs, *[1] * len(window))), weight.shape)


fold_batch_norm = rule_pass(
    "fold_batch_norm", "Folds batch norm into the convolution or matmul before it.", [scale_weights]
)
