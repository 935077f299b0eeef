"""Ops that depend on the order of the elements along an axis."""

from collections.abc import Callable
from typing import Unpack

import numpy as np

from graphc.errors import ShapeError
from graphc.ir import INT32, INT64, Array, Node, Op, Precision, TensorType, Trait, is_float, working_dtype
from graphc.ir.node import OpProperties
from graphc.ir.sizes import Dim, is_open, require

from . import reductions
from .arithmetic import add, maximum, minimum, mul
from .casts import astype
from .composite import composite
from .elementwise import ANY, COMPLEX, NUMBERS, shared_dtype
from .indexing import take_along_axis
from .logic import equal, isnan, where
from .slicing import flip, slice_axis, span_of
from .sources import axis_in, canonical_axis
from .views import positions


def _cumulative(
    name: str,
    combiner: Op,
    kinds: str,
    vjp: Callable[[Node, Node], list[Node]] | None = None,
    **properties: Unpack[OpProperties],
) -> Op:
    def infer(x: TensorType, *, axis: int) -> TensorType:
        shared_dtype(name, [x], kinds)
        return x

    def evaluate(x: Array, *, axis: int) -> Array:
        accumulator = np.float64 if is_float(x.dtype) else x.dtype
        return reductions.UFUNCS[combiner].accumulate(x, axis, accumulator).astype(x.dtype)

    return Op(name, infer, evaluate, prepare=canonical_axis, vjp=vjp, combiner=combiner, **properties)


def _sum_from_the_end(x: Node, axis: int) -> Node:
    return flip(cumsum(flip(x, axis), axis=axis), axis)


def _cumprod_vjp(dy: Node, node: Node) -> list[Node]:
    """Dividing by x works except at zeros. The first counts as 1, and so does the second, for second derivatives."""
    x, axis = node.operands[0], node.attrs.axis
    zero = equal(x, 0)
    zeros_seen = cumsum(astype(zero, INT64), axis=axis)
    gradient = _sum_from_the_end(dy * node, axis) / where(zero, 1, x)
    for count in (1, 2):
        here = zero & equal(zeros_seen, count)
        gradient = where(here, _sum_from_the_end(dy * cumprod(where(here, 1, x), axis=axis), axis), gradient)
    return [gradient]


cumsum: Op = _cumulative(
    "cumsum",
    add,
    NUMBERS + COMPLEX,
    vjp=lambda dy, node: [_sum_from_the_end(dy, node.attrs.axis)],
    precision=Precision.FLOAT32,
)
"""The running sum along an axis."""
cumprod: Op = _cumulative(
    "cumprod", mul, NUMBERS + COMPLEX, vjp=_cumprod_vjp, precision=Precision.FLOAT32, traits=Trait.UNBOUNDED
)
"""The running product along an axis."""
cummax = _cumulative("cummax", maximum, ANY)
"""The running maximum along an axis."""
cummin = _cumulative("cummin", minimum, ANY)
"""The running minimum along an axis."""


def _argsort_type(x: TensorType, *, axis: int) -> TensorType:
    shared_dtype("sorting", [x], ANY)
    return x.with_dtype(INT64)


argsort = Op(
    "argsort",
    _argsort_type,
    lambda x, *, axis: np.argsort(x.astype(working_dtype(x.dtype)), axis, stable=True).astype(INT64),
    prepare=canonical_axis,
)
"""Stable and ascending, with NaN last."""


def _argselect_type(x: TensorType, *, axis: int, count: Dim, last: bool) -> TensorType:
    if not (require(count > 0) and require(count <= x.shape[axis])):
        raise ShapeError(f"cannot select {count} of the {x.shape[axis]} elements along axis {axis}")
    return TensorType(INT64, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


def _argselect(x: Array, *, axis: int, count: int, last: bool) -> Array:
    return argsort.evaluate(x, axis=axis).take(np.arange(count) - count * last, axis)


argselect = Op("argselect", _argselect_type, _argselect, prepare=canonical_axis)
"""The first `count` of what `argsort` gives, or the `last`, without sorting the rest."""


def sort_order(x: Node, axis: int, descending: bool = False, count: int | None = None) -> Node:
    """As `argsort`, in either direction. Sorting the mirror image keeps equal elements in their order."""
    order = flip(argsort(flip(x, axis), axis=axis), axis) if descending else argsort(x, axis=axis)
    if count is not None:
        order = span_of(order, axis, 0, count) if is_open(count, *x.shape) else slice_axis(order, axis, 0, count)
    return x.shape[axis] - 1 - order if descending else order


@composite(prepare=canonical_axis)
def sorted_values(x: Node, *, axis: int) -> Node:
    """The elements in the order of `argsort`. A back end may sort them without finding their positions."""
    return take_along_axis(x, argsort(x, axis=axis), axis)


@composite(prepare=canonical_axis)
def order_statistics(x: Node, ranks: Node, *, axis: int) -> Node:
    """What sorting would put at the places `ranks`, which are clipped to the axis. Their other axes broadcast."""
    fits = all(a == axis or n in (1, m) for a, (n, m) in enumerate(zip(ranks.shape, x.shape)))
    if ranks.dtype != INT64 or ranks.ndim != x.ndim or not fits:
        raise ShapeError(f"cannot select the ranks {ranks.type} along axis {axis} of {x.type}")
    order = argselect(x, axis=axis, count=x.shape[axis], last=False)  # which, unlike argsort, refuses an empty axis
    return take_along_axis(x, take_along_axis(order, minimum(maximum(ranks, 0), x.shape[axis] - 1), axis), axis)


def sort(x: Node, axis: int) -> Node:
    return sorted_values(x, axis=axis)


def top_k(x: Node, k: int, axis: int, largest: bool = True) -> tuple[Node, Node]:
    """The `k` greatest elements, or the least, and their indices."""
    if not (require(k <= (length := x.shape[axis_in(axis, x.ndim)])) and require(k >= 0)):
        raise ShapeError(f"cannot take the top {k} of the {length} elements along axis {axis}")
    indices = sort_order(x, axis, largest, k)
    return take_along_axis(x, indices, axis), indices


def _first_position_of(best: Op, x: Node, axis: int, keepdims: bool) -> Node:
    length = x.shape[axis]
    if not require(length > 0):
        raise ShapeError(f"arg{best.name} over an empty axis of {x.type} has no value")
    hit = equal(x, best(x, axes=axis, keepdims=True))
    if is_float(x.dtype):
        hit |= isnan(x)
    position = positions(x.shape, axis, INT32 if require(length < 2**31) else INT64)
    return astype(reductions.min(where(hit, position, length), axes=axis, keepdims=keepdims), INT64)


@composite(prepare=canonical_axis)
def argmax(x: Node, *, axis: int, keepdims: bool = False) -> Node:
    """The first of the greatest elements, or the first NaN."""
    return _first_position_of(reductions.max, x, axis, keepdims)


@composite(prepare=canonical_axis)
def argmin(x: Node, *, axis: int, keepdims: bool = False) -> Node:
    """The first of the least elements, or the first NaN."""
    return _first_position_of(reductions.min, x, axis, keepdims)
