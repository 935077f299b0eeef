"""Activation functions. Each takes its attributes by their ONNX names, so the recurrent ops can use them too."""

import functools
import math

from graphc import ops
from graphc.ir import Node, Op
from graphc.ops.statistics import widened

from ..registry import converter
from ..values import one_of
from .elementwise import clamp


@converter("LeakyRelu")
def leaky_relu(x: Node, *, alpha: float) -> Node:
    return ops.where(x < 0, x * alpha, x)


@converter("PRelu")
def _prelu(x: Node, slope: Node) -> Node:
    return ops.where(x < 0, x * slope, x)


@converter("ThresholdedRelu")
def thresholded_relu(x: Node, *, alpha: float) -> Node:
    return ops.where(x > alpha, x, 0)


@converter("Elu")
def elu(x: Node, *, alpha: float) -> Node:
    return ops.where(x < 0, ops.expm1(x) * alpha, x)


@converter("Selu")
def _selu(x: Node, *, alpha: float, gamma: float) -> Node:
    return elu(x, alpha=alpha) * gamma


@converter("HardSigmoid")
def hard_sigmoid(x: Node, *, alpha: float, beta: float) -> Node:
    return clamp(x * alpha + beta, 0, 1)


@converter("Softplus")
def softplus(x: Node) -> Node:
    wide = widened(x)
    return ops.astype(ops.maximum(wide, 0) + ops.log1p(ops.exp(-ops.abs(wide))), x.dtype)


@converter("Softsign")
def softsign(x: Node) -> Node:
    return x / (ops.abs(x) + 1)


@converter("Shrink")
def _shrink(x: Node, *, bias: float, lambd: float) -> Node:
    real, _ = ops.promote(x, lambd)
    return ops.astype(ops.where(real < -lambd, real + bias, ops.where(real > lambd, real - bias, 0)), x.dtype)


@converter("Gelu")
def _gelu(x: Node, *, approximate: str) -> Node:
    return ops.gelu(x, approximate=one_of("approximate", approximate, {"none": False, "tanh": True}))


def _hardmax(x: Node, *, axis: int) -> Node:
    axis = ops.axis_in(axis, x.ndim)
    return ops.astype(ops.equal(ops.argmax(x, axis=axis, keepdims=True), ops.positions(x.shape, axis)), x.dtype)


def _along_axis(op: Op, x: Node, *, axis: int) -> Node:
    return op(x, axis=axis)


def _over_trailing_axes(op: Op, x: Node, *, axis: int) -> Node:
    """Before opset 13, all the axes from `axis` on count as one."""
    axis = ops.axis_in(axis, x.ndim)
    return ops.reshape_to(op(ops.reshape_to(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), axis=axis), x.shape)


for _name, _op in {"Softmax": ops.softmax, "LogSoftmax": ops.log_softmax, "Hardmax": _hardmax}.items():
    converter(_name)(functools.partial(_over_trailing_axes, _op))
    converter(_name, since=13)(functools.partial(_along_axis, _op))
