"""Resize and Upsample: along each axis in turn, a weighted sum of gathers.

The indices and the weights are float64 arithmetic on nodes, which is done here and now if the sizes are fixed.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphc import ops
from graphc.analysis.shape_values import shape_value
from graphc.errors import ShapeError
from graphc.ir import FLOAT32, FLOAT64, INT64, Node, is_float, value_range, working_dtype
from graphc.ir.sizes import Dim, exact_quotient, is_open, same
from graphc.ops.sampling import Tap, filter_taps

from ..registry import converter
from ..values import (
    Integer,
    as_node,
    as_size,
    element_of,
    folded,
    inputs_behind,
    integers,
    number,
    one_of,
    prefer_constants,
    settled,
    truth,
)


def _real(size: Dim) -> Node:
    return ops.weak_as(size, FLOAT64)


class _Axis(NamedTuple):
    source: Dim
    target: Dim
    scale: Node
    start: Node
    end: Node

    @property
    def steps(self) -> Node:
        return ops.iota(size=self.target, dtype=FLOAT64)

    @property
    def centres(self) -> Node:
        return (self.steps + 0.5) / self.scale

    def spanning(self, alone: Node) -> Node:
        """Evenly from the start to exactly the end. A single element lies at `alone`."""
        last = _real(self.target) - 1
        spread = self.steps * ((self.end - self.start) / ops.maximum(last, 1)) + self.start
        return ops.where(self.steps < last, spread, ops.where(last > 0, self.end, alone)) * (_real(self.source) - 1)

    @property
    def is_unchanged(self) -> Node:
        is_whole = ops.equal(self.start, 0) & ops.equal(self.end, 1)
        return ops.equal(_real(self.source), _real(self.target)) & ops.equal(self.scale, 1) & is_whole


_COORDINATES: dict[str, Callable[[_Axis], Node]] = {
    "half_pixel": lambda axis: axis.centres - 0.5,
    "half_pixel_symmetric": lambda a: a.centres - 0.5 + (_real(a.source) - _real(a.target) / a.scale) / 2,
    "pytorch_half_pixel": lambda axis: ops.where(_real(axis.target) > 1, axis.centres - 0.5, 0),
    "tf_half_pixel_for_nn": lambda axis: ops.where(axis.is_unchanged, axis.steps, axis.centres),
    "asymmetric": lambda axis: axis.steps / axis.scale,
    "align_corners": lambda axis: axis.spanning(axis.start),
    "tf_crop_and_resize": lambda axis: axis.spanning((axis.start + axis.end) / 2),
}
_ROUNDINGS: dict[str, Callable[[Node], Node]] = {
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}
_REPEATING = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("half_pixel", "round_prefer_ceil")}
"""With a whole number as the scale, these repeat each element."""
_MAX_WRITTEN_TAPS = 16
_RADII = {"nearest": 0, "linear": 1, "cubic": 2}


def _reals(values: Node | Sequence[float] | None) -> list[Node]:
    """The elements of a vector, as float64 scalars."""
    if not isinstance(values, Node):
        return [ops.const(value, FLOAT64) for value in values or ()]
    if same(values.size, 0):
        return []
    if settled(values) is None:
        prefer_constants([values])
    found = (element_of(values, position) for position in range(values.size))
    return [folded(ops.astype(element, FLOAT64)) for element in found]


def _scaled_size(size: Dim, scale: Node) -> Dim:
    """A float32 product, so that 10 * 0.7 is 7."""
    return _whole(ops.weak_as(size, FLOAT32) * ops.astype(scale, FLOAT32))


def _whole(x: Node) -> Dim:
    length = ops.astype(x, INT64)
    return as_size(length) if (value := shape_value(length)) is None else value.item()


def _extents(sources: Sequence[Dim], scales: list[Node], sizes: list[Integer], policy: str) -> list[tuple[Dim, Node]]:
    """The new size and the scale of each resized axis."""
    given = [None if (value := settled(as_node(x))) is None else value.item() for x in scales or sizes]
    if len(given) != len(sources) or any(x is not None and not (x > 0 or x == 0 == n) for n, x in zip(sources, given)):
        raise ShapeError(f"Resize needs a positive scale or size for each of {len(sources)} axes: {given}")
    if scales:
        return [(n if x == 1 else _scaled_size(n, scale), scale) for n, scale, x in zip(sources, scales, given)]
    targets = list(map(as_size, sizes))
    scales = [_ratio(target, source) for target, source in zip(targets, sources)]
    choices = {"stretch": None, "not_larger": ops.minimum, "not_smaller": ops.maximum}
    if (choose := one_of("keep_aspect_ratio_policy", policy, choices)) is None:
        return list(zip(targets, scales))
    scale = folded(functools.reduce(choose, scales))
    return [(_whole(_real(n) * scale + 0.5), scale) for n in sources]


def _ratio(target: Dim, source: Dim) -> Node:
    if same(source, 0) and not same(target, 0):
        raise ShapeError(f"Resize cannot make {target} elements of none")
    factor = 1 if same(target, source) else exact_quotient(target, source)
    return folded(_real(target) / _real(source) if factor is None else _real(factor))


def _half_width(axis: _Axis, radius: int) -> int:
    """How many taps an antialiasing filter has on each side. Open sizes stay open, under a guard on their ratio."""
    if settled(axis.scale) is not None or inputs_behind([axis.scale]) or axis.scale.op is not ops.div:
        return math.ceil(radius / min(number(axis.scale), 1))
    half = radius
    while axis.target > 0 and half * axis.target < radius * axis.source:
        half *= 2
    return half


def _taps(at: Node, axis: _Axis, radius: int, a: float, antialias: int, exclude_outside: int) -> Tap:
    """The indices and the weights, with a row for each tap."""
    half = _half_width(axis, radius) if antialias else radius
    scale, size = ops.minimum(axis.scale, 1) if antialias else None, axis.source if exclude_outside else None
    return Tap(*map(folded, filter_taps(at, radius, half, a, scale, size)))


def _picked(x: Node, indices: Node, axis: int) -> Node:
    length = x.shape[axis]
    inside = folded(ops.clip(ops.astype(ops.reshape_to(indices, (indices.size,)), INT64), 0, length - 1))
    if (fixed := ops.value_of(inside)) is not None and not is_open(length) and np.array_equal(fixed, np.arange(length)):
        return x
    return ops.gather(x, inside, axis=axis)


def _blended(x: Node, taps: Tap, axis: int) -> Node:
    if (count := taps[0].shape[0]) > _MAX_WRITTEN_TAPS:
        shape = *x.shape[:axis], *taps[0].shape, *x.shape[axis + 1 :]
        weights = ops.reshape_to(ops.astype(taps[1], x.dtype), (*taps[0].shape, *[1] * (x.ndim - axis - 1)))
        return ops.sum(ops.reshape_to(_picked(x, taps[0], axis), shape) * folded(weights), axes=axis)
    terms = (
        _picked(x, indices, axis) * ops.along_axis(folded(ops.astype(ops.squeeze(weights, 0), x.dtype)), axis, x.ndim)
        for indices, weights in zip(*(ops.split(part, [1] * count, 0) for part in taps))
        if (fixed := settled(weights)) is None or fixed.any()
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
    extents = _extents([x.shape[axis] for axis in resized], _reals(scales), integers(sizes), keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    bounds = _reals(roi) if crops else []
    repeats = not radius and (coordinate_transformation_mode, nearest_mode) in _REPEATING

    y = ops.astype(x, working_dtype(x.dtype) if is_float(x.dtype) else FLOAT32) if radius else x
    for position, (along, extent) in enumerate(zip(resized, extents)):
        axis = _Axis(x.shape[along], *extent, *bounds[position :: len(resized)] or _reals([0, 1]))
        scale = settled(axis.scale)
        if same(axis.source, axis.target) and scale == 1 and settled(axis.start) == 0 and settled(axis.end) == 1:
            continue
        if repeats and is_open(axis.source) and scale is not None and scale % 1 == 0:
            y = ops.repeat(y, int(scale), along)
            continue
        at = folded(locate(axis))
        if radius and not same(axis.target, 0):
            y = _blended(y, _taps(at, axis, radius, cubic_coeff_a, antialias, exclude_outside), along)
        else:  # in float32, a coordinate that is meant to be whole or a half is exactly that
            y = _picked(y, one_of("nearest_mode", nearest_mode, _ROUNDINGS)(ops.astype(at, FLOAT32)), along)
        if crops:
            outside = folded((at < 0) | (at > _real(axis.source) - 1))
            if (fixed := ops.value_of(outside)) is None or fixed.any():
                y = ops.where(ops.along_axis(outside, along, y.ndim), ops.const(extrapolation_value, y.dtype), y)
    if radius and not is_float(x.dtype):
        y = ops.clip(ops.rint(y), *value_range(x.dtype))
    return ops.astype(y, x.dtype)


@converter("Resize", "Upsample")
def _resize_from_the_corner(x: Node, scales: Node | Sequence[float], *, mode: str) -> Node:
    """Before opset 11, the nearest element is the one before when an axis grows, and the one after when it shrinks."""
    resize = functools.partial(_resize, mode=mode, coordinate_transformation_mode="asymmetric")
    for axis, scale in zip(range(x.ndim), _reals(scales), strict=True):
        shrinks = mode == "nearest" and truth(scale < 1)
        x = resize(x, None, ops.expand_dims(scale, 0), axes=[axis], nearest_mode="ceil" if shrinks else "floor")
    return x
