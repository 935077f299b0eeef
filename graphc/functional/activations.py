"""Activation functions, and dropout."""

from graphc import ops, random
from graphc.ir import FLOAT64, Node
from graphc.tracing.tensor import Tensor, on_tensors

from .elementwise import unary
from .operands import TensorLike, check_choice, check_probability, fixed, floats, in_dtype, promoted, real


def _relu6(x: Node) -> Node:
    return ops.where(x >= 6, 6, ops.relu(x))


relu, relu6 = unary("relu", ops.relu, promoted), unary("relu6", _relu6, promoted)
sigmoid, softplus = unary("sigmoid", ops.sigmoid), unary("softplus", ops.softplus)
logsigmoid = unary("logsigmoid", lambda x: -ops.softplus(-x))
silu = unary("silu", lambda x: x * ops.sigmoid(x))
hsigmoid = unary("hsigmoid", lambda x: _relu6(x + 3) / 6)
hswish = unary("hswish", lambda x: x * (_relu6(x + 3) / 6))


@on_tensors
def prelu(inp: TensorLike, weight: TensorLike) -> Node:
    """`weight` is one slope, or one for each channel."""
    x, slope = floats(inp, weight)
    return ops.leaky_relu(x, ops.along_axis(slope, 1, x.ndim) if slope.ndim == 1 < x.ndim else slope, scale_zero=True)


def leaky_relu(inp: TensorLike, negative_slope: float = 0.01) -> Tensor:
    return prelu(inp, negative_slope)


@on_tensors
def elu(inp: TensorLike, alpha: float = 1.0) -> Node:
    return ops.elu(real(inp), alpha=fixed("alpha", alpha))


@on_tensors
def gelu(inp: TensorLike, approximate: str = "none") -> Node:
    check_choice("approximate", approximate, ("none", "tanh"))
    return ops.gelu(real(inp), approximate=approximate == "tanh")


def _class_axis(x: Node, axis: int | None) -> int:
    """MegEngine's default: the channels of (N, C) and (N, C, H, W), and the first axis of the unbatched forms."""
    return (0 if x.ndim in (1, 3) else 1) if axis is None else axis


@on_tensors
def softmax(inp: TensorLike, axis: int | None = None) -> Node:
    return ops.softmax(real(inp), axis=_class_axis(real(inp), axis))


@on_tensors
def log_softmax(inp: TensorLike, axis: int | None = None) -> Node:
    return ops.log_softmax(real(inp), axis=_class_axis(real(inp), axis))


logsoftmax = log_softmax


@on_tensors
def _dropped(x: Node, noise: Node, drop_prob: float) -> Node:
    chance = in_dtype(drop_prob, FLOAT64)
    scale = ops.where(chance < 1, 1 / (1 - chance), 0)
    return ops.where(noise >= ops.astype(chance, noise.dtype), x * ops.astype(scale, x.dtype), 0)


def dropout(inp: TensorLike, drop_prob: float, training: bool = True) -> Tensor:
    """Zeroes each element with that probability, and scales the rest up. It draws from `graphc.random`."""
    check_probability("drop_prob", drop_prob)
    x: Tensor = on_tensors(real)(inp)
    # Even a probability of 0 draws, so that the stream does not depend on whether a trace knows it.
    return _dropped(x, random.uniform(size=x.shape), drop_prob) if training else x
