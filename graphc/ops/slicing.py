"""Slices, and the ops that put arrays together from pieces."""

import builtins
import itertools
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from graphc.errors import ShapeError
from graphc.ir import Array, AxisMap, Format, Kind, Node, Op, Precision, Shape, TensorType
from graphc.ir.sizes import Dim, as_dim, hint, is_open, larger, require, require_same, same, simplest, smaller

from .elementwise import shared_dtype
from .sources import axes_in, axis_in, canonical_axis
from .views import broadcast_to, expand_dims, reshape_to, swap_axes, zeros_like

Padding: TypeAlias = tuple[tuple[Dim, Dim], ...]
_TO_THE_END = 2**31 - 1
"""Exporters write a bound of this or more for one that is left out."""


def _fits(start: Dim, size: Dim, step: int, limit: Dim) -> bool:
    if is_open(step) or step == 0:
        return False
    lowest, highest = (start, start + (size - 1) * step)[:: 1 if step > 0 else -1]
    return bool(size == 0) or (require(lowest >= 0) and require(highest < limit))


def _check_region(name: str, x: TensorType, starts: Shape, sizes: Shape, steps: Shape) -> None:
    fits = len(starts) == len(sizes) == len(steps) == x.ndim and all(map(_fits, starts, sizes, steps, x.shape))
    if not fits:
        raise ShapeError(f"{name} of {list(sizes)} from {list(starts)} in steps of {list(steps)} does not fit {x}")


def _region(starts: Shape, sizes: Shape, steps: Shape) -> tuple[builtins.slice | EllipsisType, ...]:
    def span(start: int, size: int, step: int) -> builtins.slice:
        stop = start + size * step
        return builtins.slice(start, stop if stop >= 0 else None, step) if size else builtins.slice(0)

    return (*map(span, starts, sizes, steps), ...)


def _whole_axes(part: Shape, whole: Shape, steps: Shape | None = None) -> AxisMap:
    steps = steps or (1,) * len(whole)
    return tuple(axis if part[axis] == whole[axis] and steps[axis] == 1 else None for axis in range(len(whole)))


def _slice_type(x: TensorType, *, starts: Shape, sizes: Shape, steps: Shape) -> TensorType:
    _check_region("a slice", x, starts, sizes, steps)
    return x.with_shape(sizes)


slice: Op = Op(
    "slice",
    _slice_type,
    lambda x, *, starts, sizes, steps: x[_region(starts, sizes, steps)],
    kind=Kind.VIEW,
    vjp=lambda dy, node: [
        update_slice(zeros_like(node.operands[0]), dy, starts=node.attrs.starts, steps=node.attrs.steps)
    ],
    follows=lambda node: [_whole_axes(node.shape, node.operands[0].shape, node.attrs.steps)],
    cost=0,
)
"""`sizes` elements along each axis, from `starts` on in `steps`."""


def _update_slice_type(x: TensorType, update: TensorType, *, starts: Shape, steps: Shape) -> TensorType:
    shared_dtype("update_slice", (x, update))
    _check_region("an update", x, starts, update.shape, steps)
    return x.with_format(update.format) if x.format is Format.DEFAULT else x


def _update_slice(x: Array, update: Array, *, starts: Shape, steps: Shape) -> Array:
    result = x.copy()
    result[_region(starts, update.shape, steps)] = update
    return result


def _update_slice_vjp(dy: Node, node: Node) -> list[Node]:
    update = node.operands[1]
    return [update_slice(dy, zeros_like(update), **node.attrs), slice(dy, sizes=update.shape, **node.attrs)]


update_slice: Op = Op(
    "update_slice",
    _update_slice_type,
    _update_slice,
    kind=Kind.ASSEMBLY,
    vjp=_update_slice_vjp,
    follows=lambda node: [tuple(range(node.ndim)), _whole_axes(node.operands[1].shape, node.shape, node.attrs.steps)],
    precision=Precision.WIDEST,
)
"""`x` with one slice of it replaced."""


def _pad_type(x: TensorType, *, padding: Padding, value: float = 0) -> TensorType:
    if len(padding) != x.ndim or not all(
        len(pair) == 2 and require(pair[0] >= 0) and require(pair[1] >= 0) for pair in padding
    ):
        raise ShapeError(f"pad needs a pair of sizes, none negative, for each axis of {x}, not {padding}")
    return x.with_shape([before + size + after for size, (before, after) in zip(x.shape, padding)])


def pad_array(x: Array, *, padding: Padding, value: float = 0) -> Array:
    result = np.full(_pad_type(TensorType.of(x), padding=padding).shape, value, x.dtype)
    result[_region(tuple(before for before, _ in padding), x.shape, (1,) * x.ndim)] = x
    return result


def _pad_vjp(dy: Node, node: Node) -> list[Node]:
    starts = [before for before, _ in node.attrs.padding]
    return [slice(dy, starts=starts, sizes=node.operands[0].shape, steps=(1,) * dy.ndim)]


pad = Op(
    "pad",
    _pad_type,
    pad_array,
    kind=Kind.ASSEMBLY,
    vjp=_pad_vjp,
    follows=lambda node: [_whole_axes(node.operands[0].shape, node.shape)],
)
"""`x` with `value` before and after it along each axis."""


def _concat_type(*parts: TensorType, axis: int) -> TensorType:
    others = list(dict.fromkeys(part.shape[:axis] + part.shape[axis + 1 :] for part in parts))
    if len({part.ndim for part in parts}) != 1 or not all(require_same(others[0], shape) for shape in others[1:]):
        raise ShapeError(f"concat cannot join {', '.join(map(str, parts)) or 'nothing'} along axis {axis}")
    common = others[0] if len(others) == 1 else tuple(map(simplest, *others))
    shape = (*common[:axis], sum(part.shape[axis] for part in parts), *common[axis:])
    channels_last = any(part.format is Format.NHWC for part in parts)
    return TensorType(shared_dtype("concat", parts), shape, Format.NHWC if channels_last else Format.DEFAULT)


concat = Op(
    "concat",
    _concat_type,
    lambda *parts, axis: np.concatenate(parts, axis),
    kind=Kind.ASSEMBLY,
    prepare=canonical_axis,
    vjp=lambda dy, node: split(dy, [part.shape[node.attrs.axis] for part in node.operands], node.attrs.axis),
    follows=lambda node: [_whole_axes(part.shape, node.shape) for part in node.operands],
    precision=Precision.WIDEST,
)
"""NumPy's `concatenate`."""


def region_of(shape: Shape, slices: Sequence[builtins.slice]) -> dict[str, Shape]:
    """The `starts`, `sizes` and `steps` that Python slices, one for each leading axis, select."""
    spans = [_span(size, slices[axis]) if axis < len(slices) else (0, size, 1) for axis, size in enumerate(shape)]
    return {name: tuple(span[i] for span in spans) for i, name in enumerate(("starts", "sizes", "steps"))}


def _span(size: Dim, key: builtins.slice) -> tuple[Dim, Dim, int]:
    if not is_open(size, key.start, key.stop):
        span = range(size)[key]
        return span.start if span else 0, len(span), span.step if len(span) > 1 else 1
    step = range(0)[:: key.step].step
    backwards = int(step < 0)

    def place(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        bound = as_dim(bound)
        if not is_open(bound) and abs(bound) >= _TO_THE_END and require(size < _TO_THE_END):
            return size - backwards if bound > 0 else -backwards
        return larger(bound + size, -backwards) if bound < 0 else smaller(bound, size - backwards)

    first, last = (size - 1, -1) if backwards else (0, size)
    start, stop = place(key.start, first), place(key.stop, last)
    return start, (larger(start - stop if backwards else stop - start, 0) + abs(step) - 1) // abs(step), step


def span_of(x: Node, axis: int, start: Dim, count: Dim) -> Node:
    """`count` elements from `start` on along one axis, all of which must exist."""
    axis = axis_in(axis, x.ndim)
    starts = [start if a == axis and not same(count, 0) else 0 for a in range(x.ndim)]
    return slice(x, starts=starts, sizes=(*x.shape[:axis], count, *x.shape[axis + 1 :]), steps=(1,) * x.ndim)


def windows(x: Node, axis: int, width: Dim) -> Node:
    """Every run of `width` elements along an axis: that axis numbers them, and the next runs along each.

    It is made of views alone. Copies of the axis, laid end to end and cut into rows that are one longer, each start
    one element further on.
    """
    before, (length, *after) = x.shape[:axis], x.shape[axis:]
    count = length - width + 1
    rows, columns = sorted((count, width), key=hint)  # either can be the rows, and NumPy would store them
    copies = reshape_to(
        broadcast_to(expand_dims(x, axis), (*before, rows + 1, length, *after)), (*before, (rows + 1) * length, *after)
    )
    sheared = reshape_to(span_of(copies, axis, 0, rows * (length + 1)), (*before, rows, length + 1, *after))
    result = span_of(sheared, axis + 1, 0, columns)
    return result if same(rows, count) else swap_axes(result, axis, axis + 1)


def slice_axis(x: Node, axis: int, start: int | None, stop: int | None, step: int = 1) -> Node:
    """`x[start:stop:step]` along one axis, with Python's rules for the bounds."""
    slices = [builtins.slice(None)] * axis_in(axis, x.ndim) + [builtins.slice(start, stop, step)]
    return slice(x, **region_of(x.shape, slices))


def split(x: Node, sizes: Sequence[int], axis: int) -> list[Node]:
    spans = zip(sizes, itertools.accumulate(sizes))
    if is_open(*x.shape, *sizes):
        return [span_of(x, axis, stop - size, size) for size, stop in spans]
    return [slice_axis(x, axis, stop - size, stop) for size, stop in spans]


def split_into(x: Node, sections: int | Sequence[int], axis: int) -> list[Node]:
    """Into that many parts, the longer ones first, or at those positions."""
    if isinstance(sections, Sequence):
        return [slice_axis(x, axis, *span) for span in itertools.pairwise([None, *sections, None])]
    if (count := operator.index(sections)) < 1:
        raise ShapeError(f"cannot split into {count} parts")
    length = x.shape[axis_in(axis, x.ndim)]
    if is_open(length) and length % count == 0:  # the parts are then likely to be used together
        return split(x, [length // count] * count, axis)
    return split(x, [(length + count - 1 - part) // count for part in range(count)], axis)


def flip(x: Node, axis: int | Sequence[int] | None) -> Node:
    for one in axes_in(axis, x.ndim):
        x = slice_axis(x, one, None, None, -1)
    return x


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    return concat(*(expand_dims(part, axis) for part in parts), axis=axis)
