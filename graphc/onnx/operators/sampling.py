"""Ops that sample images at coordinates computed at run time."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Unpack

import numpy as np

from graphc import ops
from graphc.ir import FLOAT64, INT64, Node, Op
from graphc.ir.sizes import Dim, greatest, is_open
from graphc.ops.sources import as_number
from graphc.ops.statistics import widened
from graphc.ops.windows import output_size

from ..closures import scan_leading_axis
from ..registry import converter
from ..values import as_size, folded, one_of, sizes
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
    return [_Tap(p, cubic_kernel(ops.abs(at - p), _CUBIC_COEFFICIENT)) for p in positions]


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
    span = as_number(size - 1, position.dtype) + 2 * margin
    period = ops.maximum(2 * span, 1) if is_open(size) else 2 * span or 1
    return ops.clip(span - ops.abs((position + margin) % period - span) - margin, 0, size - 1)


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
        at = (unit + 1) * (as_number(size - 1, unit.dtype) / 2 + margin) - margin
        found = taps_at(at if taps_at is _cubic else moved_in(at, size))
        taps.append([_Tap(moved_in(position, size), weight) for position, weight in found])
    samples = _sampled(ops.astype(x, widened(grid).dtype), ops.positions(grid.shape[:-1], 0), taps)
    return ops.astype(ops.move_axis(samples, -1, 1), x.dtype)


@converter("AffineGrid")
def _affine_grid(theta: Node, size: Node, *, align_corners: int) -> Node:
    """A lone pixel lies at the centre, as in PyTorch. ONNX's definition divides by 0 there."""
    batch, _, *extent = sizes(size)
    axes = [
        (2 * ops.positions(tuple(extent), axis, FLOAT64) + 1 - n) / greatest(n - bool(align_corners), 1)
        for axis, n in enumerate(extent)
    ]
    grid = ops.stack([ops.broadcast_to(x, extent) for x in (*axes[::-1], ops.const(1.0))], -1)
    points = folded(ops.astype(ops.reshape_to(grid, (math.prod(extent), len(extent) + 1)), widened(theta).dtype))
    moved = ops.matmul_any_rank(points, ops.matrix_transpose(widened(theta)))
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
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = one_of("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    # In its max mode, ONNX takes the greatest of the weighted corners rather than of the samples.
    combine, pool = one_of("mode", mode, {"avg": (ops.add, ops.mean), "max": (ops.maximum, ops.max)})
    bins = output_height, output_width

    def spans(corners: Sequence[Node]) -> list[tuple[Node, Node]]:
        """On each axis, where the boxes start and how long a bin is."""
        left, top, right, bottom = corners
        return [
            (start, (end - start if shift else ops.maximum(end - start, 1)) / count)
            for start, end, count in zip((top, left), (bottom, right), bins)
        ]

    def pooled(images: Node, corners: Sequence[Node], samples: Sequence[Dim]) -> Node:
        # Samples have the axes: box, row of bins, column of bins, row within the bin, column within the bin.
        shape, taps = (images.size, *bins, *samples), []
        corners = [ops.along_axis(corner, 0, 5) for corner in corners]
        for axis, (start, step), size in zip((1, 2), spans(corners), x.shape[2:], strict=True):
            within = (ops.positions(shape, axis + 2, start.dtype) + 0.5) / shape[axis + 2]
            at = start + (ops.positions(shape, axis, start.dtype) + within) * step
            near = (at >= -1) & (at <= size)
            taps.append(
                [_Tap(tap.position, ops.where(near, tap.weight, 0)) for tap in _linear(ops.clip(at, 0, size - 1))]
            )
        return pool(_sampled(widened(x), ops.along_axis(images, 0, 5), taps, combine), axes=(3, 4))

    def one_box(image: Node, box: Node) -> list[Node]:
        """A bin has a sample for each pixel that it spans, so a box costs what it covers. An empty one gives zeros."""
        corners = components(box)
        rows, columns = (ops.ceil(step) for _, step in spans(corners))
        samples = [as_size(ops.astype(ops.where(count > 1, count - 1, 0), INT64)) + 1 for count in (rows, columns)]
        return [ops.where((rows > 0) & (columns > 0), ops.squeeze(pooled(image, corners, samples), 0), 0)]

    boxes = widened(rois) * spatial_scale - shift
    if sampling_ratio > 0:
        y = pooled(batch_indices, components(boxes), [sampling_ratio] * 2)
    else:
        (y,) = scan_leading_axis(one_box, [], [batch_indices, boxes])
    return ops.astype(ops.move_axis(y, -1, 1), x.dtype)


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
    for axis, in_window in enumerate(np.indices(kernel)):
        in_output = ops.reshape_to(ops.broadcast_to(ops.positions(extent, axis), extent), (shape[2],))
        regular = (
            ops.const(in_window.reshape(-1, 1) * geometry["dilations"][axis]) + in_output * geometry["strides"][axis]
        )
        taps.append(
            _linear(offsets[axis] + folded(ops.astype(regular - geometry["padding"][axis][0], offsets[axis].dtype)))
        )
    images = ops.reshape_to(widened(x), (shape[0], channels // offset_group, *size))
    samples = ops.astype(_sampled(images, ops.positions(shape, 0), taps), x.dtype)
    if mask is not None:
        samples *= ops.reshape_to(mask, (*shape, 1))
    columns = ops.reshape_to(ops.move_axis(samples, -1, 1), (batch, channels * shape[1], *extent))
    flat = ops.reshape_to(weight, (weight.shape[0], math.prod(weight.shape[1:]), *[1] * len(size)))
    return with_bias(ops.conv(columns, flat, groups=group), bias)
