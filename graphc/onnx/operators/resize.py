"""Resize and Upsample: along each axis in turn, a weighted sum of gathers at indices computed here."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT32, Array, Node, is_float, value_range, working_dtype

from ..registry import converter
from ..values import numbers, one_of

_Values = TypeVar("_Values", Array, Node)


class _Axis(NamedTuple):
    source: int
    target: int
    scale: float
    start: float = 0.0
    end: float = 1.0

    @property
    def centres(self) -> Array:
        return (np.arange(self.target) + 0.5) / self.scale

    def spanning(self, start: float, end: float) -> Array:
        return np.linspace(start, end, self.target) * (self.source - 1)


_COORDINATES: dict[str, Callable[[_Axis], Array]] = {
    "half_pixel": lambda axis: axis.centres - 0.5,
    "half_pixel_symmetric": lambda axis: axis.centres - 0.5 + (axis.source - axis.target / axis.scale) / 2,
    "pytorch_half_pixel": lambda axis: (axis.centres - 0.5) * (axis.target > 1),
    "tf_half_pixel_for_nn": lambda axis: axis.centres,
    "asymmetric": lambda axis: np.arange(axis.target) / axis.scale,
    "align_corners": lambda axis: axis.spanning(0, 1),
    "tf_crop_and_resize": lambda axis: (
        axis.spanning(axis.start, axis.end) if axis.target > 1 else axis.spanning((axis.start + axis.end) / 2, 0)
    ),
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADII = {"nearest": 0, "linear": 1, "cubic": 2}


def cubic_kernel(distance: _Values, a: float, where: Callable[..., _Values]) -> _Values:
    """Keys' kernel, for distances of up to 2, on arrays or on nodes."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return where(distance <= 1, near, far)


def _extents(sources: Sequence[int], scales: list[float], sizes: list[int], policy: str) -> list[tuple[int, float]]:
    """The new size and the scale of each resized axis."""
    given = scales or sizes
    if len(given) != len(sources) or any(value < 0 or (n and not value) for n, value in zip(sources, given)):
        raise ShapeError(f"Resize needs a positive scale or size for each of {len(sources)} axes: {given}")
    if scales:  # float32 products, so that 10 * 0.7 is 7
        return [(int(np.float32(n) * np.float32(scale)), scale) for n, scale in zip(sources, scales)]
    scales = [size / n if n or size else 1 for size, n in zip(sizes, sources)]
    choose = one_of("keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max})
    return [(int(n * choose(scales) + 0.5), choose(scales)) for n in sources] if choose else list(zip(sizes, scales))


def _taps(at: Array, axis: _Axis, radius: int, a: float, antialias: int, exclude_outside: int) -> tuple[Array, Array]:
    """Indices and weights, each with a row per tap."""
    narrowing = min(axis.scale, 1) if antialias else 1
    half = math.ceil(radius / narrowing)
    indices = np.floor(at).astype(np.int64) + np.arange(1 - half, half + 1)[:, None]
    distance = np.minimum(np.abs(indices - at) * narrowing, radius)
    weights = 1 - distance if radius == 1 else cubic_kernel(distance, a, np.where)
    if exclude_outside:
        weights *= (indices >= 0) & (indices < axis.source)
    totals = weights.sum(0)
    return indices, weights / np.where(totals == 0, 1, totals)


def _picked(x: Node, indices: Array, axis: int) -> Node:
    inside = np.clip(indices, 0, x.shape[axis] - 1).astype(np.int64)
    return x if np.array_equal(inside, np.arange(x.shape[axis])) else ops.gather(x, ops.const(inside), axis=axis)


def _blended(x: Node, indices: Array, weights: Array, axis: int) -> Node:
    terms = (
        _picked(x, row, axis) * ops.along_axis(ops.const(weight, x.dtype), axis, x.ndim)
        for row, weight in zip(indices, weights)
        if weight.any()
    )
    return functools.reduce(ops.add, terms)


@converter("Resize", since=11)
def _resize(
    x: Node,
    roi: Node | None = None,
    scales: Node | Sequence[float] | None = None,
    sizes: Node | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Node:
    resized, radius = ops.axes_in(axes or None, x.ndim), one_of("mode", mode, _RADII)
    locate = one_of("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
    factors = numbers(scales) if not isinstance(scales, Node) or scales.size else []
    extents = _extents([x.shape[axis] for axis in resized], factors, numbers(sizes), keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    bounds = numbers(roi) if crops else []

    y = ops.astype(x, working_dtype(x.dtype) if is_float(x.dtype) else FLOAT32) if radius else x
    for position, (number, extent) in enumerate(zip(resized, extents)):
        axis = _Axis(x.shape[number], *extent, *bounds[position :: len(resized)])
        if axis == (axis.source, axis.source, 1, 0, 1):
            continue
        at = locate(axis)
        if radius and axis.target:
            y = _blended(y, *_taps(at, axis, radius, cubic_coeff_a, antialias, exclude_outside), number)
        else:  # in float32, a coordinate that is meant to be whole or a half is exactly that
            y = _picked(y, one_of("nearest_mode", nearest_mode, _ROUNDINGS)(at.astype(np.float32)), number)
        if crops and (outside := (at < 0) | (at > axis.source - 1)).any():
            fill = ops.const(extrapolation_value, y.dtype)
            y = ops.where(ops.along_axis(ops.const(outside), number, y.ndim), fill, y)
    if radius and not is_float(x.dtype):
        y = ops.clip(ops.rint(y), *value_range(x.dtype))
    return ops.astype(y, x.dtype)


@converter("Resize", "Upsample")
def _resize_from_the_corner(x: Node, scales: Node | Sequence[float], *, mode: str) -> Node:
    """Before opset 11, the nearest element is the one before when an axis grows, and the one after when it shrinks."""
    resize = functools.partial(_resize, mode=mode, coordinate_transformation_mode="asymmetric")
    for axis, scale in zip(range(x.ndim), numbers(scales), strict=True):
        x = resize(x, None, [scale], axes=[axis], nearest_mode="floor" if scale >= 1 else "ceil")
    return x
