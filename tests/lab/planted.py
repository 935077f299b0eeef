"""Faults for `check` to find, and a graph large enough to hide each of them."""

import numpy as np

from graphc import Graph, ops
from graphc.ir import FLOAT32, Format, Node, TensorType
from graphc.rewrite import EXACT, ROUNDING, find_backend, register_backend, rule, scalar_of


@rule(ops.sub, numerics=ROUNDING)
def wrong_sign(node):
    """a - (b - c) is not (a - b) - c."""
    match node.operands:
        case (a, Node(ops.sub, (b, c))):
            return (a - b) - c


@rule(ops.rsqrt, numerics=ROUNDING)
def dropped_epsilon(node):
    match node.operands:
        case (Node(ops.add, (x, epsilon)),) if 0 < (scalar_of(epsilon) or 1) < 1e-4:
            return ops.rsqrt(x)


@rule(ops.cumsum, numerics=EXACT)
def wrong_nhwc_axis(node):
    """Axes are logical, so the channels of an nhwc image are still axis 1."""
    if node.operands[0].format is Format.NHWC and node.attrs.axis == 1:
        return ops.cumsum(*node.operands, axis=3)


@rule(ops.invert, numerics=EXACT)
def wrong_on_nan(node):
    match node.operands:
        case (Node(ops.less, (a, b)),):
            return b <= a


def compile_sin_as_tanh(graph):
    def swapped(graph):
        built = {node: node for node in graph.inputs}
        for node in graph.nodes:
            operands = [built[operand] for operand in node.operands]
            body = {"body": swapped(node.attrs.body)} if node.op is ops.fused else None
            built[node] = ops.tanh(*operands) if node.op is ops.sin else node.with_operands(operands, body)
        return graph.with_outputs(built[node] for node in graph.outputs)

    return find_backend("llvm")(swapped(graph))


register_backend("wrong_kernel", compile_sin_as_tanh)


def network(blocks=24):
    """Residual blocks, and half way down them one place for each fault."""
    rng = np.random.default_rng(0)
    x = image = ops.input(type=TensorType(FLOAT32, (2, 6, 5, 7)), name="image")
    for block in range(blocks):
        weight = ops.const(rng.standard_normal((6, 6, 3, 3)) / 8, FLOAT32)
        y = ops.conv(x, weight, padding=((1, 1), (1, 1))) + ops.const(rng.standard_normal((1, 6, 1, 1)), FLOAT32)
        if block == blocks // 2:
            y = y * ops.rsqrt(ops.mean(y * y, axes=[1], keepdims=True) + 1e-6)
            y = y - (ops.abs(x) - ops.sin(y))
            y = ops.where(~(y < x), ops.cumsum(y, axis=1), x)
        x = x * 0.9 + ops.tanh(y) * 0.3
    return Graph([image], [x])
