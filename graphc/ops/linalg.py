"""Dense linear algebra on stacks of square matrices, by elimination with partial pivoting.

A very small matrix is unrolled into elementwise code on its entries. A larger one is a `scan` over its columns.
Where LAPACK can be called, `execution.lapack` gives it the large ones instead.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphc.errors import ShapeError, UnsupportedError
from graphc.ir import BOOL, INT64, Graph, Node, Precision, TensorType, is_complex, sizes

from . import arithmetic, reductions
from .casts import astype
from .checks import require
from .complex import conjugate, imaginary_part, make_complex, real_part
from .composite import composite
from .control import scan
from .elementwise import COMPLEX, FLOATS, broadcast_shapes, shared_dtype
from .indexing import gather, take_along_axis
from .logic import equal, not_equal, where
from .nested import unpack
from .ordering import argmax
from .products import matrix_transpose
from .slicing import concat, slice_axis, split
from .sources import input, iota
from .subscripts import diagonal, einsum
from .transcendental import log
from .views import broadcast_to, expand_dims, full, or_zeros, positions, squeeze, zeros_like

__all__ = ["cholesky", "det", "diagonal", "einsum", "identity_like", "inv", "slogdet", "solve", "solve_triangular"]

_MAX_UNROLLED = 4


def _order(name: str, a: Node) -> int:
    shared_dtype(name, [a.tensor_type], FLOATS + COMPLEX)
    if a.ndim < 2 or not sizes.require(a.shape[-1] == a.shape[-2]):
        raise ShapeError(f"{name} needs square matrices, not {a.type}")
    return a.shape[-1]


def _is_small(order: int) -> bool:
    return not sizes.is_open(order) and 0 < order <= _MAX_UNROLLED


def _rows_and_columns(a: Node) -> tuple[Node, Node]:
    return positions(a.shape[-2:], 0), positions(a.shape[-2:], 1)


def identity_like(a: Node) -> Node:
    """One identity matrix, of the size and dtype of those in `a`."""
    return astype(equal(*_rows_and_columns(a)), a.dtype)


def adjoint(a: Node) -> Node:
    return conjugate(matrix_transpose(a))


def triangle(a: Node, lower: bool, diagonal: bool = True) -> Node:
    """With zeros elsewhere."""
    row, column = _rows_and_columns(a)[:: 1 if lower else -1]
    return where(row >= column if diagonal else row > column, a, 0)


def hermitian_from(a: Node, lower: bool) -> Node:
    """The whole matrix that one triangle stands for."""
    half = triangle(a, lower, diagonal=False)
    return where(equal(*_rows_and_columns(a)), astype(real_part(a), a.dtype), half + adjoint(half))


def folded(a: Node, lower: bool = True) -> Node:
    """From the gradient of a symmetric matrix to that of the one triangle that was read."""
    return triangle(where(equal(*_rows_and_columns(a)), a, a + matrix_transpose(a)), lower)


def check_real_gradient(node: Node) -> None:
    if is_complex(node.operands[0].dtype):
        raise UnsupportedError(f"{node.op.name} has no gradient for complex matrices")


def _entries(a: Node) -> list[list[Node]]:
    return [split(row, [1] * a.shape[-1], -1) for row in split(a, [1] * a.shape[-1], -2)]


def _line(a: Node, k: Node, axis: int) -> Node:
    """Row or column `k`, with the axis kept."""
    return gather(a, expand_dims(k, 0), axis=axis)


def _repeat(
    step: Callable[..., Sequence[Node]], state: Sequence[Node], count: int, reverse: bool = False
) -> list[Node]:
    """`state = step(*state, k)` for each k below `count`."""
    inputs = [*(input(type=node.type) for node in state), input(type=TensorType(INT64, ()))]
    body = Graph(inputs, step(*inputs), name=step.__name__.strip("_"))
    return unpack(
        scan(*state, iota(size=count), body=body, length=count, carries=len(state), sequences=1, reverse=reverse)
    )


class _Triangle(NamedTuple):
    """A system after elimination."""

    pivots: Node
    """Of shape (..., 1, n)."""
    odd: Node
    """Whether rows were swapped an odd number of times. Of shape (..., 1, 1)."""
    solution: Callable[[], Node]


def _eliminated(a: Node, b: Node) -> _Triangle:
    return (_eliminated_unrolled if _is_small(a.shape[-1]) else _eliminated_in_a_loop)(a, b)


def _multiplier(entry: Node, pivot: Node) -> Node:
    """Below a zero pivot there are only zeros, and nothing is left to eliminate."""
    return entry / where(equal(pivot, 0), 1, pivot)


def _eliminated_unrolled(a: Node, b: Node) -> _Triangle:
    n = a.shape[-1]
    rows = [[*entries, right] for entries, right in zip(_entries(a), split(b, [1] * n, -2))]
    odd = full(rows[0][0].shape, False, BOOL)
    for k in range(n):
        for i in range(k + 1, n):
            swap = arithmetic.abs(rows[i][k]) > arithmetic.abs(rows[k][k])
            odd ^= swap
            for j in range(k, n + 1):
                rows[k][j], rows[i][j] = where(swap, rows[i][j], rows[k][j]), where(swap, rows[k][j], rows[i][j])
        for i in range(k + 1, n):
            factor = _multiplier(rows[i][k], rows[k][k])
            rows[i][k + 1 :] = [own - factor * top for own, top in zip(rows[i][k + 1 :], rows[k][k + 1 :])]

    def solution() -> Node:
        x: dict[int, Node] = {}
        for k in reversed(range(n)):
            x[k] = functools.reduce(arithmetic.sub, [rows[k][j] * x[j] for j in x], rows[k][n]) / rows[k][k]
        return concat(*(x[k] for k in range(n)), axis=-2)

    return _Triangle(concat(*(rows[k][k] for k in range(n)), axis=-1), odd, solution)


def _eliminated_in_a_loop(a: Node, b: Node) -> _Triangle:
    n, row = a.shape[-1], _rows_and_columns(a)[0]

    def eliminate(system: Node, odd: Node, k: Node) -> list[Node]:
        best = argmax(where(row >= k, arithmetic.abs(_line(system, k, -1)), -1), axis=-2, keepdims=True)
        top = take_along_axis(system, best, -2)
        rest = where(equal(row, best), _line(system, k, -2), system)
        reduced = rest - _multiplier(_line(rest, k, -1), _line(top, k, -1)) * top
        return [where(row > k, reduced, where(equal(row, k), top, system)), odd ^ not_equal(best, k)]

    system, odd = concat(broadcast_to(a, (*b.shape[:-1], n)), b, axis=-1), full((*b.shape[:-2], 1, 1), False, BOOL)
    if n:
        system, odd = _repeat(eliminate, [system, odd], n)
    upper, right = slice_axis(system, -1, 0, n), slice_axis(system, -1, n, None)
    pivots = reductions.sum(where(equal(*_rows_and_columns(a)), upper, 0), axes=-2, keepdims=True)
    return _Triangle(pivots, odd, lambda: _substituted(upper, right, lower=False))


def _substituted(a: Node, b: Node, lower: bool, unit: bool = False) -> Node:
    n, row = a.shape[-1], _rows_and_columns(a)[0]

    def substitute(x: Node, a: Node, k: Node) -> list[Node]:
        column = _line(a, k, -1)
        found = _line(x, k, -2) if unit else _line(x, k, -2) / _line(column, k, -2)
        return [where(row > k if lower else row < k, x - column * found, where(equal(row, k), found, x)), a]

    return _repeat(substitute, [b, a], n, reverse=not lower)[0] if n else b


def _substituted_unrolled(a: Node, b: Node, lower: bool, unit: bool) -> Node:
    rows, right, x = _entries(a), split(b, [1] * a.shape[-1], -2), dict[int, Node]()
    for k in range(len(rows))[:: 1 if lower else -1]:
        rest = functools.reduce(arithmetic.sub, [rows[k][j] * x[j] for j in x], right[k])
        x[k] = rest if unit else rest / rows[k][k]
    return concat(*(x[k] for k in sorted(x)), axis=-2)


def _right_side(name: str, a: Node, b: Node) -> Node:
    """`b`, for each matrix of the stack."""
    shared_dtype(name, [a.tensor_type, b.tensor_type])
    if b.ndim < 2 or not sizes.require(b.shape[-2] == _order(name, a)):
        raise ShapeError(f"{name} cannot divide {b.type} by {a.type}")
    return broadcast_to(b, (*broadcast_shapes(name, a.shape[:-2], b.shape[:-2]), *b.shape[-2:]))


def _solve_triangular_vjp(dx: Node, node: Node) -> list[Node]:
    lower, unit = node.attrs.lower, node.attrs.unit
    db = solve_triangular(matrix_transpose(node.operands[0]), dx, lower=not lower, unit=unit)
    return [triangle(-(db @ matrix_transpose(node)), lower, diagonal=not unit), db]


@composite(precision=Precision.FLOAT32, vjp=_solve_triangular_vjp)
def solve_triangular(a: Node, b: Node, *, lower: bool = False, unit: bool = False) -> Node:
    """As `solve`, but only one triangle of `a` is read. If it is `unit`, its diagonal is taken to be ones."""
    b = _right_side("solve_triangular", a, b)
    x = (_substituted_unrolled if _is_small(a.shape[-1]) else _substituted)(a, b, lower, unit)
    return x if unit else require(x, not_equal(diagonal(a, 0, -2, -1), 0), "singular")


def _solve_vjp(dx: Node, node: Node) -> list[Node]:
    db = solve(matrix_transpose(node.operands[0]), dx)
    return [-(db @ matrix_transpose(node)), db]


@composite(precision=Precision.FLOAT32, vjp=_solve_vjp)
def solve(a: Node, b: Node) -> Node:
    """The x for which `a @ x == b`. A call fails if `a` is singular."""
    system = _eliminated(a, _right_side("solve", a, b))
    return require(system.solution(), not_equal(system.pivots, 0), "singular")


def inv(a: Node) -> Node:
    _order("inv", a)
    return solve(a, identity_like(a))


def _pivots_and_sign(name: str, a: Node) -> tuple[Node, Node]:
    _order(name, a)
    pivots, odd, _ = _eliminated(a, slice_axis(a, -1, 0, 0))
    return squeeze(pivots, -2), 1 - 2 * astype(squeeze(odd, (-2, -1)), a.dtype)


def _through_log_det(dy: Node, a: Node) -> Node:
    return expand_dims(dy, (-2, -1)) * matrix_transpose(inv(a))


@composite(precision=Precision.FLOAT32, vjp=lambda dy, node: [_through_log_det(dy * node, *node.operands)])
def det(a: Node) -> Node:
    """The determinant of each matrix."""
    pivots, sign = _pivots_and_sign("det", a)
    return reductions.prod(pivots, axes=-1) * sign


def _slogdet_vjp(gradients: Sequence[Node | None], node: Node) -> list[Node | None]:
    (a,), (d_sign, d_size), (sign, size) = node.operands, gradients, unpack(node)
    if is_complex(a.dtype):  # the sign's angle is the imaginary part of the logarithm
        d_size = make_complex(or_zeros(d_size, size), imaginary_part(or_zeros(d_sign, sign) * sign))
    return [None if d_size is None else _through_log_det(d_size, a)]


@composite(precision=Precision.FLOAT32, vjp=_slogdet_vjp)
def slogdet(a: Node) -> tuple[Node, Node]:
    """The sign of the determinant, and the logarithm of its size."""
    return signed_log_of_product(*_pivots_and_sign("slogdet", a))


def signed_log_of_product(pivots: Node, sign: Node) -> tuple[Node, Node]:
    units = arithmetic.sign(pivots) if is_complex(pivots.dtype) else arithmetic.copysign(1, pivots)
    signs = where(equal(pivots, 0), 0, units)
    return reductions.prod(signs, axes=-1) * sign, reductions.sum(log(arithmetic.abs(pivots)), axes=-1)


def _cholesky_vjp(dy: Node, factor: Node) -> list[Node]:
    check_real_gradient(factor)
    row, column = _rows_and_columns(factor)

    def lower_half(x: Node) -> Node:
        return where(row > column, x, where(equal(row, column), x * 0.5, 0))

    upper = matrix_transpose(factor)
    inner = lower_half(upper @ where(row >= column, dy, 0))
    whole = solve(upper, matrix_transpose(solve(upper, inner)))
    return [lower_half(whole + matrix_transpose(whole))]


@composite(precision=Precision.FLOAT32, vjp=_cholesky_vjp)
def cholesky(a: Node) -> Node:
    """The lower triangle L for which `L @ L.conj().T == a`. Only the lower triangle of `a` is read."""
    n = _order("cholesky", a)
    if n == 0:
        return zeros_like(a)
    factor, refused = (_cholesky_unrolled if _is_small(n) else _cholesky_in_a_loop)(a)
    return require(factor, ~refused, "indefinite")


def _cholesky_unrolled(a: Node) -> tuple[Node, Node]:
    rows = _entries(a)
    refused = full(rows[0][0].shape, False, BOOL)
    for i, own in enumerate(rows):
        for j in range(i + 1):
            left = functools.reduce(arithmetic.sub, [own[k] * conjugate(rows[j][k]) for k in range(j)], own[j])
            own[j] = astype(arithmetic.sqrt(real_part(left)), a.dtype) if i == j else left / rows[j][j]
        refused |= real_part(left) <= 0
        own[i + 1 :] = map(zeros_like, own[i + 1 :])
    return concat(*(concat(*own, axis=-1) for own in rows), axis=-2), refused


def _cholesky_in_a_loop(a: Node) -> tuple[Node, Node]:
    row, column = _rows_and_columns(a)

    def take_column(rest: Node, refused: Node, k: Node) -> list[Node]:
        line = _line(rest, k, -1)
        corner = real_part(_line(line, k, -2))
        if is_complex(a.dtype):
            line = where(equal(row, k), astype(corner, a.dtype), line)
        line = where(row >= k, line / astype(arithmetic.sqrt(corner), a.dtype), 0)
        reduced = where(column > k, rest - line * adjoint(line), rest)
        return [where(equal(column, k), line, reduced), refused | (corner <= 0)]

    factor, refused = _repeat(take_column, [a, full((*a.shape[:-2], 1, 1), False, BOOL)], a.shape[-1])
    return factor, refused
