"""Functions that resample images."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from graphc import ops
from graphc.errors import GraphcError, ShapeError
from graphc.ir import FLOAT32, FLOAT64, INT64, Node
from graphc.ir.sizes import Dim, exact_quotient, require, same
from graphc.ops import sampling
from graphc.ops.sampling import Tap
from graphc.ops.statistics import widened
from graphc.tracing.tensor import data, on_tensors

from .operands import TensorLike, check_choice, fixed, floats, real

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MAX_OPEN_DENOMINATOR = 1024


@on_tensors
def interpolate(
    inp: TensorLike,
    size: Dim | Sequence[Dim] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Node:
    """Resizes the axes after (N, C), to `size` or by `scale_factor`.

    Modes: nearest, nearest-exact, linear, bilinear, trilinear, bicubic and area.
    """
    check_choice("mode", mode, ("nearest", "nearest-exact", *_RANKS, "area"))
    x = data(inp) if mode.startswith("nearest") else real(inp)
    if x.ndim < 3 or x.ndim - 2 != _RANKS.get(mode, x.ndim - 2):
        raise ShapeError(f"{mode} interpolation needs (N, C) and {_RANKS.get(mode, 'some')} more axes, not {x.type}")
    if mode not in _RANKS and (align_corners is not None or antialias):
        raise GraphcError(f"align_corners and antialias are for the modes {', '.join(_RANKS)}, not for {mode}")
    y = x if mode.startswith("nearest") else widened(x)
    for axis, (target, factor) in enumerate(_targets(x, size, scale_factor), 2):
        factor = None if recompute_scale_factor or align_corners else factor
        if mode.startswith("nearest"):
            y = _nearest(y, axis, target, factor, 0.5 if mode == "nearest-exact" else 0)
        elif mode == "area":
            y = _blended(y, axis, _area_taps(int(x.shape[axis]), int(target)))
        elif not same(target, x.shape[axis]) or (mode == "bicubic" and not antialias and factor not in (None, 1)):
            y = _blended(y, axis, _filter_taps(x.shape[axis], target, factor, mode, bool(align_corners), antialias))
    return ops.astype(y, x.dtype)


def _targets(
    x: Node, size: Dim | Sequence[Dim] | None, scale_factor: float | Sequence[float] | None
) -> list[tuple[Dim, float | None]]:
    """The new size of each axis, with its factor if that was given."""
    if (size is None) == (scale_factor is None):
        raise GraphcError("interpolate needs either size or scale_factor")
    given, sources = scale_factor if size is None else size, x.shape[2:]
    values: list[Any] = list(given) if isinstance(given, Sequence) else [given] * len(sources)
    if len(values) != len(sources):
        raise ShapeError(f"interpolate needs one size or factor, or {len(sources)} for {x.type}, not {given}")
    targets: list[tuple[Dim, float | None]]
    if size is None:
        factors = [fixed("scale_factor", value) for value in values]
        targets = [(_scaled(source, factor), factor) for source, factor in zip(sources, factors)]
    elif all(hasattr(type(value), "__index__") for value in values):
        targets = [(value, None) for value in values]
    else:
        raise ShapeError(f"the size of interpolate must be integers, not {size}")
    if not all(require(n > 0) for n in (*sources, *(target for target, _ in targets))):
        raise ShapeError(f"interpolate cannot resize {x.type} to {[target for target, _ in targets]}")
    return targets


def _scaled(size: Dim, factor: float) -> Dim:
    """An open size stays open where the product is exact."""
    if not math.isfinite(factor):
        raise ShapeError(f"scale_factor must be finite, not {factor}")
    if (ratio := Fraction(factor)).denominator <= _MAX_OPEN_DENOMINATOR:
        return size * ratio.numerator // ratio.denominator
    return math.floor(int(size) * factor)


def _step(source: Dim, target: Dim, factor: float | None) -> Node:
    """How far apart two outputs lie in the input."""
    return ops.const(1 / factor) if factor else ops.weak_as(source, FLOAT64) / ops.weak_as(target, FLOAT64)


def _nearest(x: Node, axis: int, target: Dim, factor: float | None, offset: float) -> Node:
    source = x.shape[axis]
    if isinstance(count := exact_quotient(target, source), int) and factor in (None, count):
        return ops.repeat(x, count, axis)
    # In float32, so that a coordinate which is nearly whole falls on the same side as PyTorch's.
    at = (ops.iota(size=target, dtype=FLOAT32) + offset) * ops.astype(_step(source, target, factor), FLOAT32)
    return ops.gather(x, ops.minimum(ops.astype(at, INT64), source - 1), axis=axis)


def _filter_taps(source: Dim, target: Dim, factor: float | None, mode: str, corners: bool, antialias: bool) -> Tap:
    radius, steps = 2 if mode == "bicubic" else 1, ops.iota(size=target, dtype=FLOAT64)
    if antialias:
        source, target = int(source), int(target)  # the filter's width depends on them
        step = ((source - 1) / (target - 1) if target > 1 else 0) if corners else 1 / (factor or target / source)
        width = max(step, 1)
        return sampling.filter_taps(
            (steps + 0.5) * step - 0.5, radius, math.ceil(radius * width), -0.5, 1 / width, source
        )
    if corners:
        at = steps * (ops.weak_as(source - 1, FLOAT64) / ops.maximum(ops.weak_as(target - 1, FLOAT64), 1))
    else:
        at = (steps + 0.5) * _step(source, target, factor) - 0.5
    return sampling.filter_taps(at, radius, radius, sampling.CUBIC_COEFFICIENT, None, None)


def _area_taps(source: int, target: int) -> Tap:
    """The bins of adaptive pooling."""
    steps = ops.iota(size=target)
    start, stop = steps * source // target, ((steps + 1) * source + target - 1) // target
    indices = start + ops.positions((-(-source // target) + bool(source % target), target), 0)
    return Tap(indices, ops.where(indices < stop, 1 / ops.astype(stop - start, FLOAT64), 0))


def _blended(x: Node, axis: int, taps: Tap) -> Node:
    """The taps are (count, size). One outside the axis reads its edge."""
    picked = ops.gather(x, ops.clip(ops.astype(taps.position, INT64), 0, x.shape[axis] - 1), axis=axis)
    weights = ops.reshape_to(ops.astype(taps.weight, x.dtype), (*taps.weight.shape, *[1] * (x.ndim - axis - 1)))
    return ops.sum(ops.where(ops.equal(weights, 0), 0, picked) * weights, axes=axis)


@on_tensors
def grid_sample(
    inp: TensorLike,
    grid: TensorLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Node:
    """Reads (N, C, H, W) at the points (x, y) of a grid of (N, H', W', 2), or a volume at (x, y, z).

    Coordinates run from -1 to 1. Modes: bilinear, nearest and bicubic. Padding: zeros, border and reflection.
    """
    check_choice("mode", mode, ("bilinear", "nearest", "bicubic"))
    check_choice("padding_mode", padding_mode, sampling.GRID_PADDINGS)
    x, points = floats(inp, grid)
    if not (3 <= x.ndim == points.ndim and require(x.shape[0] == points.shape[0]) and points.shape[-1] == x.ndim - 2):
        raise ShapeError(
            f"grid_sample needs (N, C, H, W) and (N, H', W', 2), or their like, not {x.type} and {points.type}"
        )
    if not all(require(size > 0) for size in x.shape[2:]):
        raise ShapeError(f"grid_sample has nothing to read in {x.type}")
    return sampling.grid_sample(x, points, mode.removeprefix("bi"), padding_mode, bool(align_corners))


def _regrouped(x: Node, parts: Sequence[int], order: Sequence[int], joined: Sequence[int]) -> Node:
    """Splits the last three axes into `parts`, reorders those, and joins them again."""
    front = x.shape[:-3]
    axes = [*range(len(front)), *(len(front) + axis for axis in order)]
    return ops.reshape_to(ops.transpose(ops.reshape_to(x, (*front, *parts)), axes=axes), (*front, *joined))


@on_tensors
def pixel_shuffle(inp: TensorLike, upscale_factor: int) -> Node:
    """From (..., C * r * r, H, W) to (..., C, H * r, W * r)."""
    x, r = data(inp), upscale_factor
    if x.ndim < 3 or r < 1 or x.shape[-3] % (r * r):
        raise ShapeError(f"pixel_shuffle by {r} needs (..., C * {r * r}, H, W), not {x.type}")
    channels, height, width = x.shape[-3] // (r * r), *x.shape[-2:]
    return _regrouped(x, (channels, r, r, height, width), (0, 3, 1, 4, 2), (channels, height * r, width * r))


@on_tensors
def pixel_unshuffle(inp: TensorLike, downscale_factor: int) -> Node:
    """The inverse of `pixel_shuffle`."""
    x, r = data(inp), downscale_factor
    if x.ndim < 3 or r < 1 or x.shape[-2] % r or x.shape[-1] % r:
        raise ShapeError(f"pixel_unshuffle by {r} needs (..., C, H * {r}, W * {r}), not {x.type}")
    channels, height, width = x.shape[-3], x.shape[-2] // r, x.shape[-1] // r
    return _regrouped(x, (channels, height, r, width, r), (0, 2, 4, 1, 3), (channels * r * r, height, width))
