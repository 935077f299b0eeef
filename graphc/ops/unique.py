"""The distinct elements of an array, or its distinct slices along an axis. How many there are depends on its values."""

import math
from typing import NamedTuple

from graphc.ir import INT64, Graph, Node, TensorType, is_float
from graphc.ir.sizes import same, structurally

from . import reductions
from .casts import astype
from .control import scan
from .indexing import gather, scatter
from .logic import equal, isnan, not_equal
from .nested import unpack
from .open_sizes import flat_nonzero
from .ordering import argsort, cumsum, sort
from .slicing import concat, pad, span_of
from .sources import axis_in, input, iota, weak_as
from .views import full, move_axis, reshape_to


class Unique(NamedTuple):
    values: Node
    """In ascending order."""
    indices: Node
    """Where each value first occurs."""
    inverse: Node
    """The number of each element's value, in the operand's shape; along an axis, of each slice's."""
    counts: Node


@structurally()
def unique(x: Node, axis: int | None = None) -> Unique:
    """As `np.unique`: the two zeros are one value, and so are all NaNs. A slice that holds a NaN equals no other."""
    if axis is not None:
        axis = axis_in(axis, x.ndim)
    if axis is None or x.ndim == 1:
        source, axis, inverse_shape = reshape_to(x, (x.size,)), 0, x.shape
        order, ordered = argsort(source, axis=0), sort(source, 0)  # values and counts do without the first
        differs = _differs_from_previous(ordered)
    else:
        inverse_shape = (x.shape[axis],)
        others = math.prod(x.shape[:axis] + x.shape[axis + 1 :])
        order, differs = _sorted_columns(reshape_to(move_axis(x, axis, -1), (others, x.shape[axis])))
        ordered = gather(x, order, axis=axis)
    length = order.size
    is_first = differs | equal(iota(size=length), 0)
    starts = flat_nonzero(is_first)
    indices = gather(order, starts, axis=0)
    inverse = scatter(full((length,), 0, INT64), cumsum(astype(is_first, INT64), axis=0) - 1, order, axis=0)
    ends = span_of(concat(starts, reshape_to(weak_as(length, INT64), (1,)), axis=0), 0, 1, starts.size)
    return Unique(gather(ordered, starts, axis=axis), indices, reshape_to(inverse, inverse_shape), ends - starts)


def _previous(x: Node) -> Node:
    """Along the last axis. The first element gets a zero."""
    return span_of(pad(x, padding=[(0, 0)] * (x.ndim - 1) + [(1, 0)]), -1, 0, x.shape[-1])


def _differs_from_previous(ordered: Node) -> Node:
    differs = not_equal(ordered, before := _previous(ordered))
    return differs & ~isnan(before) if is_float(ordered.dtype) else differs


def _sorted_columns(x: Node) -> tuple[Node, Node]:
    """The stable order of a matrix's columns, and whether each in it differs from the one before."""
    height, width = x.shape
    order = iota(size=width)
    if not same(height, 0):
        so_far, row = input(type=order.type), input(type=TensorType(x.dtype, (width,)))
        body = Graph([so_far, row], [gather(so_far, argsort(gather(row, so_far, axis=0), axis=0), axis=0)], name="sort")
        (order,) = unpack(scan(order, x, body=body, length=height, carries=1, sequences=1, reverse=True))
    ordered = gather(x, order, axis=1)
    return order, reductions.sum(astype(not_equal(ordered, _previous(ordered)), INT64), axes=0) > 0
