"""Ops that sample images at coordinates computed at run time."""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from graphc import ops
from graphc.ir import FLOAT64, INT64, Node
from graphc.ir.sizes import Dim, greatest
from graphc.ops.sampling import GRID_MODES, GRID_PADDINGS, Tap, grid_sample, linear_taps, sampled
from graphc.ops.statistics import widened
from graphc.ops.windows import output_size

from ..closures import scan_leading_axis
from ..registry import converter
from ..values import as_size, folded, one_of, sizes
from .convolution import with_bias
from .indexing import components
from .windows import Window, geometry_of


@converter("GridSample")
def _grid_sample(x: Node, grid: Node, *, mode: str, padding_mode: str, align_corners: int) -> Node:
    """Before opset 20 the modes are "bilinear" and "bicubic"."""
    one_of("mode", mode := mode.removeprefix("bi"), GRID_MODES)
    one_of("padding_mode", padding_mode, GRID_PADDINGS)
    return grid_sample(x, grid, mode, padding_mode, bool(align_corners))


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
                [Tap(tap.position, ops.where(near, tap.weight, 0)) for tap in linear_taps(ops.clip(at, 0, size - 1))]
            )
        return pool(sampled(widened(x), ops.along_axis(images, 0, 5), taps, combine), axes=(3, 4))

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
    """Samples each tap's input where its offset says, which leaves a matrix product for each group."""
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
            linear_taps(offsets[axis] + folded(ops.astype(regular - geometry["padding"][axis][0], offsets[axis].dtype)))
        )
    images = ops.reshape_to(widened(x), (shape[0], channels // offset_group, *size))
    samples = ops.astype(sampled(images, ops.positions(shape, 0), taps), x.dtype)
    if mask is not None:
        samples *= ops.reshape_to(mask, (*shape, 1))
    # Channels stay last, as they were sampled: each group's rows are (tap, channel).
    by_channel = ops.move_axis(ops.reshape_to(samples, (batch, offset_group, *samples.shape[1:])), 1, 3)
    by_group = ops.reshape_to(by_channel, (batch, *shape[1:], group, channels // group))
    depth, width = shape[1] * weight.shape[1], weight.shape[0] // group
    rows = ops.reshape_to(ops.transpose(by_group, axes=(0, 3, 2, 1, 4)), (batch, group, shape[2], depth))
    filters = ops.transpose(ops.reshape_to(weight, (group, width, weight.shape[1], shape[1])), axes=(0, 3, 2, 1))
    y = ops.move_axis(ops.matmul(rows, ops.reshape_to(filters, (group, depth, width))), -1, 2)
    return with_bias(ops.reshape_to(y, (batch, weight.shape[0], *extent)), bias)
