"""How each routine is called for one set of matrices. The NumPy evaluator and the native lowering both obey this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from graphc.errors import DTypeError, ShapeError
from graphc.ir import INT32, Dim, DType, is_complex, real_dtype
from graphc.ir.sizes import greatest, least, require, require_same

ROUNDED_UP = 1 + 2**-22
"""A routine gives the length of a workspace as a float, which may have been rounded down."""


@dataclass(frozen=True, eq=False)
class Matrix:
    """An operand or a result, stored by columns."""

    dtype: DType
    rows: Dim
    columns: Dim = 1

    @property
    def with_stride(self) -> tuple["Matrix", Dim]:
        return self, greatest(self.rows, 1)


@dataclass(frozen=True, eq=False)
class Workspace:
    dtype: DType
    length: Dim | None = None
    """With None the routine is asked first, and answers in the first element."""

    @property
    def with_length(self) -> tuple["Workspace", "LengthOf"]:
        return self, LengthOf(self)


class LengthOf(NamedTuple):
    workspace: Workspace


Argument: TypeAlias = str | Dim | np.generic | Matrix | Workspace | LengthOf
"""Each is passed by reference: a letter, a number, or memory."""


class Call(NamedTuple):
    name: str
    """Without the letter for the dtype."""
    arguments: Sequence[Argument]
    """Without the last, `info`."""
    results: Sequence[Matrix]
    """An operand among them is overwritten, and so the routine is given a copy."""
    destroyed: Sequence[Matrix] = ()
    """Other operands that it needs copies of."""
    pivots: Matrix | None = None
    """An operand that the routine takes for row numbers unchecked. It is clamped first."""

    @property
    def workspaces(self) -> list[Workspace]:
        return [argument for argument in self.arguments if isinstance(argument, Workspace)]


def _expect(matrix: Matrix, dtype: DType, rows: Dim, columns: Dim) -> None:
    if matrix.dtype != dtype:
        raise DTypeError(f"LAPACK needs {dtype.name} here, not {matrix.dtype.name}")
    if not require_same((matrix.rows, matrix.columns), (rows, columns)):
        raise ShapeError(f"LAPACK needs a {rows} by {columns} matrix here, not {matrix.rows} by {matrix.columns}")


def _order(a: Matrix) -> Dim:
    _expect(a, a.dtype, a.rows, a.rows)
    return a.rows


def _either(a: Matrix, real: str, complex: str) -> str:
    return complex if is_complex(a.dtype) else real


def _real_work(a: Matrix, length: Dim | None = None) -> list[Workspace]:
    """What only the complex routines take."""
    return [Workspace(real_dtype(a.dtype), length)] * is_complex(a.dtype)


def _eigen_work(a: Matrix) -> list[Argument]:
    return [part for work in (Workspace(a.dtype), *_real_work(a), Workspace(INT32)) for part in work.with_length]


def _getrf(job: str, a: Matrix) -> Call:
    pivots = Matrix(INT32, least(a.rows, a.columns))
    return Call("getrf", [a.rows, a.columns, *a.with_stride, pivots], [a, pivots])


def _getrs(job: str, lu: Matrix, pivots: Matrix, b: Matrix) -> Call:
    _expect(pivots, INT32, n := _order(lu), 1)
    _expect(b, lu.dtype, n, b.columns)
    return Call("getrs", [job, n, b.columns, *lu.with_stride, pivots, *b.with_stride], [b], pivots=pivots)


def _potrf(job: str, a: Matrix) -> Call:
    return Call("potrf", [job, _order(a), *a.with_stride], [a])


def _trtrs(job: str, a: Matrix, b: Matrix) -> Call:
    _expect(b, a.dtype, n := _order(a), b.columns)
    return Call("trtrs", [*job, n, b.columns, *a.with_stride, *b.with_stride], [b])


def _syevd(job: str, a: Matrix) -> Call:
    values = Matrix(real_dtype(a.dtype), _order(a))
    return Call(_either(a, "syevd", "heevd"), [*job, a.rows, *a.with_stride, values, *_eigen_work(a)], [values, a])


def _syevr(job: str, a: Matrix, *, span: Sequence[int] = ()) -> Call:
    """`span` has the numbers of the first and the last eigenvalue that are wanted."""
    n, real = _order(a), real_dtype(a.dtype)
    if span and not (len(span) == 2 and 0 <= span[0] <= span[1] and require(span[1] < n)):
        raise ShapeError(f"a matrix of order {n} has no eigenvalues {list(span)}")
    first, last = span or (0, n - 1)
    values, vectors = Matrix(real, n), Matrix(a.dtype, n, last - first + 1 if job[0] == "V" else 0)
    zero, found, support = real.type(0), Workspace(INT32, 1), Workspace(INT32, 2 * n + 2)
    choice = job[0], "I" if span else "A", job[1], n, *a.with_stride, zero, zero, first + 1, last + 1, zero
    arguments = [*choice, found, values, *vectors.with_stride, support, *_eigen_work(a)]
    return Call(_either(a, "syevr", "heevr"), arguments, [values, vectors], [a])


def _sygvd(job: str, a: Matrix, b: Matrix) -> Call:
    _expect(b, a.dtype, n := _order(a), n)
    values = Matrix(real_dtype(a.dtype), n)
    arguments = [int(job[0]), *job[1:], n, *a.with_stride, *b.with_stride, values, *_eigen_work(a)]
    return Call(_either(a, "sygvd", "hegvd"), arguments, [values, a], [b])


def _gesdd(job: str, a: Matrix) -> Call:
    k = least(m := a.rows, n := a.columns)
    left, right = {"A": (m, n), "S": (k, k), "N": (0, 0)}[job]
    u, s, vh = Matrix(a.dtype, m, left), Matrix(real_dtype(a.dtype), k), Matrix(a.dtype, right, n)
    real_work = _real_work(a, k * (7 if job == "N" else 2 * (m + n) + 3 * k + 7))
    work: list[Argument] = [*Workspace(a.dtype).with_length, *real_work, Workspace(INT32, 8 * k)]
    return Call("gesdd", [job, m, n, *a.with_stride, s, *u.with_stride, *vh.with_stride, *work], [u, s, vh], [a])


def _geqrf(job: str, a: Matrix) -> Call:
    scales = Matrix(a.dtype, least(a.rows, a.columns))
    return Call("geqrf", [a.rows, a.columns, *a.with_stride, scales, *Workspace(a.dtype).with_length], [a, scales])


def _orgqr(job: str, a: Matrix, scales: Matrix) -> Call:
    _expect(scales, a.dtype, scales.rows, 1)
    if not (require(a.rows >= a.columns) and require(a.columns >= scales.rows)):
        raise ShapeError(f"{scales.rows} reflections do not give a {a.rows} by {a.columns} matrix")
    work = Workspace(a.dtype).with_length
    return Call(_either(a, "orgqr", "ungqr"), [a.rows, a.columns, scales.rows, *a.with_stride, scales, *work], [a])


def _gelsd(job: str, a: Matrix, b: Matrix, cutoff: Matrix) -> Call:
    _expect(b, a.dtype, greatest(m := a.rows, n := a.columns), b.columns)
    _expect(cutoff, real_dtype(a.dtype), 1, 1)
    s, rank = Matrix(cutoff.dtype, least(m, n)), Matrix(INT32, 1)
    work: list[Argument] = [*Workspace(a.dtype).with_length, *_real_work(a), Workspace(INT32)]
    return Call("gelsd", [m, n, b.columns, *a.with_stride, *b.with_stride, s, cutoff, rank, *work], [b, s, rank], [a])


ROUTINES: dict[str, tuple[Callable[..., Call], str]] = {
    "getrf": (_getrf, ""),
    "getrs": (_getrs, "[NTC]"),
    "potrf": (_potrf, "[LU]"),
    "trtrs": (_trtrs, "[LU][NTC][NU]"),
    "syevd": (_syevd, "[NV][LU]"),
    "syevr": (_syevr, "[NV][LU]"),
    "sygvd": (_sygvd, "[123][NV][LU]"),
    "gesdd": (_gesdd, "[ASN]"),
    "geqrf": (_geqrf, ""),
    "orgqr": (_orgqr, ""),
    "gelsd": (_gelsd, ""),
}
"""Each with the pattern of its `job`: the letters that are its first arguments."""
