"""Reading and writing at indices. Only `index` and `index_put` count a negative one from the end."""

from collections.abc import Sequence
from typing import Any

from graphc import ops
from graphc.ir import BOOL, INT64, Node, is_float, value_range
from graphc.ir.sizes import same
from graphc.tracing.numpy import indexing

from ..registry import converts
from .operands import as_node, axis_of

_MODES = {"sum": "add", "mean": "add", "add": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _checked(index: Node, x: Node, axis: int) -> Node:
    return ops.check_index(index, size=x.shape[axis], negative=False)


@converts("embedding")
def _embedding(weight: Node, index: Node, padding: int, scales: bool, sparse: bool) -> Node:
    return ops.gather(weight, _checked(index, weight, 0), axis=0)


@converts("index_select")
def _index_select(x: Node, dim: int, index: Node) -> Node:
    rows, axis = axis_of(x, dim)
    picked = ops.gather(rows, _checked(ops.reshape_to(index, (index.size,)), rows, axis), axis=axis)
    return picked if x.ndim else ops.reshape_to(picked, ())


def _places(x: Node, dim: int, index: Node) -> tuple[Node, list[Node]]:
    x, axis = axis_of(x, dim)
    index = axis_of(index, 0)[0]
    return x, ops.indices_along_axis(_checked(index, x, axis), axis, index.shape)


@converts("gather")
def _gather(x: Node, dim: int, index: Node, sparse: bool) -> Node:
    if same(index.size, 0):
        return ops.full(index.shape, 0, x.dtype)
    x, places = _places(x, dim, index)
    return ops.reshape_to(ops.gather(x, *places, axis=0), index.shape)


@converts("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def _scatter(x: Node, dim: int, index: Node, source: Any, reduction: str = "") -> Node:
    if same(index.size, 0):
        return x
    (rows, places), source = _places(x, dim, index), as_node(source, x.dtype)
    shape = axis_of(index, 0)[0].shape
    if source.ndim:
        source = ops.slice(source, starts=(0,) * len(shape), sizes=shape, steps=(1,) * len(shape))
    mode = _MODES.get(reduction, "set")
    return ops.reshape_to(ops.scatter(rows, ops.broadcast_to(source, shape), *places, axis=0, mode=mode), x.shape)


converts("scatter_add")(lambda x, dim, index, source: _scatter(x, dim, index, source, "add"))


@converts("scatter_reduce.two")
def _scatter_reduce(x: Node, dim: int, index: Node, source: Node, reduction: str, includes_self: bool) -> Node:
    if not includes_self:
        least, greatest = value_range(x.dtype)
        x = _scatter(x, dim, index, {"prod": 1, "amax": least, "amin": greatest}.get(reduction, 0))
    total = _scatter(x, dim, index, source, reduction)
    if reduction != "mean":
        return total
    counts = ops.maximum(_scatter(ops.full(x.shape, includes_self, x.dtype), dim, index, 1, "add"), 1)
    return total / counts if is_float(x.dtype) else total // counts


def _key(indices: Sequence[Node | None]) -> tuple[object, ...]:
    """A mask may be of bytes."""
    return tuple(slice(None) if x is None else ops.astype(x, BOOL) if x.dtype.name == "uint8" else x for x in indices)


@converts("index.Tensor _unsafe_index.Tensor")
def _index(x: Node, indices: Sequence[Node | None]) -> Node:
    return indexing.read(x, _key(indices))


@converts("index_put _unsafe_index_put")
def _index_put(x: Node, indices: Sequence[Node | None], values: Node, accumulates: bool) -> Node:
    return indexing.write(x, _key(indices), ops.astype(values, x.dtype), "add" if accumulates else "set")


@converts("nonzero")
def _nonzero(x: Node) -> Node:
    mask = as_node(x, BOOL)
    if not x.ndim:
        return ops.full((ops.flat_nonzero(mask).size, 0), 0, INT64)
    return ops.stack(indexing.true_positions(mask), 1)


@converts("masked_select")
def _masked_select(x: Node, mask: Node) -> Node:
    shape = ops.where(mask, x, x).shape
    flat = ops.reshape(ops.broadcast_to(x, shape), shape=(-1,))
    return ops.gather(flat, ops.flat_nonzero(ops.broadcast_to(mask, shape)), axis=0)


@converts("masked_scatter")
def _masked_scatter(x: Node, mask: Node, source: Node) -> Node:
    mask = ops.broadcast_to(mask, ops.where(mask, x, x).shape)
    ranks = ops.cumsum(ops.reshape_to(as_node(mask, INT64), (mask.size,)), axis=0) - 1
    padded = ops.pad(ops.reshape_to(source, (source.size,)), padding=[(1, 0)])
    return ops.where(mask, ops.gather(padded, ops.reshape_to(ranks + 1, mask.shape), axis=0), x)
