"""Dense linear algebra on stacks of square matrices, by elimination with partial pivoting.

A very small matrix is unrolled into elementwise code on its entries. A larger one is a `scan` over its columns.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphc.errors import ShapeError
from graphc.ir import BOOL, INT64, Graph, Node, Precision, TensorType, sizes

from . import arithmetic, reductions
from .casts import astype
from .checks import require
from .composite import composite
from .control import scan
from .elementwise import FLOATS, broadcast_shapes, shared_dtype
from .indexing import gather, take_along_axis
from .logic import equal, not_equal, where
from .nested import unpack
from .ordering import argmax
from .products import matrix_transpose
from .slicing import concat, slice_axis, split
from .sources import input, iota
from .subscripts import diagonal, einsum
from .transcendental import log
from .views import broadcast_to, expand_dims, full, positions, squeeze, zeros_like

__all__ = ["cholesky", "det", "diagonal", "einsum", "identity_like", "inv", "slogdet", "solve"]

_MAX_UNROLLED = 4


def _order(name: str, a: Node) -> int:
    shared_dtype(name, [a.tensor_type], FLOATS)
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

    def substitute(x: Node, upper: Node, k: Node) -> list[Node]:
        column = _line(upper, k, -1)
        found = _line(x, k, -2) / _line(column, k, -2)
        return [where(row < k, x - column * found, where(equal(row, k), found, x)), upper]

    system, odd = concat(broadcast_to(a, (*b.shape[:-1], n)), b, axis=-1), full((*b.shape[:-2], 1, 1), False, BOOL)
    if n:
        system, odd = _repeat(eliminate, [system, odd], n)
    upper, right = slice_axis(system, -1, 0, n), slice_axis(system, -1, n, None)
    pivots = reductions.sum(where(equal(*_rows_and_columns(a)), upper, 0), axes=-2, keepdims=True)
    return _Triangle(pivots, odd, lambda: _repeat(substitute, [right, upper], n, reverse=True)[0] if n else right)


def _solve_vjp(dx: Node, node: Node) -> list[Node]:
    db = solve(matrix_transpose(node.operands[0]), dx)
    return [-(db @ matrix_transpose(node)), db]


@composite(precision=Precision.FLOAT32, vjp=_solve_vjp)
def solve(a: Node, b: Node) -> Node:
    """The x for which `a @ x == b`. A call fails if `a` is singular."""
    shared_dtype("solve", [a.tensor_type, b.tensor_type])
    if b.ndim < 2 or not sizes.require(b.shape[-2] == _order("solve", a)):
        raise ShapeError(f"solve cannot divide {b.type} by {a.type}")
    triangle = _eliminated(a, broadcast_to(b, (*broadcast_shapes("solve", a.shape[:-2], b.shape[:-2]), *b.shape[-2:])))
    return require(triangle.solution(), not_equal(triangle.pivots, 0), "singular")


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
    pivots, sign = _pivots_and_sign("det", a)
    return reductions.prod(pivots, axes=-1) * sign


@composite(
    precision=Precision.FLOAT32,
    vjp=lambda dys, node: [None if dys[1] is None else _through_log_det(dys[1], *node.operands)],
)
def slogdet(a: Node) -> tuple[Node, Node]:
    """The sign of the determinant, and the logarithm of its size."""
    pivots, sign = _pivots_and_sign("slogdet", a)
    signs = where(equal(pivots, 0), 0, arithmetic.copysign(1, pivots))
    return reductions.prod(signs, axes=-1) * sign, reductions.sum(log(arithmetic.abs(pivots)), axes=-1)


def _cholesky_vjp(dy: Node, factor: Node) -> list[Node]:
    row, column = _rows_and_columns(factor)

    def lower_half(x: Node) -> Node:
        return where(row > column, x, where(equal(row, column), x * 0.5, 0))

    upper = matrix_transpose(factor)
    inner = lower_half(upper @ where(row >= column, dy, 0))
    whole = solve(upper, matrix_transpose(solve(upper, inner)))
    return [lower_half(whole + matrix_transpose(whole))]


@composite(precision=Precision.FLOAT32, vjp=_cholesky_vjp)
def cholesky(a: Node) -> Node:
    """The lower triangle L for which `L @ L.T == a`. Only the lower triangle of `a` is read."""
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
            left = functools.reduce(arithmetic.sub, [own[k] * rows[j][k] for k in range(j)], own[j])
            own[j] = arithmetic.sqrt(left) if i == j else left / rows[j][j]
        refused |= left <= 0
        own[i + 1 :] = map(zeros_like, own[i + 1 :])
    return concat(*(concat(*own, axis=-1) for own in rows), axis=-2), refused


def _cholesky_in_a_loop(a: Node) -> tuple[Node, Node]:
    row, column = _rows_and_columns(a)

    def take_column(rest: Node, refused: Node, k: Node) -> list[Node]:
        line = _line(rest, k, -1)
        corner = _line(line, k, -2)
        line = where(row >= k, line / arithmetic.sqrt(corner), 0)
        reduced = where(column > k, rest - line * matrix_transpose(line), rest)
        return [where(equal(column, k), line, reduced), refused | (corner <= 0)]

    factor, refused = _repeat(take_column, [a, full((*a.shape[:-2], 1, 1), False, BOOL)], a.shape[-1])
    return factor, refused
