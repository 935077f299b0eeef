"""Activation functions."""

import functools
import math
from collections.abc import Callable

import numpy as np

from graphc import ops
from graphc.ir import FLOAT16, Node
from graphc.ir.sizes import current_assumptions, is_open, same

from ..registry import converter
from ..values import one_of


@converter("LeakyRelu")
def leaky_relu(x: Node, *, alpha: float) -> Node:
    return ops.leaky_relu(x, alpha)


@converter("PRelu")
def _prelu(x: Node, slope: Node) -> Node:
    return ops.leaky_relu(x, slope)


@converter("ThresholdedRelu")
def thresholded_relu(x: Node, *, alpha: float) -> Node:
    return ops.where(x > alpha, x, 0)


@converter("Elu")
def _elu(x: Node, *, alpha: float) -> Node:
    return ops.elu(x, alpha=alpha)


@converter("Celu")
def _celu(x: Node, *, alpha: float) -> Node:
    return ops.where(x > 0, x, ops.expm1(x / alpha) * alpha)


@converter("Selu")
def _selu(x: Node, *, alpha: float, gamma: float) -> Node:
    return ops.elu(x, alpha=alpha) * gamma


@converter("HardSigmoid")
def hard_sigmoid(x: Node, *, alpha: float, beta: float) -> Node:
    return ops.clip(x * alpha + beta, 0, 1)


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


def _softmax(x: Node, *, axis: int) -> Node:
    """In float16 it rounds where ONNX's definition does, as long as the sum fits."""
    length = x.shape[axis]
    is_decided = not is_open(length) or current_assumptions().can_guess(length)
    if x.dtype != FLOAT16 or not is_decided or not 0 < length <= int(np.finfo(FLOAT16).max):
        return ops.softmax(x, axis=axis)
    powers = ops.exp(x - ops.max(x, axes=axis, keepdims=True))
    return powers / ops.sum(powers, axes=axis, keepdims=True)


def _hardmax(x: Node, *, axis: int) -> Node:
    axis = ops.axis_in(axis, x.ndim)
    if same(x.size, 0):
        return x
    return ops.astype(ops.equal(ops.argmax(x, axis=axis, keepdims=True), ops.positions(x.shape, axis)), x.dtype)


def _along_axis(op: Callable[..., Node], x: Node, *, axis: int) -> Node:
    return op(x, axis=axis)


def over_trailing_axes(op: Callable[..., Node], x: Node, *, axis: int) -> Node:
    """Before opset 13, all the axes from `axis` on count as one."""
    axis = ops.axis_in(axis, x.ndim)
    return ops.reshape_to(op(ops.reshape_to(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), axis=axis), x.shape)


_OVER_AN_AXIS: dict[str, Callable[..., Node]] = {
    "Softmax": _softmax,
    "LogSoftmax": ops.log_softmax,
    "Hardmax": _hardmax,
}
for _name, _op in _OVER_AN_AXIS.items():
    converter(_name)(functools.partial(over_trailing_axes, _op))
    converter(_name, since=13)(functools.partial(_along_axis, _op))
