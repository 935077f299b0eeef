"""Arrays as sets."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc import ops
from graphc.ir import BOOL, INT64, Graph, Node
from graphc.ir.sizes import is_open
from graphc.ops.slicing import span_of

from . import reductions
from .nodes import flat
from .registry import Aliasing, implements
from .searching import compress, flatnonzero, unique
from .ufuncs import apply_ufunc

_FEW = 32
"""With no more elements on one side, comparing all pairs is the quickest."""
_FEW_TO_SORT = 128
_TABLE_BYTES = 8  # for each element


@implements(np.isin, aliasing=Aliasing.NEW_ARRAY)
def isin(element: Node, test_elements: Node, *, invert: bool = False) -> Node:
    x, tests = flat(element), flat(test_elements)
    dtype = ops.promote(x, tests)[0].dtype
    are_integers = x.dtype.kind in "iu" and tests.dtype.kind in "iu"
    if dtype.kind in "bc" or any(not is_open(size) and size <= _FEW for size in (x.size, tests.size)):
        return _by_pairs(element, tests) ^ bool(invert)
    if are_integers and dtype.kind == "f":  # uint64 and a signed integer, which meet only where neither has its top bit
        x, tests = ops.astype(x, INT64), ops.astype(tests, INT64)
        found = _by_range(x, tests) & (x >= 0)
    else:
        found = (_by_range if dtype.kind in "iu" else _by_count)(*ops.promote(x, tests))
    return ops.reshape_to(found, element.shape) ^ bool(invert)


def _either(condition: Node, then: Callable[..., Node], otherwise: Callable[..., Node], *operands: Node) -> Node:
    def graph(function: Callable[..., Node]) -> Graph:
        inputs = [ops.input(type=operand.type) for operand in operands]
        return Graph(inputs, [function(*inputs)], name="isin")

    return ops.unpack(ops.cond(condition, *operands, then=graph(then), otherwise=graph(otherwise)))[0]


def _by_pairs(x: Node, tests: Node) -> Node:
    return reductions.any(apply_ufunc(np.equal, ops.expand_dims(x, -1), tests), -1)


def _by_count(x: Node, tests: Node) -> Node:
    if not is_open(tests.size):
        return (_by_pairs if tests.size <= _FEW_TO_SORT else _by_sorting)(x, tests)
    return _either(ops.size(value=tests.size) <= _FEW_TO_SORT, _by_pairs, _by_sorting, x, tests)


def _by_sorting(x: Node, tests: Node) -> Node:
    """In a stable order of both, an element is found if it equals the last of the tests before it."""
    both = ops.concat(tests, x, axis=0)
    order = ops.argsort(both, axis=0)
    ordered = ops.gather(both, order, axis=0)
    last = ops.cummax(ops.where(order < tests.size, ops.iota(size=both.size), -1), axis=0)
    found = (last >= 0) & ops.equal(ordered, ops.gather(ordered, last, axis=0))
    return span_of(ops.scatter(ops.full(both.shape, False, BOOL), found, order, axis=0), 0, tests.size, x.size)


def _by_range(x: Node, tests: Node) -> Node:
    """Integers that lie close together are marked in a table. Differences wrap, which keeps them distinct."""
    x, tests = ops.astype(x, INT64), ops.astype(tests, INT64)
    room, limits = _TABLE_BYTES * (x.size + tests.size) + 1, np.iinfo(INT64)
    least = ops.min(ops.pad(tests, padding=[(0, 1)], value=limits.max)) if is_open(tests.size) else ops.min(tests)

    def slots(values: Node, least: Node) -> Node:
        """The one past the table stands for all that are outside it."""
        offsets = values - least
        return ops.where((offsets >= 0) & (offsets < room), offsets, room)

    def by_table(x: Node, tests: Node, least: Node) -> Node:
        marks = ops.full(tests.shape, True, BOOL)
        table = ops.scatter(ops.full((room + 1,), False, BOOL), marks, slots(tests, least), axis=0)
        return ops.gather(table, slots(x, least), axis=0)

    fits = reductions.all(slots(tests, least) < room)
    return _either(fits, by_table, lambda x, tests, _: _by_count(x, tests), x, tests, least)


def _distinct(x: Node, assume_unique: bool) -> Node:
    return flat(x) if assume_unique else unique(x)


def _joined(parts: Sequence[Node]) -> Node:
    return ops.concat(*ops.promote(*map(flat, parts)), axis=0)


@implements(np.union1d, aliasing=Aliasing.NEW_ARRAY, prefers_values=True)
def union1d(ar1: Node, ar2: Node) -> Node:
    return unique(_joined([ar1, ar2]))


@implements(np.setdiff1d, aliasing=Aliasing.NEW_ARRAY, prefers_values=True)
def setdiff1d(ar1: Node, ar2: Node, assume_unique: bool = False) -> Node:
    x = _distinct(ar1, assume_unique)
    return compress(isin(x, ar2, invert=True), x)


def _equal_neighbours(x: Node) -> tuple[Node, Node]:
    """Whether each element equals the next, and the one before."""
    padded, positions = ops.pad(x, padding=[(1, 1)]), ops.iota(size=x.size)
    after, before = (ops.equal(x, span_of(padded, 0, start, x.size)) for start in (2, 0))
    return after & (positions < x.size - 1), before & (positions > 0)


@implements(np.intersect1d, aliasing=Aliasing.NEW_ARRAY, prefers_values=True)
def intersect1d(ar1: Node, ar2: Node, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (a, in_a), (b, in_b) = (
        (flat(x), ops.iota(size=x.size)) if assume_unique else unique(x, return_index=True) for x in (ar1, ar2)
    )
    ordered = ops.sort(both := _joined([a, b]), 0)
    common = flatnonzero(_equal_neighbours(ordered)[0])
    if not return_indices:
        return ops.gather(ordered, common, axis=0)
    indices = ops.gather(ops.concat(in_a, in_b, axis=0), ops.argsort(both, axis=0), axis=0)
    return tuple(ops.gather(x, at, axis=0) for x, at in ((ordered, common), (indices, common), (indices, common + 1)))


@implements(np.setxor1d, aliasing=Aliasing.NEW_ARRAY, prefers_values=True)
def setxor1d(ar1: Node, ar2: Node, assume_unique: bool = False) -> Node:
    x = ops.sort(_joined([_distinct(ar, assume_unique) for ar in (ar1, ar2)]), 0)
    equals_next, equals_previous = _equal_neighbours(x)
    return compress(~(equals_next | equals_previous), x)
