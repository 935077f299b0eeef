"""Static slices, and the ops that put arrays together from pieces."""

import builtins
import itertools
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from graphc.errors import ShapeError
from graphc.ir import Array, AxisMap, Format, Kind, Node, Op, Precision, Shape, TensorType

from .elementwise import shared_dtype
from .sources import axes_in, axis_in, canonical_axis
from .views import expand_dims, zeros_like

Padding: TypeAlias = tuple[tuple[int, int], ...]


def _check_region(name: str, x: TensorType, starts: Shape, sizes: Shape, steps: Shape) -> None:
    fits = len(starts) == len(sizes) == len(steps) == x.ndim and all(
        step != 0 and (size == 0 or (0 <= start < limit and 0 <= start + (size - 1) * step < limit))
        for start, size, step, limit in zip(starts, sizes, steps, x.shape)
    )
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
    if len(padding) != x.ndim or any(len(pair) != 2 or min(pair) < 0 for pair in padding):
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


def _concat_type(*parts: TensorType, axis: int) -> TensorType:
    if not parts or len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) != 1:
        raise ShapeError(f"concat cannot join {', '.join(map(str, parts)) or 'nothing'} along axis {axis}")
    shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])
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


def region_of(shape: Shape, slices: Sequence[builtins.slice]) -> dict[str, Shape]:
    """The `starts`, `sizes` and `steps` that Python slices, one for each leading axis, select."""
    spans = [range(size)[slices[axis]] if axis < len(slices) else range(size) for axis, size in enumerate(shape)]
    return {
        "starts": tuple(span.start if span else 0 for span in spans),
        "sizes": tuple(map(len, spans)),
        "steps": tuple(span.step if len(span) > 1 else 1 for span in spans),
    }


def slice_axis(x: Node, axis: int, start: int | None, stop: int | None, step: int = 1) -> Node:
    """`x[start:stop:step]` along one axis, with Python's rules for the bounds."""
    slices = [builtins.slice(None)] * axis_in(axis, x.ndim) + [builtins.slice(start, stop, step)]
    return slice(x, **region_of(x.shape, slices))


def split(x: Node, sizes: Sequence[int], axis: int) -> list[Node]:
    return [slice_axis(x, axis, stop - size, stop) for size, stop in zip(sizes, itertools.accumulate(sizes))]


def split_into(x: Node, sections: int | Sequence[int], axis: int) -> list[Node]:
    """Into that many parts, the longer ones first, or at those positions."""
    if isinstance(sections, Sequence):
        return [slice_axis(x, axis, *span) for span in itertools.pairwise([None, *sections, None])]
    if (count := operator.index(sections)) < 1:
        raise ShapeError(f"cannot split into {count} parts")
    size, longer = divmod(x.shape[axis_in(axis, x.ndim)], count)
    return split(x, [size + (part < longer) for part in range(count)], axis)


def flip(x: Node, axis: int | Sequence[int] | None) -> Node:
    for one in axes_in(axis, x.ndim):
        x = slice_axis(x, one, None, None, -1)
    return x


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    return concat(*(expand_dims(part, axis) for part in parts), axis=axis)
