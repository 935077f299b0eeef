"""Functions whose results have as many elements as the values decide."""

from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, INT64, Node
from graphc.ops.checks import require
from graphc.ops.slicing import span_of
from graphc.ops.unique import unique as distinct

from .indexing import true_positions
from .nodes import along, flat
from .registry import Aliasing, implements, unsupported

_OPTIONS: Any = {"aliasing": Aliasing.NEW_ARRAY, "prefers_values": True}


@implements(np.nonzero, **_OPTIONS)
def nonzero(a: Node) -> tuple[Node, ...]:
    if not a.ndim:
        raise ShapeError("np.nonzero does not take an array with no axes")
    return tuple(true_positions(ops.astype(a, BOOL)))


@implements(np.flatnonzero, **_OPTIONS)
def flatnonzero(a: Node) -> Node:
    return nonzero(flat(a))[0]


@implements(np.argwhere, **_OPTIONS)
def argwhere(a: Node) -> Node:
    return ops.stack(nonzero(a), 1) if a.ndim else ops.full((flatnonzero(a).size, 0), 0, INT64)


@implements(np.compress, **_OPTIONS)
def compress(condition: Node, a: Node, axis: int | None = None) -> Node:
    if condition.ndim != 1:
        raise ShapeError(f"np.compress takes a vector of conditions, not {condition.type}")
    x, axis = along(a, axis)
    return ops.gather(x, flatnonzero(condition), axis=axis)


@implements(np.extract, **_OPTIONS)
def extract(condition: Node, arr: Node) -> Node:
    return compress(flat(condition), arr)


@implements(np.unique, **_OPTIONS)
def unique(
    ar: Node,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    if not equal_nan:
        raise unsupported("np.unique with equal_nan=False", "leave it out")
    values, *others = distinct(ar, axis)
    wanted = [node for node, is_wanted in zip(others, (return_index, return_inverse, return_counts)) if is_wanted]
    return (values, *wanted) if wanted else values


def repeated(x: Node, counts: Node, axis: int) -> Node:
    """Each element as often as its count says."""
    if counts.ndim > 1 or counts.dtype.kind not in "biu":
        raise ShapeError(f"np.repeat takes a vector of integer counts, not {counts.type}")
    counts = ops.broadcast_to(ops.astype(counts, INT64), (x.shape[axis],))
    counts = require(counts, counts >= 0, "repeats may not contain negative values")
    total = ops.size_from(ops.sum(counts))
    # Each element's end is marked, and a running count of the marks says whose turn it is.
    marks = ops.scatter(
        ops.full((total + 1,), 0, INT64),
        ops.full(counts.shape, 1, INT64),
        ops.cumsum(counts, axis=0),
        axis=0,
        mode="add",
    )
    return ops.gather(x, ops.cumsum(span_of(marks, 0, 0, total), axis=0), axis=axis)
