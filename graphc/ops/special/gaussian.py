"""The complement of the error function, the normal distribution, and their inverses."""

import math

from graphc.ir import Node

from ..arithmetic import copysign, sqrt, trunc
from ..logic import equal, where
from ..transcendental import exp, log, log1p
from .coefficients import ERFCX, ERFINV_MIDDLE, ERFINV_TAIL
from .polynomials import in_double, magnitude, polynomial

_ROOT_OF_TWO = math.sqrt(2)
_OUT_OF_RANGE = 28
"""From here on exp(x * x) is infinite, and its reciprocal 0."""


def _scaled_tail(x: Node) -> Node:
    """erfcx, for x >= 0."""
    return polynomial(1 - 7.5 / (x + 3.75), ERFCX) * (0.5 / (x + 0.5))


def _exp_of_square(x: Node, sign: int) -> Node:
    """For x >= 0. The square of the leading digits is exact; a rounded square would cost hundreds of ulp."""
    x = where(x > _OUT_OF_RANGE, _OUT_OF_RANGE, x)
    high = trunc(x * 2.0**21) * 2.0**-21
    return exp(high * high * sign) * polynomial((x - high) * (x + high) * sign, (1 / 6, 1 / 2, 1, 1))


def _tail(x: Node) -> Node:
    return _scaled_tail(x) * _exp_of_square(x, -1)


@in_double
def erfc(x: Node) -> Node:
    tail = _tail(magnitude(x))
    return where(x < 0, 2 - tail, where(equal(x, 0), 1 - x * (2 / math.sqrt(math.pi)), tail))


@in_double
def erfcx(x: Node) -> Node:
    """exp(x * x) * erfc(x)"""
    tail = _scaled_tail(magnitude(x))
    return where(x < 0, 2 * _exp_of_square(where(x < 0, -x, 0), 1) - tail, tail)


@in_double
def ndtr(x: Node) -> Node:
    """The standard normal distribution function."""
    return erfc(x * -math.sqrt(0.5)) * 0.5


@in_double
def log_ndtr(x: Node) -> Node:
    size = magnitude(x) * math.sqrt(0.5)
    half = _scaled_tail(size) * 0.5
    return where(x < 0, log(half) - x * 0.5 * x, log1p(-half * _exp_of_square(size, -1)))


def _inverse(x: Node, room: Node) -> Node:
    """erfinv(x), given 1 - x * x, which a caller may know better than x says."""
    w = -log(room)
    root = sqrt(where(w > 12, w, 12))
    tail = copysign(root * polynomial(1 / sqrt(root) - 0.375, ERFINV_TAIL), x)
    return where(w > 12, where(w < math.inf, tail, x * w), x * polynomial(w - 6, ERFINV_MIDDLE))


@in_double
def erfinv(x: Node) -> Node:
    return _inverse(x, (1 - x) * (1 + x))


@in_double
def erfcinv(q: Node) -> Node:
    return _inverse(1 - q, q * (2 - q))


@in_double
def ndtri(p: Node) -> Node:
    """The inverse of `ndtr`."""
    return _inverse(2 * p - 1, 4 * p * (1 - p)) * _ROOT_OF_TWO
