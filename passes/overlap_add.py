"""Turns a transposed convolution to a few channels into a pointwise one whose results are shifted and added."""

import functools
import math

import numpy as np

from graphc import ops
from graphc.ir import Node, working_dtype
from graphc.ir.sizes import is_open
from graphc.ops.slicing import span_of
from graphc.rewrite import ROUNDING, Outcome, rule, rule_pass

_FEW_OUTPUTS = 4
_MANY_INPUTS = 32
_MAX_TAPS = 32
_MAX_RANK = 4
"""Past it there is no channels-last format, and the products would be stored one by one."""


@rule(ops.conv_transpose, numerics=ROUNDING)
def add_shifted_taps(node: Node) -> Outcome:
    """So few channels leave most of a vector empty, and those of all taps together fill it."""
    (x, weight), attrs = node.operands, node.attrs
    if attrs.groups != 1 or node.dtype != working_dtype(node.dtype) or not node.size:
        return None
    if node.ndim > _MAX_RANK or is_open(*weight.shape, *x.shape[2:], *node.shape[2:]):
        return None
    inputs, outputs, *window = weight.shape
    if outputs > _FEW_OUTPUTS or inputs < _MANY_INPUTS or not 1 < (taps := math.prod(window)) <= _MAX_TAPS:
        return None
    by_tap = ops.transpose(weight, axes=[*range(2, x.ndim), 1, 0])
    products = ops.conv(x, ops.reshape(by_tap, shape=(taps * outputs, inputs, *[1] * len(window))))
    shares = zip(np.ndindex(*window), ops.split(products, [outputs] * taps, 1))
    return functools.reduce(ops.add, (_placed(share, tap, node) for tap, share in shares))


def _placed(share: Node, tap: tuple[int, ...], result: Node) -> Node:
    """What one tap adds to the result, without what falls in the padding."""
    attrs, starts, zeros = result.attrs, [], ops.full(result.shape, 0, result.dtype)
    for axis, (at, stride, dilation, (before, _)) in enumerate(
        zip(tap, attrs.strides, attrs.dilations, attrs.padding), 2
    ):
        shift = at * dilation - before
        first, stop = max(-(shift // stride), 0), min(-((shift - result.shape[axis]) // stride), share.shape[axis])
        if first >= stop:
            return zeros
        share = span_of(share, axis, first, stop - first)
        starts.append(first * stride + shift)
    return ops.update_slice(zeros, share, starts=(0, 0, *starts), steps=(1, 1, *attrs.strides))


overlap_add = rule_pass(
    "overlap_add", "Runs a transposed convolution to a few channels as one product for all taps.", [add_shifted_taps]
)
