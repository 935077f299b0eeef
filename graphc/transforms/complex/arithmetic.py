"""Complex arithmetic on real and imaginary parts. Products and quotients round as NumPy's do."""

import functools
import math
from typing import NamedTuple

import numpy as np

from graphc import ops
from graphc.ir import Node
from graphc.ir.sizes import is_open, same
from graphc.ops.slicing import span_of

_SHORT = 8


class Parts(NamedTuple):
    """Either may have a shape that only broadcasts to the value's."""

    re: Node
    im: Node


def number(value: complex, like: Parts) -> Parts:
    return Parts(ops.const(value.real, like.re.dtype), ops.const(value.imag, like.re.dtype))


def select(condition: Node, a: Parts, b: Parts) -> Parts:
    return Parts(ops.where(condition, a.re, b.re), ops.where(condition, a.im, b.im))


def is_zero(z: Parts) -> Node:
    return ops.equal(z.re, 0) & ops.equal(z.im, 0)


def is_infinite(x: Node) -> Node:
    return ops.equal(ops.abs(x), math.inf)


def multiply(a: Parts, b: Parts) -> Parts:
    """NumPy's loops over arrays fuse a product into each sum. Its scalars and Python's do not."""
    if not any(part.ndim for part in (*a, *b)):
        return Parts(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)
    return Parts(ops.fma(a.re, b.re, -(a.im * b.im)), ops.fma(a.re, b.im, a.im * b.re))


def divide(a: Parts, b: Parts) -> Parts:
    """Smith's method, in which nothing overflows before the result does."""
    upright = ops.abs(b.re) >= ops.abs(b.im)
    large, small = select(upright, b, Parts(b.im, b.re))
    first, second = select(upright, a, Parts(a.im, a.re))
    ratio = ops.where(is_zero(b), 0, small / large)
    scale = 1 / ops.where(is_zero(b), 0, large + small * ratio)
    across = ops.where(upright, second - first * ratio, first * ratio - second)
    return Parts((first + second * ratio) * scale, across * scale)


def reciprocal(z: Parts) -> Parts:
    upright = ops.abs(z.re) >= ops.abs(z.im)
    large, small = select(upright, z, Parts(z.im, z.re))
    ratio = small / large
    divisor = large + small * ratio
    return Parts(ops.where(upright, 1, ratio) / divisor, -ops.where(upright, ratio, 1) / divisor)


def magnitude(z: Parts) -> Node:
    """Scaling by a power of two keeps the squares in range, and takes no division."""
    x, y, one = ops.abs(z.re), ops.abs(z.im), ops.const(1, z.re.dtype)
    span, total = np.finfo(x.dtype).maxexp, x + y
    limit, far = 2.0 ** (span * 3 // 8), 2.0 ** (span * 11 // 16)
    large, small = total > limit, total < 1 / limit
    scale = ops.where(large, 1 / far, ops.where(small, far, one))
    a, b = x * scale, y * scale
    size = ops.sqrt(ops.fma(a, a, b * b)) * ops.where(large, far, ops.where(small, 1 / far, one))
    return ops.where(ops.equal(x, math.inf) | ops.equal(y, math.inf), math.inf, size)


def sign(z: Parts) -> Parts:
    size = ops.where(is_zero(z), 1, magnitude(z))
    re, im = (ops.where(is_infinite(own), ops.sign(own), own / size) for own in z)
    re = ops.where(is_infinite(z.im), ops.where(is_infinite(z.re), math.nan, ops.zeros_like(re)), re)
    return Parts(re, ops.where(is_infinite(z.re), ops.where(is_infinite(z.im), math.nan, ops.zeros_like(im)), im))


def matmul(a: Parts, b: Parts) -> Parts:
    """Four real products; two if one side is real; or, where that would be mostly overhead, a sum written out."""
    (rows, depth), columns = a.re.shape[-2:], b.re.shape[-1]
    if _is_short(depth) and (_is_short(rows) or _is_short(columns)):
        return _written_out(a, b)
    if _is_nothing(a.im):
        return Parts(a.re @ b.re, a.re @ b.im)
    if _is_nothing(b.im):
        return Parts(a.re @ b.re, a.im @ b.re)
    return Parts(a.re @ b.re - a.im @ b.im, a.re @ b.im + a.im @ b.re)


def _is_short(size: int) -> bool:
    return not is_open(size) and not same(size, 0) and size <= _SHORT


def _is_nothing(x: Node) -> bool:
    value = ops.value_of(ops.beneath_views(x))
    return value is not None and not value.any()


def _written_out(a: Parts, b: Parts) -> Parts:
    re, im = [], []
    for k in range(a.re.shape[-1]):
        (p, q), (r, s) = (span_of(x, -1, k, 1) for x in a), (span_of(x, -2, k, 1) for x in b)
        re += [(p, r), (-q, s)]
        im += [(p, s), (q, r)]
    return Parts(_sum_of_products(re), _sum_of_products(im))


def _sum_of_products(factors: list[tuple[Node, Node]]) -> Node:
    return functools.reduce(lambda total, pair: ops.fma(*pair, total), factors, ops.const(0, factors[0][0].dtype))
