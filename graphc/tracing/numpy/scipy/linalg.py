"""`scipy.linalg`. Unlike NumPy, it works in single precision if its operands fit that."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import scipy.linalg

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT32, FLOAT64, INT32, INT64, Node, complex_dtype, is_complex, is_inexact, real_dtype
from graphc.ir.sizes import same
from graphc.ops import factorizations, linalg
from graphc.ops.checks import require
from graphc.ops.complex import imaginary_part, real_part
from graphc.ops.lapack import call_lapack
from graphc.ops.linalg import adjoint, hermitian_from, triangle

from ..factorizations import check_matrices, least_squares, rounding_noise
from ..nodes import as_node, flat, inexact
from ..registry import Nested, implements, static, unsupported

F = TypeVar("F", bound=Callable[..., object])

_TRANSPOSES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _scipys(function: F) -> F:
    return implements(getattr(scipy.linalg, function.__name__), settles=True)(function)


def _finite(x: Node, check: bool) -> Node:
    if not (check and is_inexact(x.dtype)):
        return x
    is_finite = ops.abs(real_part(x)) < math.inf
    return require(
        x, is_finite & (ops.abs(imaginary_part(x)) < math.inf) if is_complex(x.dtype) else is_finite, "not_finite"
    )


def _prepared(*operands: Node, check: bool) -> list[Node]:
    """In the one dtype that LAPACK is given."""
    dtype = np.result_type(FLOAT32, *(FLOAT32 if x.dtype.itemsize <= 2 else x.dtype for x in operands))
    return [ops.astype(_finite(x, check), dtype) for x in operands]


def _on_columns(function: Callable[[Node], Node], b: Node) -> Node:
    return ops.squeeze(function(ops.expand_dims(b, 1)), -1) if b.ndim == 1 else function(b)


def _refuse_stack(name: str, a: Node) -> None:
    if a.ndim > 2:
        raise unsupported(f"{name} of a stack of matrices", "use graphc.vmap")


def _solved(a: Node, b: Node, structure: str | None, lower: bool) -> Node:
    check_matrices(a, square=True)
    match structure:
        case None | "general" | "gen" | "banded":
            return linalg.solve(a, b)
        case "pos" | "positive definite":
            return _through_cholesky(linalg.cholesky(a if lower else adjoint(a)), b)
        case "her" | "hermitian":
            return linalg.solve(hermitian_from(a, lower), b)
        case "sym" | "symmetric":
            return linalg.solve(triangle(a, lower) + ops.matrix_transpose(triangle(a, lower, diagonal=False)), b)
        case "lower triangular" | "upper triangular":
            return linalg.solve_triangular(a, b, lower=structure.startswith("lower"))
    raise unsupported(f"assume_a={structure!r}", "leave it out")


def _through_cholesky(lower: Node, b: Node) -> Node:
    return linalg.solve_triangular(adjoint(lower), linalg.solve_triangular(lower, b, lower=True))


@_scipys
def solve(
    a: Node,
    b: Node,
    lower: bool = False,
    *,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Node:
    if not (is_inexact(a.dtype) or is_inexact(b.dtype)):
        a = inexact(a)
    a, b = _prepared(ops.reshape_to(a, (1,) * (2 - a.ndim) + a.shape), b if b.ndim else flat(b), check=check_finite)
    if transposed and (is_complex(a.dtype) or assume_a not in (None, "general", "gen")):
        raise unsupported("solve with transposed=True, on a complex or a structured matrix,", "pass a.T")
    return _on_columns(lambda b: _solved(ops.matrix_transpose(a) if transposed else a, b, assume_a, bool(lower)), b)


@_scipys
def inv(a: Node, *, check_finite: bool = True, assume_a: str | None = None, lower: bool = False) -> Node:
    (a,) = _prepared(a, check=check_finite)
    check_matrices(a, square=True)
    return _solved(a, linalg.identity_like(a), assume_a, bool(lower))


@_scipys
def det(a: Node, *, check_finite: bool = True) -> Node:
    return linalg.det(ops.astype(_finite(a, check_finite), complex_dtype(FLOAT64) if is_complex(a.dtype) else FLOAT64))


@_scipys
def solve_triangular(
    a: Node,
    b: Node,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Node:
    a, b = _prepared(a, b, check=check_finite)
    if (job := _job(trans)) != "N":
        a, lower = ops.matrix_transpose(a) if job == "T" else adjoint(a), not lower
    return _on_columns(lambda b: linalg.solve_triangular(a, b, lower=bool(lower), unit=bool(unit_diagonal)), b)


def _job(trans: int | str) -> str:
    if trans not in _TRANSPOSES:
        raise ShapeError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return _TRANSPOSES[trans]


@_scipys
def cholesky(a: Node, lower: bool = False, *, check_finite: bool = True) -> Node:
    (a,) = _prepared(a, check=check_finite)
    check_matrices(a, square=True)
    return linalg.cholesky(a) if lower else adjoint(linalg.cholesky(adjoint(a)))


@_scipys
def cho_factor(a: Node, lower: bool = False, *, check_finite: bool = True) -> tuple[Node, bool]:
    """The other triangle keeps the elements of `a`."""
    _refuse_stack("cho_factor", a)
    factor = cholesky(a, lower, check_finite=check_finite)
    return factor + triangle(ops.astype(a, factor.dtype), not lower, diagonal=False), lower


@_scipys
def cho_solve(c_and_lower: Nested, b: Node, *, check_finite: bool = True) -> Node:
    factor, lower = _pair(c_and_lower)
    factor, b = _prepared(as_node(factor), b, check=check_finite)
    return _on_columns(lambda b: _through_cholesky(factor if static(lower) else adjoint(factor), b), b)


def _pair(factorization: Any) -> tuple[object, object]:
    if not isinstance(factorization, tuple | list) or len(factorization) != 2:
        raise ShapeError("the factorization must be the pair that cho_factor or lu_factor returns")
    return factorization[0], factorization[1]


@_scipys
def lu_factor(a: Node, *, check_finite: bool = True) -> tuple[Node, Node]:
    check_matrices(a)
    lu, pivots, _ = call_lapack("getrf", "", *_prepared(a, check=check_finite))
    return lu, ops.squeeze(pivots, -1) - 1


@_scipys
def lu_solve(lu_and_piv: Nested, b: Node, trans: int = 0, *, check_finite: bool = True) -> Node:
    lu, pivots = map(as_node, _pair(lu_and_piv))
    check_matrices(lu, square=True)
    lu, b = _prepared(lu, _finite(b, check_finite), check=False)
    rows = ops.expand_dims(ops.astype(ops.check_index(pivots, size=lu.shape[-1], negative=False), INT32) + 1, -1)
    return _on_columns(lambda b: call_lapack("getrs", _job(trans), lu, rows, b)[0], b)


@_scipys
def eigh(
    a: Node,
    b: Node | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Sequence[int] | None = None,
    driver: str | None = None,
) -> Any:
    check_matrices(a, square=True)
    span = () if subset_by_index is None else tuple(map(int, subset_by_index))
    if driver not in ((None, "gvd") if b is not None else (None, "evr") if span else (None, "evr", "evd")):
        raise unsupported(f"eigh with driver={driver!r}", "leave it out")
    if b is None:
        options = {"lower": bool(lower), "vectors": not eigvals_only, "routine": f"sy{driver or 'evr'}", "span": span}
        w, *v = ops.unpack(factorizations.eigh(*_prepared(a, check=check_finite), **options))
    elif span:
        raise unsupported("eigh with both `b` and `subset_by_index`", "take a slice of the whole result")
    else:
        job = f"{type}{'N' if eigvals_only else 'V'}{'L' if lower else 'U'}"
        column, *v = call_lapack("sygvd", job, *_prepared(a, b, check=check_finite), failure="no_pencil")
        w = ops.squeeze(column, -1)
    return w if eigvals_only else (w, *v)


@_scipys
def eigvalsh(
    a: Node,
    b: Node | None = None,
    *,
    lower: bool = True,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Sequence[int] | None = None,
    driver: str | None = None,
) -> Node:
    options: dict[str, Any] = {"check_finite": check_finite, "subset_by_index": subset_by_index, "driver": driver}
    return eigh(a, b, lower=lower, eigvals_only=True, type=type, **options)


@_scipys
def svd(a: Node, full_matrices: bool = True, compute_uv: bool = True, *, check_finite: bool = True) -> Any:
    (a,) = _prepared(a, check=check_finite)
    s, *vectors = ops.unpack(factorizations.svd(a, vectors=bool(compute_uv), full=bool(full_matrices)))
    return (vectors[0], s, vectors[1]) if compute_uv else s


@_scipys
def svdvals(a: Node, *, check_finite: bool = True) -> Node:
    return svd(a, compute_uv=False, check_finite=check_finite)


@_scipys
def qr(a: Node, *, mode: str = "full", check_finite: bool = True) -> tuple[Node, ...]:
    if mode not in ("full", "economic", "r"):
        raise unsupported(f"qr with mode={mode!r}", "use 'full', 'economic' or 'r'")
    (a,) = _prepared(a, check=check_finite)
    return tuple(reversed(ops.unpack(factorizations.qr(a, vectors=mode != "r", full=mode != "economic"))))


@_scipys
def lstsq(
    a: Node, b: Node, cond: Node | None = None, *, check_finite: bool = True, lapack_driver: str | None = None
) -> tuple[Node | ops.Weak, ...]:
    if lapack_driver not in (None, "gelsd", "gelss"):
        raise unsupported(f"lstsq with lapack_driver={lapack_driver!r}", "leave it out")
    _refuse_stack("lstsq", a)
    a, b = _prepared(a, b, check=check_finite)
    x, residuals, rank, s = least_squares(a, b, ops.const(np.finfo(a.dtype).eps) if cond is None else cond)
    if same(residuals.size, 0):
        residuals = ops.astype(residuals, a.dtype)
    elif b.ndim == 1:
        # SciPy gives a scalar at full rank, and else an empty array. No one value is both.
        residuals = ops.sum(require(residuals, ops.size(value=residuals.size) > 0, "no_residual"))
    return x, residuals, ops.Weak(ops.astype(rank, INT64)), s


@_scipys
def pinv(
    a: Node,
    *,
    atol: Node | None = None,
    rtol: Node | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    check_matrices(a)
    (a,) = _prepared(a, check=check_finite)
    limits = ops.const(0) if atol is None else atol, rounding_noise(a, a.dtype) if rtol is None else rtol
    checked = (ops.astype(require(x, ~(x < 0), "negative_tolerance"), real_dtype(a.dtype)) for x in limits)
    inverse, rank = ops.unpack(factorizations.pinv(a, *checked))
    return (inverse, rank) if return_rank else inverse
