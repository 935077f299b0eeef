"""Writing in place."""

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, Node
from graphc.ir.sizes import hint
from graphc.ops.sources import weak_dtype

from .creation import asarray
from .indexing import fitted, write
from .nodes import Casting, Operand, along, check_cast, flat
from .registry import Aliasing, Nested, implements
from .selection import positions_within
from .ufuncs import converted

_MAX_REWRITTEN = 4096
"""Elements. A matrix with no more is computed anew, which fuses, and a larger one is written in place."""


def _cycled(values: Node, count: int) -> Node:
    if values.size in (1, count):
        return ops.broadcast_to(flat(values), (count,))
    return ops.gather(flat(values), ops.iota(size=count) % values.size, axis=0)


@implements(np.copyto, aliasing=Aliasing.IN_PLACE)
def copyto(dst: Node, src: Operand, casting: Casting = "same_kind", where: Node | None = None) -> Node:
    given = converted(src, weak_dtype(src, dst.dtype)) if isinstance(src, ops.Weak | int | float | complex) else src
    check_cast(given.dtype, dst.dtype, casting)
    if where is None:
        return fitted(given, dst)
    return ops.where(ops.broadcast_to(where, dst.shape), fitted(given, dst), dst)


@implements(np.put, aliasing=Aliasing.IN_PLACE)
def put(a: Node, ind: Node, v: Nested, mode: str = "raise") -> Node:
    positions, values = positions_within(flat(ind), a.size, mode), asarray(v, a.dtype)
    return ops.reshape_to(write(flat(a), positions, _cycled(values, ind.size)), a.shape) if values.size else a


@implements(np.putmask, aliasing=Aliasing.IN_PLACE)
def putmask(a: Node, mask: Node, values: Nested) -> Node:
    cycled = ops.reshape_to(_cycled(asarray(values, a.dtype), a.size), a.shape)
    return ops.where(ops.reshape_to(ops.astype(mask, BOOL), a.shape), cycled, a)


@implements(np.put_along_axis, aliasing=Aliasing.IN_PLACE)
def put_along_axis(arr: Node, indices: Node, values: Nested, axis: int | None) -> Node:
    x, axis = along(arr, axis)
    key = tuple(ops.indices_along_axis(indices, axis, x.shape))
    return ops.reshape_to(write(x, key, asarray(values, x.dtype)), arr.shape)


@implements(np.fill_diagonal, aliasing=Aliasing.IN_PLACE)
def fill_diagonal(a: Node, val: Nested, wrap: bool = False) -> Node:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ShapeError(f"{a.type} has no diagonal to fill")
    count, values = min(a.shape), asarray(val, a.dtype)
    if wrap and a.ndim == 2:
        places = np.arange(0, a.size, a.shape[1] + 1)
        return put(a, ops.const(places), values)
    if a.ndim == 2 and values.size == 1 and hint(a.size) <= _MAX_REWRITTEN:
        return ops.where(ops.equal(ops.positions(a.shape, 0), ops.positions(a.shape, 1)), flat(values), a)
    return write(a, (ops.iota(size=count),) * a.ndim, _cycled(values, count))
