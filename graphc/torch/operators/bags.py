"""`EmbeddingBag`: a gather of rows, and a scatter of each into its bag."""

import math
from typing import Any

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import INT64, Node, Shape
from graphc.ir.sizes import Dim
from graphc.ops.slicing import span_of
from graphc.ops.statistics import widened

from ..registry import converts

_SUM, _MEAN, _MAX = range(3)


def _counts(places: Node, size: Dim) -> Node:
    return ops.scatter(ops.full((size,), 0, INT64), ops.full(places.shape, 1, INT64), places, axis=0, mode="add")


def _bags(indices: Node, offsets: Node, count: Dim, padding: int) -> tuple[Node, Node]:
    """The bag of each index, and the size of each bag as a column. One more bag, the last, takes what is left out."""
    offsets = ops.check_index(offsets, size=indices.size + 1, negative=False)
    starts = _counts(offsets, indices.size + 1)
    bags = span_of(ops.cumsum(starts, axis=0), 0, 0, indices.size) - 1
    bags = ops.where(ops.equal(indices, padding), ops.weak_as(count, INT64), bags)
    return bags, ops.expand_dims(_counts(bags, count + 1), 1)


@converts("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    table: Node,
    indices: Node,
    offsets: Node,
    by_frequency: bool,
    mode: int,
    is_sparse: bool,
    factors: Node | None,
    has_end: bool,
    padding: int,
    *,
    shape: Shape,
) -> list[Any]:
    def bookkeeping() -> Node:
        raise UnsupportedError("graphc cannot compile the gradient of embedding_bag's per_sample_weights")

    count, width = shape
    bags, sizes = _bags(indices, offsets, count, padding)
    rows = widened(ops.gather(table, ops.check_index(indices, size=table.shape[0], negative=False), axis=0))
    rows = rows if factors is None else rows * widened(ops.expand_dims(factors, 1))
    start, combination = (-math.inf, "max") if mode == _MAX else (0, "add")
    y = ops.scatter(ops.full((count + 1, width), start, rows.dtype), rows, bags, axis=0, mode=combination)
    if mode != _SUM:
        y = ops.where(sizes > 0, y / ops.astype(sizes, y.dtype) if mode == _MEAN else y, 0)
    return [span_of(y, 0, 0, count), *[bookkeeping] * 3]


@converts("_embedding_bag_backward")
def _embedding_bag_gradient(dy: Node, indices: Node, offsets: Node, *rest: Any, shape: Shape) -> Node:
    *_, by_frequency, mode, is_sparse, factors, padding = rest
    if by_frequency or is_sparse or mode == _MAX:
        raise UnsupportedError('graphc cannot train embedding_bag with sparse, scale_grad_by_freq or mode="max"')
    bags, sizes = _bags(indices, offsets, dy.shape[0], padding)
    shares = ops.pad(widened(dy), padding=[(0, 1), (0, 0)])
    shares = shares / ops.astype(ops.maximum(sizes, 1), shares.dtype) if mode == _MEAN else shares
    rows = ops.gather(shares, bags, axis=0)
    rows = rows if factors is None else rows * widened(ops.expand_dims(factors, 1))
    return ops.scatter(ops.full(shape, 0, rows.dtype), rows, indices, axis=0, mode="add")
