"""Convolutions."""

import functools
import math
from typing import Unpack

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import INT64, Node
from graphc.ir.sizes import larger, same
from graphc.ops.statistics import widened
from graphc.ops.windows import image_padding, output_size

from ..registry import converter
from ..values import numbers, sizes
from .windows import Window, covered_by, geometry_of

_MAX_WRITTEN_TAPS = 16


def with_bias(y: Node, bias: Node | None) -> Node:
    return y if bias is None else ops.bias_add(y, ops.along_axis(bias, 1, y.ndim))


def _check_window(weight: Node, kernel_shape: list[int] | None) -> None:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the weight is {weight.type}")


@converter("Conv", whole=False)
def conv(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    group: int,
    kernel_shape: list[int] | None = None,
    **window: Unpack[Window],
) -> Node:
    _check_window(weight, kernel_shape)
    return with_bias(ops.conv(x, weight, groups=group, **geometry_of(x.shape[2:], weight.shape[2:], **window)), bias)


@converter("ConvTranspose", whole=False)
def _conv_transpose(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    group: int,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    **window: Unpack[Window],
) -> Node:
    _check_window(weight, kernel_shape)
    auto_pad = window.pop("auto_pad")  # here it sets the size of the result
    geometry, rank = geometry_of(x.shape[2:], weight.shape[2:], **window), x.ndim - 2
    reaches = covered_by(x.shape[2:], weight.shape[2:], geometry["strides"], geometry["dilations"])
    size, padding, beyond = [], [], []
    for axis, extra in zip(range(rank), output_padding or [0] * rank, strict=True):
        reached, stride, (before, after) = reaches[axis], geometry["strides"][axis], geometry["padding"][axis]
        length = reached + extra - before - after
        if output_shape or auto_pad.startswith("SAME"):
            length = output_shape[axis - rank] if output_shape else stride * x.shape[2 + axis]
            total = larger(reached + extra - length, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        # What lies a whole stride beyond the last window is no part of the convolution that this one is the adjoint of.
        beyond.append((0, larger(length + before - reached - (stride - 1), 0)))
        padding.append((before, larger(reached - before - length, 0)))
        size.append(length - beyond[-1][1])
    geometry["padding"] = tuple(padding)
    y = ops.conv_transpose(x, weight, size=size, groups=group, **geometry)
    return with_bias(y if same(beyond, [(0, 0)] * rank) else ops.pad(y, padding=image_padding(tuple(beyond))), bias)


@converter("Col2Im")
def _col2im(columns: Node, image_shape: Node, block_shape: Node, **window: Unpack[Window]) -> Node:
    """The adjoint of taking patches: each element is added to the place that its tap would read."""
    size, block = tuple(sizes(image_shape)), tuple(numbers(block_shape))
    geometry, taps = geometry_of(size, block, **window), math.prod(block)
    batch, channels = columns.shape[0], columns.shape[1] // taps
    strides, dilations, counts = geometry["strides"], geometry["dilations"], output_size(size, block, **geometry)
    patches = widened(ops.reshape_to(columns, (batch * channels, taps, *counts)))
    padded = [n + sum(pair) for n, pair in zip(size, geometry["padding"])]
    zeros = ops.full((batch * channels, 1, *padded), 0, patches.dtype)
    starts = np.array(list(np.ndindex(*block))) * dilations
    if taps <= _MAX_WRITTEN_TAPS and max(strides) == 1:
        shares = zip(ops.split(patches, [1] * taps, 1), starts.tolist())
        placed = (ops.update_slice(zeros, share, starts=(0, 0, *at), steps=(1,) * zeros.ndim) for share, at in shares)
        total = functools.reduce(ops.add, placed)
    else:
        places = ops.const(0, INT64)
        for axis, (length, stride) in enumerate(zip(padded, strides)):
            start = ops.along_axis(ops.const(starts[:, axis], INT64), 0, len(size) + 1)
            places = places * length + start + ops.positions((taps, *counts), axis + 1) * stride
        flat = ops.reshape_to(zeros, (batch * channels, math.prod(padded)))
        total = ops.reshape_to(ops.scatter(flat, patches, places, axis=1, mode="add"), zeros.shape)
    corner = 0, 0, *(before for before, _ in geometry["padding"])
    inside = ops.slice(total, starts=corner, sizes=(batch * channels, 1, *size), steps=(1,) * total.ndim)
    return ops.astype(ops.reshape_to(inside, (batch, channels, *size)), columns.dtype)
