"""Diagonals and triangles."""

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import INT64, Node, common_dtype

from . import reductions
from .nodes import DTypeLike, Operand, flat
from .registry import Aliasing, implements


@implements(np.diagonal, aliasing=Aliasing.READ_ONLY_VIEW)
def diagonal(a: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    return ops.linalg.diagonal(a, offset, axis1, axis2)


@implements(np.diag, aliasing=Aliasing.READ_ONLY_VIEW)
def diag(v: Node, k: int = 0) -> Node:
    if v.ndim not in (1, 2):
        raise ShapeError(f"np.diag takes a vector or a matrix, not {v.type}")
    return diagonal(v, k) if v.ndim == 2 else diagflat(v, k)


@implements(np.diagflat)
def diagflat(v: Node, k: int = 0) -> Node:
    size = v.size + abs(k)
    row = ops.pad(flat(v), padding=[(max(k, 0), max(-k, 0))]) if k else flat(v)
    return ops.where(ops.equal(ops.diagonal_offsets((size, size)), k), row, ops.const(0, v.dtype))


@implements(np.vander)
def vander(x: Node, N: int | None = None, increasing: bool = False) -> Node:
    if x.ndim != 1:
        raise ShapeError(f"np.vander takes a vector, not {x.type}")
    column = ops.expand_dims(ops.astype(x, common_dtype(x.dtype, INT64)), 1)
    powers = ops.cumprod(ops.where(ops.positions((1, x.size if N is None else N), 1) > 0, column, 1), axis=1)
    return powers if increasing else ops.flip(powers, 1)


@implements(np.trace)
def trace(a: Node, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None) -> Node:
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.tril)
def tril(m: Node, k: Operand = 0) -> Node:
    return ops.where(ops.diagonal_offsets((m.shape * 2)[-2:]) <= k, m, ops.const(0, m.dtype))


@implements(np.triu)
def triu(m: Node, k: Operand = 0) -> Node:
    return ops.where(ops.diagonal_offsets((m.shape * 2)[-2:]) >= k, m, ops.const(0, m.dtype))
