"""Views, and tensors that are put together from others."""

import math
from collections.abc import Sequence
from typing import Any

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import DType, Node, Shape
from graphc.ir.sizes import Dim, larger, same
from graphc.ops.slicing import span_of, windows

from ..registry import converts
from .operands import as_node

converts("view _unsafe_view")(lambda x, size: ops.reshape(x, shape=size))
converts("unsqueeze")(lambda x, dim: ops.expand_dims(x, dim))
converts("permute")(lambda x, dims: ops.transpose(x, axes=dims))
converts("flip")(lambda x, dims: ops.flip(x, dims) if x.ndim else x)
converts("split_with_sizes")(lambda x, sizes, dim: ops.split(x, sizes, dim))
converts("sym_size.int")(lambda x, dim: x.shape[dim])
converts("sym_numel")(lambda x: x.size)


@converts("squeeze.dim squeeze.dims")
def _squeeze(x: Node, dims: int | Sequence[int]) -> Node:
    return ops.squeeze(x, [axis for axis in ops.axes_in(dims, x.ndim) if same(x.shape[axis], 1)]) if x.ndim else x


@converts("expand")
def _expand(x: Node, size: Sequence[Dim], implicit: bool) -> Node:
    own = (1,) * (len(size) - x.ndim) + x.shape
    return ops.broadcast_to(x, [old if same(new, -1) else new for old, new in zip(own, size)])


@converts("repeat")
def _repeat(x: Node, counts: Sequence[Dim]) -> Node:
    return ops.tile(ops.expand_dims(x, range(len(counts) - x.ndim)), counts)


def _region(x: Node, dim: int, start: Any, end: Any, step: int) -> dict[str, Shape]:
    whole = [slice(None)] * ops.axis_in(dim, x.ndim)
    return ops.region_of(x.shape, [*whole, slice(start, end, step)])


@converts("slice.Tensor")
def _slice(x: Node, dim: int, start: Any, end: Any, step: int) -> Node:
    return ops.slice(x, **_region(x, dim, start, end, step))


@converts("slice_scatter")
def _slice_scatter(x: Node, part: Node, dim: int, start: Any, end: Any, step: int) -> Node:
    region = _region(x, dim, start, end, step)
    part = ops.broadcast_to(ops.astype(part, x.dtype), region.pop("sizes"))
    return ops.update_slice(x, part, **region)


def _from_the_front(index: Dim, size: Dim) -> Dim:
    return index + size if index < 0 else index


@converts("select.int")
def _select(x: Node, dim: int, index: Dim) -> Node:
    return ops.squeeze(span_of(x, dim, _from_the_front(index, x.shape[dim]), 1), dim)


@converts("select_scatter")
def _select_scatter(x: Node, part: Node, dim: int, index: Dim) -> Node:
    start = _from_the_front(index, x.shape[dim])
    return _slice_scatter(x, ops.expand_dims(part, ops.axis_in(dim, x.ndim)), dim, start, start + 1, 1)


@converts("cat")
def _cat(parts: Sequence[Node], dim: int, *, dtype: DType) -> Node:
    """An empty vector may stand among tensors of any shape."""
    kept = [ops.astype(part, dtype) for part in parts if not same(part.shape, (0,))]
    return ops.concat(*kept, axis=dim) if kept else parts[0]


def _pairs(x: Node, padding: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
    """PyTorch lists the last axis first."""
    return [(0, 0)] * (x.ndim - len(padding) // 2) + list(zip(padding[::2], padding[1::2]))[::-1]


def _cropped(x: Node, pairs: Sequence[tuple[Dim, Dim]]) -> Node:
    for axis, (before, after) in enumerate(pairs):
        if not same(cuts := [larger(-before, 0), larger(-after, 0)], [0, 0]):
            x = span_of(x, axis, cuts[0], x.shape[axis] - sum(cuts))
    return x


def _growth(pairs: Sequence[tuple[Dim, Dim]]) -> list[tuple[Dim, Dim]]:
    return [(larger(before, 0), larger(after, 0)) for before, after in pairs]


@converts("constant_pad_nd")
def _pad(x: Node, padding: Sequence[Dim], value: float) -> Node:
    pairs = _pairs(x, padding)
    fill = as_node(value, x.dtype).attrs.value.array.item()
    return ops.pad(_cropped(x, pairs), padding=_growth(pairs), value=fill)


@converts("reflection_pad1d reflection_pad2d reflection_pad3d")
def _reflected(x: Node, padding: Sequence[Dim]) -> Node:
    return _padded_by_copying(x, _pairs(x, padding), "reflect")


@converts("replication_pad1d replication_pad2d replication_pad3d")
def replicated(x: Node, padding: Sequence[Dim]) -> Node:
    return _padded_by_copying(x, _pairs(x, padding), "edge")


def _padded_by_copying(x: Node, pairs: Sequence[tuple[Dim, Dim]], mode: str) -> Node:
    return _cropped(ops.pad_by_copying(x, _growth(pairs), mode), pairs)


@converts("unfold")
def _unfold(x: Node, dim: int, size: Dim, step: int) -> Node:
    if not x.ndim:
        return ops.broadcast_to(x, (size,))
    axis = ops.axis_in(dim, x.ndim)
    return ops.move_axis(ops.slice_axis(windows(x, axis, size), axis, None, None, step), axis + 1, -1)


@converts("diagonal")
def _diagonal(x: Node, offset: int, first: int, second: int, *, shape: Shape) -> Node:
    pair = ops.axes_in([first, second], x.ndim)
    x, steps = ops.transpose(x, axes=[*(a for a in range(x.ndim) if a not in pair), *pair]), ops.iota(size=shape[-1])
    return ops.gather(x, steps + max(-offset, 0), steps + max(offset, 0), axis=-2)


def _in_storage(x: Node, call: Any, importer: Any) -> tuple[list[int], Dim]:
    """The order in which PyTorch would store its axes, and where it would start."""
    example = call.args[0].meta["val"]
    strides = [importer.sizes.of(stride) for stride in example.stride()]
    order = sorted(range(x.ndim), key=lambda axis: -strides[axis])
    dense = {axis: math.prod(x.shape[inner] for inner in order[place + 1 :]) for place, axis in enumerate(order)}
    if any(x.shape[axis] > 1 and strides[axis] != dense[axis] for axis in order):
        raise UnsupportedError("graphc can compile as_strided only on a tensor without gaps or overlaps")
    return order, importer.sizes.of(example.storage_offset())


def _places(size: Shape, strides: Shape, offset: Dim | None, own_offset: Dim) -> Node:
    start = ops.weak_as(0 if offset is None else offset - own_offset, ops.iota(size=1).dtype)
    places = sum((ops.positions(size, axis) * stride for axis, stride in enumerate(strides)), start)
    return ops.broadcast_to(places, size)


@converts("as_strided")
def _as_strided(x: Node, size: Shape, strides: Shape, offset: Dim | None, *, call: Any, importer: Any) -> Node:
    order, own_offset = _in_storage(x, call, importer)
    flat = ops.reshape_to(ops.transpose(x, axes=order), (x.size,))
    places = ops.check_index(_places(tuple(size), strides, offset, own_offset), size=x.size, negative=False)
    return ops.gather(flat, places, axis=0)


@converts("as_strided_scatter")
def _as_strided_scatter(
    x: Node, part: Node, size: Shape, strides: Shape, offset: Dim | None, *, call: Any, importer: Any
) -> Node:
    order, own_offset = _in_storage(x, call, importer)
    stored = ops.transpose(x, axes=order)
    flat = ops.scatter(
        ops.reshape_to(stored, (x.size,)), part, _places(tuple(size), strides, offset, own_offset), axis=0
    )
    return ops.transpose(ops.reshape_to(flat, stored.shape), axes=[order.index(axis) for axis in range(x.ndim)])
