"""Padding."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ops
from graphc.ir import Node, is_float

from . import quantiles, reductions
from .creation import linspace
from .nodes import as_node, inexact
from .registry import Aliasing, Nested, implements, sized, static, unsupported
from .selection import taken

_COPYING = "edge", "reflect", "symmetric", "wrap"
_STATISTICS: dict[str, Callable[..., Node]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": quantiles.median,
}


@implements(np.pad, aliasing=Aliasing.NEW_ARRAY)
def pad(
    array: Node,
    pad_width: Nested,
    mode: str = "constant",
    *,
    constant_values: Nested = 0,
    end_values: Nested = 0,
    stat_length: Any = None,
    reflect_type: str = "even",
) -> Node:
    if mode not in (*_COPYING, *_STATISTICS, "constant", "empty", "linear_ramp"):
        raise unsupported(f"np.pad with mode {mode!r}", "concatenate slices instead")
    asked = sized(pad_width) if mode == "constant" else static(pad_width)
    if isinstance(asked, dict):
        given = {ops.axis_in(axis, array.ndim): width for axis, width in asked.items()}
        asked = [np.broadcast_to(np.array(given.get(axis, 0), object), 2) for axis in range(array.ndim)]
    x, widths = array, np.broadcast_to(np.array(asked, object), (array.ndim, 2)).tolist()
    if mode in _COPYING and reflect_type == "even" and x.tensor_type.is_open:
        return ops.pad_by_copying(x, widths, mode)
    values = as_node(end_values if mode == "linear_ramp" else constant_values)
    if mode in ("constant", "empty") and (known := ops.value_of(values)) is not None and known.size == 1:
        return ops.pad(x, padding=widths, value=known.astype(x.dtype).item())
    values, lengths = ops.broadcast_to(values, (x.ndim, 2)), np.broadcast_to(np.array(stat_length), (x.ndim, 2))

    def border(axis: int, side: int) -> Node:
        width, size = widths[axis][side], x.shape[axis]
        if mode in _COPYING:
            sources = np.pad(np.arange(size := int(size)), (0, width) if side else (width, 0), mode)  # type: ignore[call-overload]
            part = taken(x, sources[size:] if side else sources[:width], axis)
            if reflect_type == "even":
                return part
            if width >= size:
                raise unsupported("odd reflection of more than the array holds", "pad in several steps")
            return 2 * _end(x, axis, side, 1) - part
        value = ops.reshape_to(ops.slice(values, starts=(axis, side), sizes=(1, 1), steps=(1, 1)), ())
        if mode == "linear_ramp":
            edge = ops.squeeze(_end(x, axis, side, 1), axis)
            ramp = linspace(inexact(value), edge, width, endpoint=False, dtype=x.dtype, axis=axis)
            return ops.flip(ramp, axis) if side else ramp
        if mode in _STATISTICS:
            value = _STATISTICS[mode](_end(x, axis, side, lengths[axis, side] or size), axis, keepdims=True)
            value = ops.rint(value) if is_float(value.dtype) and x.dtype.kind in "iu" else value
        return ops.broadcast_to(ops.astype(value, x.dtype), (*x.shape[:axis], width, *x.shape[axis + 1 :]))

    for axis in range(x.ndim):
        x = ops.concat(border(axis, 0), x, border(axis, 1), axis=axis)
    return x


def _end(x: Node, axis: int, side: int, count: int) -> Node:
    return ops.slice_axis(x, axis, -count, None) if side else ops.slice_axis(x, axis, 0, count)
