"""Linear algebra that needs LAPACK."""

import math
from typing import Any

import numpy as np

from graphc import ops
from graphc.ir import FLOAT64, INT64, DType, Node, real_dtype
from graphc.ir.sizes import greatest, least, require, same
from graphc.ops import factorizations
from graphc.ops.failures import LinAlgError
from graphc.ops.lapack import call_lapack, load_lapack
from graphc.ops.linalg import adjoint, hermitian_from
from graphc.ops.slicing import span_of

from .linalg import in_double, matrix_norm
from .nodes import Operand, as_node
from .registry import NO_VALUE, implements, unsupported

_EighResult: Any = np.linalg._linalg.EighResult
_SVDResult: Any = np.linalg._linalg.SVDResult
_QRResult: Any = np.linalg._linalg.QRResult


def check_matrices(a: Node, square: bool = False, stack: bool = True) -> None:
    """And that there is a LAPACK, so that its absence is reported on the user's line."""
    load_lapack()
    if a.ndim < 2 or (a.ndim > 2 and not stack):
        raise LinAlgError(f"{a.ndim}-dimensional array given. Array must be {'at least ' * stack}two-dimensional")
    if square and not require(a.shape[-1] == a.shape[-2]):
        raise LinAlgError("Last 2 dimensions of the array must be square")


def _narrowed(results: Node, dtype: DType) -> list[Node]:
    """What is real stays so."""
    return [ops.astype(x, real_dtype(dtype) if x.dtype == FLOAT64 else dtype) for x in ops.unpack(results)]


def _eigen(a: Node, triangle: str, vectors: bool) -> list[Node]:
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    check_matrices(a, square=True)
    (a,), dtype = in_double(a)
    return _narrowed(factorizations.eigh(a, lower=triangle.upper() == "L", vectors=vectors), dtype)


@implements(np.linalg.eigh, settles=True)
def eigh(a: Node, UPLO: str = "L") -> tuple[Node, ...]:
    return _EighResult(*_eigen(a, UPLO, vectors=True))


@implements(np.linalg.eigvalsh, settles=True)
def eigvalsh(a: Node, UPLO: str = "L") -> Node:
    return _eigen(a, UPLO, vectors=False)[0]


@implements(np.linalg.svd, settles=True)
def svd(a: Node, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        return _hermitian_svd(a) if compute_uv else ops.flip(ops.sort(ops.abs(eigvalsh(a)), axis=-1), -1)
    check_matrices(a)
    (a,), dtype = in_double(a)
    s, *vectors = _narrowed(factorizations.svd(a, vectors=bool(compute_uv), full=bool(full_matrices)), dtype)
    return _SVDResult(vectors[0], s, vectors[1]) if compute_uv else s


def _hermitian_svd(a: Node) -> tuple[Node, ...]:
    w, v = eigh(a)
    order = ops.flip(ops.argsort(ops.abs(w), axis=-1), -1)
    w, u = ops.take_along_axis(w, order, -1), ops.take_along_axis(v, ops.expand_dims(order, -2), -1)
    return _SVDResult(u, ops.abs(w), adjoint(ops.where(ops.expand_dims(w, -2) < 0, -u, u)))


@implements(np.linalg.svdvals, settles=True)
def svdvals(x: Node) -> Node:
    return svd(x, compute_uv=False)


@implements(np.linalg.qr, settles=True)
def qr(a: Node, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise unsupported(f"qr in the mode {mode!r}", "use 'reduced', 'complete', 'r' or 'raw'")
    check_matrices(a)
    (a,), dtype = in_double(a)
    if mode == "raw":
        reflections, scales = (ops.astype(x, dtype) for x in call_lapack("geqrf", "", a, failure="lapack_memory"))
        return ops.matrix_transpose(reflections), ops.squeeze(scales, -1)
    r, *q = _narrowed(factorizations.qr(a, vectors=mode != "r", full=mode == "complete"), dtype)
    return _QRResult(*q, r) if q else r


def rounding_noise(a: Node, dtype: DType) -> Node:
    """The share of the largest singular value below which the others mean nothing."""
    return ops.astype(ops.size(value=greatest(*a.shape[-2:])), real_dtype(dtype)) * float(np.finfo(dtype).eps)


def least_squares(a: Node, b: Node, cutoff: Node) -> list[Node]:
    """As `factorizations.lstsq`, for a `b` that may be a vector. The residuals have no elements unless they hold."""
    columns = ops.expand_dims(b, 1) if b.ndim == 1 else b
    check_matrices(a, stack=False)
    check_matrices(columns, stack=False)
    if not require(a.shape[0] == b.shape[0]):
        raise LinAlgError("Incompatible dimensions")
    x, residuals, s, rank = ops.unpack(factorizations.lstsq(a, columns, ops.astype(cutoff, real_dtype(a.dtype))))
    m, n = a.shape
    most = residuals.size * least(greatest(m - n, 0), 1)
    holds = ops.astype(ops.equal(ops.astype(rank, INT64), ops.size(value=n)), INT64)
    count = 0 if same(most, 0) else ops.size_from(holds * ops.size(value=most), residuals.size)
    return [ops.squeeze(x, 1) if b.ndim == 1 else x, span_of(residuals, 0, 0, count), rank, s]


@implements(np.linalg.lstsq, settles=True)
def lstsq(a: Node, b: Node, rcond: Node | None = None) -> tuple[Node, ...]:
    check_matrices(a, stack=False)
    (a, b), dtype = in_double(a, b)
    x, residuals, rank, s = least_squares(a, b, rounding_noise(a, FLOAT64) if rcond is None else rcond)
    return ops.astype(x, dtype), ops.astype(residuals, real_dtype(dtype)), rank, ops.astype(s, real_dtype(dtype))


@implements(np.linalg.pinv, settles=True)
def pinv(a: Node, rcond: Node | None = None, hermitian: bool = False, *, rtol: Operand | None = NO_VALUE) -> Node:
    if rcond is not None and rtol is not NO_VALUE:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    check_matrices(a, square=hermitian)
    (a,), dtype = in_double(hermitian_from(a, lower=True) if hermitian else a)
    if rcond is None:
        rcond = rounding_noise(a, dtype) if rtol is None else as_node(1e-15 if rtol is NO_VALUE else rtol)
    inverse, _ = ops.unpack(factorizations.pinv(a, ops.const(0.0, FLOAT64), ops.astype(rcond, FLOAT64)))
    return ops.astype(inverse, dtype)


@implements(np.linalg.matrix_rank, settles=True)
def matrix_rank(A: Node, tol: Node | None = None, hermitian: bool = False, *, rtol: Node | None = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if A.ndim < 2:
        return ops.Weak(ops.minimum(ops.sum(ops.astype(ops.not_equal(A, 0), INT64)), 1))
    s = svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        share = ops.expand_dims(rounding_noise(A, s.dtype) if rtol is None else rtol, -1)
        limit = ops.mul(*ops.promote(factorizations.largest(s), share))
    else:
        limit = ops.expand_dims(tol, -1)
    return ops.sum(ops.astype(ops.less(*ops.promote(limit, s)), INT64), axes=-1)


@implements(np.linalg.cond, settles=True)
def cond(x: Node, p: float | str | None = None) -> Node:
    check_matrices(x, square=p not in (None, 2, -2))
    if not require(least(*x.shape[-2:]) > 0):
        raise LinAlgError("cond is not defined on empty arrays")
    if p in (None, 2, -2):
        s = svdvals(x)
        first, last = (ops.squeeze(span_of(s, -1, k, 1), -1) for k in (0, s.shape[-1] - 1))
        ratio = last / first if p == -2 else first / last
    else:
        (wide,), dtype = in_double(x)
        lu, pivots, info = call_lapack("getrf", "", wide)
        inverse, _ = call_lapack("getrs", "N", lu, pivots, ops.linalg.identity_like(wide))
        inverse = ops.where(ops.expand_dims(ops.equal(info, 0), (-2, -1)), inverse, math.nan)
        ratio = ops.astype(matrix_norm(wide, ord=p) * matrix_norm(inverse, ord=p), real_dtype(dtype))
    has_nan = ops.max(ops.not_equal(x, x), axes=(-2, -1))
    return ops.where(ops.isnan(ratio) & ~has_nan, math.inf, ratio)
