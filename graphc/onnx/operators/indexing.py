"""Ops that read and write at indices held in tensors."""

from collections.abc import Sequence

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT64, INT64, Node, is_float
from graphc.ir.limits import MAX_RANK

from ..registry import converter
from ..values import one_of
from .elementwise import wide_integer

_SCATTER_MODES = {"none": "set", "add": "add", "mul": "mul", "max": "max", "min": "min"}


@converter("Gather")
def _gather(x: Node, indices: Node, *, axis: int) -> Node:
    return ops.gather(x, indices, axis=axis)


@converter("GatherElements")
def _gather_elements(x: Node, indices: Node, *, axis: int) -> Node:
    return ops.gather(x, *ops.indices_along_axis(indices, axis, indices.shape), axis=0)


def components(tuples: Node) -> list[Node]:
    """Each element of the last axis."""
    if tuples.shape[-1] > MAX_RANK:
        raise ShapeError(f"{tuples.type} holds {tuples.shape[-1]} coordinates for each point, more than there are axes")
    return [ops.squeeze(part, -1) for part in ops.split(tuples, [1] * tuples.shape[-1], -1)]


@converter("GatherND")
def _gather_nd(x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    batches = [ops.positions(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return ops.gather(x, *batches, *components(indices), axis=0)


def _scatter(x: Node, updates: Node, indices: Sequence[Node], reduction: str) -> Node:
    if reduction != "mean":
        return ops.scatter(x, updates, *indices, axis=0, mode=one_of("reduction", reduction, _SCATTER_MODES))
    counts = ops.scatter(ops.full(x.shape, 1, INT64), ops.full(updates.shape, 1, INT64), *indices, axis=0, mode="add")
    wide = FLOAT64 if is_float(x.dtype) else wide_integer(x.dtype)
    totals = ops.scatter(ops.astype(x, wide), ops.astype(updates, wide), *indices, axis=0, mode="add")
    return ops.astype((ops.div if is_float(x.dtype) else ops.floor_div)(totals, ops.astype(counts, wide)), x.dtype)


@converter("ScatterElements", "Scatter")
def _scatter_elements(x: Node, indices: Node, updates: Node, *, axis: int, reduction: str = "none") -> Node:
    return _scatter(x, updates, ops.indices_along_axis(indices, axis, indices.shape), reduction)


@converter("ScatterND")
def _scatter_nd(x: Node, indices: Node, updates: Node, *, reduction: str = "none") -> Node:
    if indices.shape[-1]:
        return _scatter(x, updates, components(indices), reduction)
    whole = ops.full(indices.shape[:-1], 0, INT64)
    return ops.squeeze(_scatter(ops.expand_dims(x, 0), updates, [whole], reduction), 0)


@converter("TensorScatter")
def _tensor_scatter(cache: Node, update: Node, starts: Node | None = None, *, mode: str, axis: int) -> Node:
    axis = ops.axis_in(axis, cache.ndim)
    *outer, written = (ops.positions(update.shape[: axis + 1], a) for a in range(axis + 1))
    if starts is not None:
        written += ops.along_axis(starts, 0, axis + 1)
    if one_of("mode", mode, {"linear": False, "circular": True}):
        written %= cache.shape[axis]
    return ops.scatter(cache, update, *outer, written, axis=0)


@converter("ReverseSequence")
def _reverse_sequence(x: Node, lengths: Node, *, batch_axis: int, time_axis: int) -> Node:
    time, length = ops.positions(x.shape[:2], time_axis), ops.along_axis(lengths, batch_axis, 2)
    source = ops.where(time < length, length - 1 - time, time)
    return ops.gather(x, *ops.indices_along_axis(source, time_axis, x.shape[:2]), axis=0)
