"""Reading images between their pixels: along one axis, as resizing does, or at the points of a grid."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphc.errors import ShapeError
from graphc.ir import INT64, Node, Op
from graphc.ir.sizes import Dim, is_open

from . import reductions
from .arithmetic import abs, add, clip, floor, maximum, minimum, mul, rint
from .casts import astype
from .indexing import gather
from .logic import bit_and, equal, where
from .slicing import split
from .sources import as_number, const
from .statistics import widened
from .views import expand_dims, move_axis, positions, squeeze

CUBIC_COEFFICIENT = -0.75


class Tap(NamedTuple):
    position: Node
    """A whole number, which may lie outside the image."""
    weight: Node


def _cubic_kernel(distance: Node, a: float) -> Node:
    """Keys' kernel, for distances of up to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return where(distance <= 1, near, far)


def filter_taps(at: Node, radius: int, half: int, a: float, scale: Node | float | None, size: Dim | None) -> Tap:
    """For a vector of coordinates, `half` rows of taps on each side. The filter is linear at radius 1, and cubic at 2.

    A `scale` below 1 widens it, against aliasing. With `size`, taps outside the axis get no weight.
    """
    indices = floor(at) + const(np.arange(1 - half, half + 1)[:, None], at.dtype)
    distance = abs(indices - at)
    distance = minimum(distance if scale is None else distance * scale, radius)
    weights = 1 - distance if radius == 1 else _cubic_kernel(distance, a)
    if size is not None:
        weights *= astype((indices >= 0) & (indices < size), at.dtype)
    totals = reductions.sum(weights, axes=0)
    return Tap(indices, weights / where(equal(totals, 0), 1, totals))


def _nearest_taps(at: Node) -> list[Tap]:
    return [Tap(rint(at), const(1, at.dtype))]


def linear_taps(at: Node) -> list[Tap]:
    below = floor(at)
    return [Tap(below, 1 - (at - below)), Tap(below + 1, at - below)]


def _cubic_taps(at: Node) -> list[Tap]:
    around = [floor(at) + offset for offset in range(-1, 3)]
    return [Tap(position, _cubic_kernel(abs(at - position), CUBIC_COEFFICIENT)) for position in around]


def sampled(images: Node, image: Node, taps: Sequence[Sequence[Tap]], combine: Op = add) -> Node:
    """(..., C) from (N, C, ...) images, given each sample's image and its taps on each axis. Outside lie zeros."""
    pixels, terms = move_axis(images, 1, -1), []
    for corner in itertools.product(*taps):
        sized = list(zip((tap.position for tap in corner), images.shape[2:]))
        inside = functools.reduce(bit_and, ((position >= 0) & (position < size) for position, size in sized))
        indices = (astype(where(inside, position, 0), INT64) for position, _ in sized)
        values = where(expand_dims(inside, -1), gather(pixels, image, *indices, axis=0), 0)
        terms.append(values * expand_dims(functools.reduce(mul, (tap.weight for tap in corner)), -1))
    return functools.reduce(combine, terms)


def _clamped(position: Node, size: int, margin: float) -> Node:
    """A position on the border has no gradient, as in PyTorch."""
    return where(position <= 0, 0, clip(position, high=size - 1, select=True))


def _reflected(position: Node, size: int, margin: float) -> Node:
    """Mirrored at `margin` beyond the centres of the outermost pixels, as often as it takes."""
    span = as_number(size - 1, position.dtype) + 2 * margin
    period = maximum(2 * span, 1) if is_open(size) else 2 * span or 1
    return _clamped(span - abs((position + margin) % period - span) - margin, size, margin)


GRID_MODES = {"nearest": _nearest_taps, "linear": linear_taps, "cubic": _cubic_taps}
GRID_PADDINGS: dict[str, Callable[[Node, int, float], Node]] = {
    "zeros": lambda position, size, margin: position,
    "border": _clamped,
    "reflection": _reflected,
}


def grid_sample(x: Node, grid: Node, mode: str, padding: str, align_corners: bool) -> Node:
    """`grid` is (N, ..., rank), with coordinates from -1 to 1, that of the last axis first."""
    taps_at, moved_in, margin = GRID_MODES[mode], GRID_PADDINGS[padding], 0 if align_corners else 0.5
    if grid.shape[-1] != x.ndim - 2:
        raise ShapeError(f"a point in {x.type} has {x.ndim - 2} coordinates, unlike those of the grid {grid.type}")
    units, taps = split(widened(grid), [1] * grid.shape[-1], -1), []
    for unit, size in zip(units[::-1], x.shape[2:], strict=True):
        at = (squeeze(unit, -1) + 1) * (as_number(size - 1, unit.dtype) / 2 + margin) - margin
        found = taps_at(at if mode == "cubic" else moved_in(at, size, margin))
        taps.append([Tap(moved_in(position, size, margin), weight) for position, weight in found])
    samples = sampled(astype(x, widened(grid).dtype), positions(grid.shape[:-1], 0), taps)
    return astype(move_axis(samples, -1, 1), x.dtype)
