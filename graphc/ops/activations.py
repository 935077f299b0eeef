"""Activation functions, as composites."""

import math

from graphc.ir import Node, Precision

from . import reductions
from .arithmetic import abs, maximum, minimum
from .casts import astype
from .composite import composite
from .logic import equal, where
from .sources import canonical_axis
from .statistics import widened
from .transcendental import erf, exp, expm1, log1p


@composite(vjp=lambda dy, y: [where(y > 0, dy, 0)])
def relu(x: Node) -> Node:
    """`maximum(x, 0)`."""
    return maximum(x, 0)


@composite(vjp=lambda dy, y: [dy * (y * (1 - y))])
def sigmoid(x: Node) -> Node:
    """`1 / (1 + exp(-x))`."""
    return astype(1 / (1 + exp(-widened(x))), x.dtype)


@composite(vjp=lambda dy, y: [dy * sigmoid(y.operands[0])])
def softplus(x: Node) -> Node:
    """`log(1 + exp(x))`, without its overflow."""
    return astype(maximum(widened(x), 0) + log1p(exp(-abs(widened(x)))), x.dtype)


@composite(vjp=lambda dy, y: [where(y.operands[0] > 0, dy, dy * (y + y.attrs.alpha))])
def elu(x: Node, *, alpha: float = 1.0) -> Node:
    """`x` where it is positive, and else `alpha * expm1(x)`."""
    return astype(where(x > 0, widened(x), expm1(minimum(widened(x), 0)) * alpha), x.dtype)


def leaky_relu(x: Node, slope: Node | float, *, scale_zero: bool = False) -> Node:
    """With `scale_zero`, 0 counts as negative, and so its gradient is `slope` and not 1."""
    return where(x > 0, x, x * slope) if scale_zero else where(x < 0, x * slope, x)


@composite()
def gelu(x: Node, *, approximate: bool = False) -> Node:
    """With `approximate`, the tanh form."""
    wide = widened(x)
    if approximate:
        # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x.
        slope = 2 * math.sqrt(2 / math.pi)
        return astype(wide * sigmoid(wide * (wide * wide * (0.044715 * slope) + slope)), x.dtype)
    return astype(wide * 0.5 * (erf(wide * math.sqrt(0.5)) + 1), x.dtype)


def sum_along(x: Node, axis: int) -> Node:
    return reductions.sum(x, axes=axis, keepdims=True)


def below_maximum(x: Node, axis: int) -> Node:
    return widened(x) - reductions.max(widened(x), axes=axis, keepdims=True) if x.size else widened(x)


@composite(
    prepare=canonical_axis,
    vjp=lambda dy, y: [y * (dy - sum_along(dy * y, y.attrs.axis))],
    precision=Precision.FLOAT32,
)
def softmax(x: Node, *, axis: int = -1) -> Node:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    powers = exp(below_maximum(x, axis))
    return astype(powers * (1 / sum_along(powers, axis)), x.dtype)


@composite(
    prepare=canonical_axis,
    vjp=lambda dy, y: [dy - exp(y) * sum_along(dy, y.attrs.axis)],
    precision=Precision.FLOAT32,
)
def log_softmax(x: Node, *, axis: int = -1) -> Node:
    """The logarithm of `softmax`, without its underflow."""
    shifted = below_maximum(x, axis)
    # The maximum's own 1 would swallow a small remainder, so it is left to log1p.
    top = equal(shifted, 0)
    rest = sum_along(where(top, 0, exp(shifted)), axis) + (sum_along(astype(top, shifted.dtype), axis) - 1)
    return astype(shifted - log1p(rest), x.dtype)
