"""Chooses scales, and rounds arrays to them."""

from typing import NamedTuple

import numpy as np

from graphc.ir import Array

_SMALLEST_SCALE = np.float32(2.0**-60)
"""The product of two scales must still be a normal float32."""
_SPANNED_STEPS = np.array([15, 15.4, 15.8, 16.3, 17, 14.6, 14.2], np.float32)
"""How many steps a block's range is tried at. With more than 15, its ends are cut off."""
_KEPT_SHARES = np.linspace(1, 0.5, 26)
"""Of an activation's range. Rare large values often matter more than their squares say, so at least half is kept."""
_CACHED_ELEMENTS = 2**16


class Rounded(NamedTuple):
    """An array is about `(integers - zero) * scale`."""

    integers: Array
    scale: Array
    zero: Array


class Grid(NamedTuple):
    """The 256 values that an activation may take."""

    scale: float
    zero: int

    @staticmethod
    def covering(low: float, high: float) -> "Grid":
        low, high = min(low, 0), max(high, 0)
        scale = float(max(np.float32((high - low) / 255), _SMALLEST_SCALE)) if high > low else 1.0
        return Grid(scale, round(-low / scale))


class Histogram:
    """Counts float32 values by their upper 16 bits, which needs no range in advance."""

    def __init__(self) -> None:
        self._counts, self._low, self._high = np.zeros(2**16, np.int64), 0.0, 0.0

    def add(self, values: Array) -> None:
        self._counts += np.bincount(values.ravel("K").view(np.uint32) >> 16, minlength=2**16)
        self._low, self._high = float(values.min(initial=self._low)), float(values.max(initial=self._high))

    def best_grid(self) -> Grid:
        """The one of least squared error: cutting off a few large values may pay for finer steps."""
        bins = np.flatnonzero(self._counts).astype(np.uint32)
        bins = bins[bins & 0x7FFF > 0]  # every grid holds 0 exactly
        values = np.clip((bins << 16 | 0x8000).view(np.float32).astype(np.float64), self._low, self._high)
        counts = self._counts[bins]
        lows, highs = self._low * _KEPT_SHARES[:, None], self._high * _KEPT_SHARES
        below, above = np.maximum(lows - values, 0) ** 2 @ counts, np.maximum(values - highs[:, None], 0) ** 2 @ counts
        errors = below[:, None] + above + counts.sum() * ((highs - lows) / 255) ** 2 / 12
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return Grid.covering(float(lows[low, 0]), float(highs[high]))


def by_channel(weight: Array, axis: int, limit: int, least_scale: Array | float = 0.0) -> Rounded:
    """int8 within `limit`, with a scale for each position along `axis`."""
    others = tuple(other for other in range(weight.ndim) if other != axis)
    scale = np.maximum(np.maximum(weight.max(others), -weight.min(others)) / limit, least_scale)
    scale = np.where(scale > 0, np.maximum(scale, _SMALLEST_SCALE), 1).astype(np.float32)
    steps = weight / np.expand_dims(scale, others)
    return Rounded(np.rint(steps, out=steps).astype(np.int8, order="C"), scale, np.zeros(scale.shape, np.int8))


def by_block(matrix: Array, block: int) -> Rounded:
    """uint8 from 0 to 15, with a scale and a zero point for each `block` rows of each column."""
    rows, columns = matrix.shape
    integers, scale = np.empty(matrix.shape, np.uint8), np.empty((rows // block, columns), np.float32)
    zero = np.empty(scale.shape, np.uint8)
    width = min(columns, max(_CACHED_ELEMENTS // block, 1))
    height = max(_CACHED_ELEMENTS // (width * block), 1)
    for top in range(0, len(scale), height):
        for left in range(0, columns, width):
            blocks = np.s_[top : top + height, left : left + width]
            tile = np.s_[top * block : (top + height) * block, left : left + width]
            values = np.ascontiguousarray(matrix[tile])
            steps, scale[blocks], zero[blocks] = _searched(values.reshape(-1, block, values.shape[1]))
            integers[tile] = steps.reshape(values.shape)
    return Rounded(integers, scale, zero)


def _searched(blocks: Array) -> tuple[Array, Array, Array]:
    """Rounds each block in several ways, fits a scale to each by least squares, and keeps the best."""
    high, low = np.maximum(blocks.max(1), 0), np.minimum(blocks.min(1), 0)
    peak = np.maximum(np.maximum(high, -low), _SMALLEST_SCALE)
    unit, high, low = blocks / peak[:, None], high / peak, low / peak
    span, steps = np.maximum(high - low, 1), np.empty_like(unit)
    best = np.zeros_like(peak), np.ones_like(peak), np.zeros_like(peak)
    for count in _SPANNED_STEPS:
        zero = np.clip(np.rint(7.5 - (high + low) / 2 * count / span), 0, 15)
        np.rint(np.multiply(unit, (count / span)[:, None], out=steps), out=steps)
        np.minimum(np.maximum(steps, -zero[:, None], out=steps), 15 - zero[:, None], out=steps)
        overlap = np.einsum("bkn,bkn->bn", steps, unit)
        step = overlap / np.maximum(np.einsum("bkn,bkn->bn", steps, steps), 1)
        gain = overlap * step  # what the fit takes off the squared error
        is_better = gain > best[0]
        best = (
            np.where(is_better, gain, best[0]),
            np.where(is_better, step, best[1]),
            np.where(is_better, zero, best[2]),
        )
    _, step, zero = best
    return np.clip(np.rint(unit / step[:, None]) + zero[:, None], 0, 15), step * peak, zero
