"""NumPy's reductions."""

from typing import Any

import numpy as np

from graphc import ops
from graphc.ir import BOOL, FLOAT64, INT64, Node, Op, is_float

from .registry import as_node, implements


def _accumulated(a: Any, dtype: Any) -> Node:
    """Small integers are summed as 64-bit ones."""
    x = as_node(a)
    if dtype is None:
        dtype = x.dtype if is_float(x.dtype) else np.uint64 if x.dtype.kind == "u" else INT64
    return ops.astype(x, dtype)


def _averaged(a: Any, dtype: Any) -> Node:
    x = as_node(a)
    return ops.astype(x, dtype or (x.dtype if is_float(x.dtype) else FLOAT64))


@implements(np.sum)
def sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    return ops.sum(_accumulated(a, dtype), axes=axis, keepdims=keepdims)


@implements(np.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    return ops.prod(_accumulated(a, dtype), axes=axis, keepdims=keepdims)


@implements(np.max, np.amax)
def max(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    return ops.max(as_node(a), axes=axis, keepdims=keepdims)


@implements(np.min, np.amin)
def min(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    return ops.min(as_node(a), axes=axis, keepdims=keepdims)


@implements(np.any)
def any(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    x = ops.astype(as_node(a), BOOL)
    return max(x, axis, keepdims=keepdims) if x.size else ops.astype(sum(x, axis, keepdims=keepdims), BOOL)


@implements(np.all)
def all(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    return ~any(~ops.astype(as_node(a), BOOL), axis, keepdims=keepdims)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    return ops.mean(_averaged(a, dtype), axes=axis, keepdims=keepdims)


@implements(np.var)
def var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Node:
    return ops.var(_averaged(a, dtype), axes=axis, keepdims=keepdims, ddof=ddof)


@implements(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Node:
    return ops.std(_averaged(a, dtype), axes=axis, keepdims=keepdims, ddof=ddof)


def _position(op: Op, a: Any, axis: int | None, keepdims: bool) -> Node:
    x = as_node(a)
    if axis is not None and x.ndim:
        return op(x, axis=axis, keepdims=keepdims)
    return ops.reshape_to(op(ops.reshape_to(x, (x.size,)), axis=0), (1,) * x.ndim * keepdims)


@implements(np.argmax)
def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return _position(ops.argmax, a, axis, keepdims)


@implements(np.argmin)
def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return _position(ops.argmin, a, axis, keepdims)
