"""Linear algebra."""

import math
from collections.abc import Callable

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, DType, Node, is_complex, real_dtype
from graphc.ir.sizes import proved
from graphc.ops.complex import squared_magnitude
from graphc.ops.lapack import load_lapack

from . import reductions
from .nodes import Axes, inexact, merged_in_front
from .registry import Aliasing, implements
from .ufuncs import matmul

_SlogdetResult: Callable[..., tuple[Node, Node]] = type(np.linalg.slogdet(np.eye(0)))


def in_double(*operands: Node) -> tuple[list[Node], DType]:
    """NumPy factors in double precision, whatever the dtype of the result, which comes second."""
    wide, narrow = (COMPLEX128, COMPLEX64) if any(is_complex(x.dtype) for x in operands) else (FLOAT64, FLOAT32)
    is_narrow = all(real_dtype(x.dtype) == FLOAT32 for x in operands)
    return [ops.astype(x, wide) for x in operands], narrow if is_narrow else wide


@implements(np.linalg.solve)
def solve(a: Node, b: Node) -> Node:
    (a, columns), dtype = in_double(a, ops.expand_dims(b, 1) if b.ndim == 1 else b)
    x = ops.astype(ops.linalg.solve(a, columns), dtype)
    return ops.squeeze(x, -1) if b.ndim == 1 else x


@implements(np.linalg.inv)
def inv(a: Node) -> Node:
    (a,), dtype = in_double(a)
    return ops.astype(ops.linalg.inv(a), dtype)


@implements(np.linalg.det)
def det(a: Node) -> Node:
    (a,), dtype = in_double(a)
    return ops.astype(ops.linalg.det(a), dtype)


@implements(np.linalg.slogdet)
def slogdet(a: Node) -> tuple[Node, Node]:
    (a,), dtype = in_double(a)
    sign, size = ops.unpack(ops.linalg.slogdet(a))
    return _SlogdetResult(ops.astype(sign, dtype), ops.astype(size, real_dtype(dtype)))


@implements(np.linalg.cholesky)
def cholesky(a: Node, *, upper: bool = False) -> Node:
    (a,), dtype = in_double(ops.matrix_transpose(a) if upper else a)
    factor = ops.astype(ops.linalg.cholesky(a), dtype)
    return ops.matrix_transpose(factor) if upper else factor


@implements(np.linalg.matrix_power, aliasing=Aliasing.SAME)
def matrix_power(a: Node, n: int) -> Node:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"matrix_power needs square matrices, not {a.type}")
    if n == 0:
        return ops.broadcast(ops.linalg.identity_like(a), shape=a.shape)
    if n < 0:
        return matrix_power(inv(a), -n)
    if n == 1:
        return a
    even = matrix_power(matmul(a, a), n // 2)
    return matmul(even, a) if n % 2 else even


@implements(np.linalg.norm)
def norm(x: Node, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Node:
    x, axes = inexact(x), ops.axes_in(axis, x.ndim)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2), ("f", 2)):
        return ops.root(ops.sum(squared_magnitude(x), axes=axes, keepdims=keepdims))
    size = ops.abs(x)
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        length = _of_singular_values(ops.transpose(x, axes=[*(a for a in range(x.ndim) if a not in axes), *axes]), ord)
        return ops.expand_dims(length, axes) if keepdims else length
    if len(axes) == 2:
        if ord not in (1, -1, math.inf, -math.inf):
            raise ShapeError(f"there is no matrix norm of order {ord!r}")
        size = ops.sum(size, axes=axes[abs(ord) != 1], keepdims=True)
    elif len(axes) != 1 or isinstance(ord, str):
        raise ShapeError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    elif abs(ord) != math.inf:
        return ops.norm(size if is_complex(x.dtype) else x, axes=axes, keepdims=bool(keepdims), order=float(ord))
    if ord < 0:
        return reductions.min(size, axes, keepdims=keepdims)
    return reductions.max(size, axes, keepdims=keepdims, initial=None if proved(size.size > 0) else 0)


def _of_singular_values(x: Node, ord: float | str | None) -> Node:
    load_lapack()
    (x,), dtype = in_double(x)
    s = ops.astype(ops.unpack(ops.factorizations.svd(x, vectors=False))[0], real_dtype(dtype))
    if ord == 2:
        return ops.squeeze(ops.factorizations.largest(s), -1)
    return reductions.min(s, -1) if ord == -2 else reductions.sum(s, -1)


@implements(np.linalg.vector_norm)
def vector_norm(x: Node, *, axis: Axes = None, keepdims: bool = False, ord: float | str | None = 2) -> Node:
    axes = ops.axes_in(axis, x.ndim)
    length = norm(x, ord, axes) if len(axes) == 1 else norm(merged_in_front(x, axes), ord, 0)
    return ops.expand_dims(length, axes) if keepdims else length


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Node, *, keepdims: bool = False, ord: float | str | None = "fro") -> Node:
    return norm(x, ord, (-2, -1), keepdims)
