"""Pooling, and its inverse."""

import math
from collections.abc import Callable
from typing import Unpack

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import Node, Shape
from graphc.ops.pooling import first_maxima
from graphc.ops.statistics import widened
from graphc.ops.windows import Geometry

from ..registry import converter
from ..values import sizes
from .windows import Window, geometry_of


def _pool_geometry(x: Node, window: Shape, ceil_mode: int, attrs: Window) -> Geometry:
    geometry = geometry_of(x.shape[2:], window, **attrs)
    if ceil_mode:
        geometry["padding"] = ops.ceil_mode_padding(x.shape[2:], window, **geometry)
    return geometry


@converter("MaxPool")
def _max_pool(
    x: Node, *, kernel_shape: Shape, outputs: int, ceil_mode: int = 0, storage_order: int = 0, **window: Unpack[Window]
) -> list[Node]:
    geometry = _pool_geometry(x, kernel_shape, ceil_mode, window)
    y = ops.max_pool(x, window=kernel_shape, **geometry)
    return [y] if outputs == 1 else [y, _first_maxima(y, column_major=bool(storage_order))]


def _first_maxima(y: Node, column_major: bool) -> Node:
    """Where in the flattened input each element of a max pool came from."""
    (x,) = y.operands
    order = (0, 1, *(range(2, x.ndim)[::-1] if column_major else range(2, x.ndim)))
    places = ops.transpose(ops.reshape_to(ops.iota(size=x.size), [x.shape[axis] for axis in order]), axes=order)
    return first_maxima(y, places)


@converter("AveragePool")
def average_pool(
    x: Node, *, kernel_shape: Shape, count_include_pad: int, ceil_mode: int = 0, **window: Unpack[Window]
) -> Node:
    geometry = geometry_of(x.shape[2:], kernel_shape, **window)
    if count_include_pad and ceil_mode and max(geometry["dilations"]) > 1:
        extended = _pool_geometry(x, kernel_shape, ceil_mode, window)["padding"]
        if any(end > after for (_, end), (_, after) in zip(extended, geometry["padding"])):
            raise UnsupportedError(
                "ONNX and ONNX Runtime disagree on the divisor of a dilated window that overhangs its padding; "
                "turn off ceil_mode or count_include_pad"
            )
    options = {"count_padding": bool(count_include_pad), "ceil_mode": bool(ceil_mode)}
    return ops.avg_pool(x, window=kernel_shape, **geometry, **options)


def p_norm(x: Node, p: int, total: Callable[[Node], Node]) -> Node:
    """The p-norm, given a way to sum."""
    wide = ops.abs(widened(x))
    return ops.astype(ops.sqrt(total(wide * wide)) if p == 2 else total(wide**p) ** (1 / p), x.dtype)


@converter("LpPool")
def _lp_pool(x: Node, *, kernel_shape: Shape, p: int, ceil_mode: int = 0, **window: Unpack[Window]) -> Node:
    geometry = _pool_geometry(x, kernel_shape, ceil_mode, window)
    return p_norm(x, p, lambda powers: ops.sum_pool(powers, window=kernel_shape, **geometry))


@converter("GlobalAveragePool")
def _global_average_pool(x: Node) -> Node:
    return ops.mean(x, axes=range(2, x.ndim), keepdims=True)


@converter("GlobalMaxPool")
def _global_max_pool(x: Node) -> Node:
    return ops.max(x, axes=range(2, x.ndim), keepdims=True)


@converter("GlobalLpPool")
def _global_lp_pool(x: Node, *, p: int) -> Node:
    return p_norm(x, p, lambda powers: ops.sum(powers, axes=range(2, x.ndim), keepdims=True))


@converter("MaxUnpool")
def _max_unpool(
    x: Node, indices: Node, output_shape: Node | None = None, *, kernel_shape: Shape, **window: Unpack[Window]
) -> Node:
    geometry = geometry_of(x.shape[2:], kernel_shape, **window)
    axes = zip(x.shape[2:], kernel_shape, geometry["strides"], geometry["padding"])
    shape = sizes(output_shape) or [*x.shape[:2], *((n - 1) * s + k - sum(pair) for n, k, s, pair in axes)]
    return ops.reshape_to(ops.scatter(ops.full((math.prod(shape),), 0, x.dtype), x, indices, axis=0), shape)
