"""Ops that sample images at coordinates computed at run time."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Unpack

import numpy as np

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import INT64, Node, Op
from graphc.ops.statistics import widened
from graphc.ops.windows import output_size

from ..registry import converter
from ..values import numbers, one_of
from .convolution import with_bias
from .indexing import components
from .resize import cubic_kernel
from .windows import Window, geometry_of

_CUBIC_COEFFICIENT = -0.75


class _Tap(NamedTuple):
    position: Node
    """A whole number, which may lie outside the image."""
    weight: Node


def _nearest(at: Node) -> list[_Tap]:
    return [_Tap(ops.rint(at), ops.const(1, at.dtype))]


def _linear(at: Node) -> list[_Tap]:
    below = ops.floor(at)
    return [_Tap(below, 1 - (at - below)), _Tap(below + 1, at - below)]


def _cubic(at: Node) -> list[_Tap]:
    positions = [ops.floor(at) + offset for offset in range(-1, 3)]
    return [_Tap(p, cubic_kernel(ops.abs(at - p), _CUBIC_COEFFICIENT, ops.where)) for p in positions]


def _sampled(images: Node, image: Node, taps: Sequence[Sequence[_Tap]], combine: Op = ops.add) -> Node:
    """(..., C) from (N, C, ...) images, given each sample's image and its taps on each axis. Outside lie zeros."""
    pixels, terms = ops.move_axis(images, 1, -1), []
    for corner in itertools.product(*taps):
        sized = list(zip((tap.position for tap in corner), images.shape[2:]))
        inside = functools.reduce(ops.bit_and, ((position >= 0) & (position < size) for position, size in sized))
        indices = (ops.astype(ops.where(inside, position, 0), INT64) for position, _ in sized)
        values = ops.where(ops.expand_dims(inside, -1), ops.gather(pixels, image, *indices, axis=0), 0)
        terms.append(values * ops.expand_dims(functools.reduce(ops.mul, (tap.weight for tap in corner)), -1))
    return functools.reduce(combine, terms)


def _reflected(position: Node, size: int, margin: float) -> Node:
    """Mirrored at `margin` beyond the centres of the outermost pixels, as often as it takes."""
    span = size - 1 + 2 * margin
    return ops.clip(span - ops.abs((position + margin) % (2 * span or 1) - span) - margin, 0, size - 1)


@converter("GridSample")
def _grid_sample(x: Node, grid: Node, *, mode: str, padding_mode: str, align_corners: int) -> Node:
    """Before opset 20 the modes are "bilinear" and "bicubic"."""
    taps_at = one_of("mode", mode.removeprefix("bi"), {"nearest": _nearest, "linear": _linear, "cubic": _cubic})
    margin = 0 if align_corners else 0.5
    paddings: dict[str, Callable[[Node, int], Node]] = {
        "zeros": lambda position, size: position,
        "border": lambda position, size: ops.clip(position, 0, size - 1),
        "reflection": lambda position, size: _reflected(position, size, margin),
    }
    moved_in, taps = one_of("padding_mode", padding_mode, paddings), []
    for unit, size in zip(components(widened(grid))[::-1], x.shape[2:], strict=True):
        at = (unit + 1) * ((size - 1) / 2 + margin) - margin
        found = taps_at(at if taps_at is _cubic else moved_in(at, size))
        taps.append([_Tap(moved_in(position, size), weight) for position, weight in found])
    samples = _sampled(ops.astype(x, widened(grid).dtype), ops.positions(grid.shape[:-1], 0), taps)
    return ops.astype(ops.move_axis(samples, -1, 1), x.dtype)


@converter("AffineGrid")
def _affine_grid(theta: Node, size: Node, *, align_corners: int) -> Node:
    """A lone pixel lies at the centre, as in PyTorch. ONNX's definition divides by 0 there."""
    batch, _, *extent = numbers(size)
    axes = [(2 * np.arange(n) + 1 - n) / max(n - bool(align_corners), 1) for n in extent]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(extent)], -1).reshape(-1, len(extent) + 1)
    moved = ops.matmul_any_rank(ops.const(points, widened(theta).dtype), ops.matrix_transpose(widened(theta)))
    return ops.astype(ops.reshape_to(moved, (batch, *extent, len(extent))), theta.dtype)


@converter("RoiAlign")
def _roi_align(
    x: Node,
    rois: Node,
    batch_indices: Node,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Node:
    if sampling_ratio < 1:
        raise UnsupportedError("RoiAlign needs a sampling_ratio: without one, the boxes decide the number of samples")
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = one_of("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    # Samples have the axes: box, row of bins, column of bins, row within the bin, column within the bin.
    shape = rois.shape[0], output_height, output_width, sampling_ratio, sampling_ratio
    left, top, right, bottom = (ops.along_axis(e, 0, 5) for e in components(widened(rois) * spatial_scale - shift))
    taps = []
    for axis, (start, end), size in zip((1, 2), ((top, bottom), (left, right)), x.shape[2:], strict=True):
        bins = ops.positions(shape, axis, start.dtype) + (ops.positions(shape, axis + 2, start.dtype) + 0.5) / shape[3]
        at = start + bins * ((end - start if shift else ops.maximum(end - start, 1)) / shape[axis])
        near = (at >= -1) & (at <= size)
        taps.append(
            [_Tap(position, ops.where(near, weight, 0)) for position, weight in _linear(ops.clip(at, 0, size - 1))]
        )
    # In its max mode, ONNX takes the greatest of the weighted corners rather than of the samples.
    combine, pool = one_of("mode", mode, {"avg": (ops.add, ops.mean), "max": (ops.maximum, ops.max)})
    samples = _sampled(widened(x), ops.along_axis(batch_indices, 0, 5), taps, combine)
    return ops.astype(ops.move_axis(pool(samples, axes=(3, 4)), -1, 1), x.dtype)


@converter("DeformConv")
def _deform_conv(
    x: Node,
    weight: Node,
    offset: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: list[int] | None = None,
    **window: Unpack[Window],
) -> Node:
    """Samples each tap's input where its offset says, which leaves a convolution with a window of one element."""
    (batch, channels, *size), kernel = x.shape, weight.shape[2:]
    geometry = geometry_of(tuple(size), kernel, **window)
    extent = output_size(tuple(size), kernel, **geometry)
    shape = batch * offset_group, math.prod(kernel), math.prod(extent)
    offsets = components(ops.move_axis(ops.reshape_to(widened(offset), (*shape[:2], len(size), shape[2])), 2, -1))
    taps = []
    for axis, (in_window, in_output) in enumerate(zip(np.indices(kernel), np.indices(extent))):
        regular = np.add.outer(
            in_window.ravel() * geometry["dilations"][axis], in_output.ravel() * geometry["strides"][axis]
        )
        taps.append(_linear(offsets[axis] + ops.const(regular - geometry["padding"][axis][0], offsets[axis].dtype)))
    images = ops.reshape_to(widened(x), (shape[0], channels // offset_group, *size))
    samples = ops.astype(_sampled(images, ops.positions(shape, 0), taps), x.dtype)
    if mask is not None:
        samples *= ops.reshape_to(mask, (*shape, 1))
    columns = ops.reshape_to(ops.move_axis(samples, -1, 1), (batch, channels * shape[1], *extent))
    flat = ops.reshape_to(weight, (weight.shape[0], math.prod(weight.shape[1:]), *[1] * len(size)))
    return with_bias(ops.conv(columns, flat, groups=group), bias)
