"""The gamma function, its logarithm and that one's derivative.

A small argument is moved next to 2 by the recurrence, a large one takes Stirling's series, and a negative one is
reflected.
"""

import functools
import math
import operator
from typing import NamedTuple

from graphc.ir import Node

from ..arithmetic import abs, floor, rint
from ..logic import equal, where
from ..transcendental import exp, log, sin, tan
from .coefficients import LOG_GAMMA
from .polynomials import in_double, polynomial

_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510
"""Those of even index, from 2 on."""
_LARGE = 10
_EXACT_FACTORIALS = 24
_OVERFLOWS = 200


class _Reduced(NamedTuple):
    """gamma(x) = exp(exponent) * product / divisor"""

    exponent: Node
    product: Node
    divisor: Node


def _reduced(x: Node, limit: int) -> _Reduced:
    """For x from -1/2 up to `limit`. Any beyond is taken for 2."""
    x = where(x >= limit, 2, x)
    n = rint(x)
    product = functools.reduce(operator.mul, [where(n >= k + 2, x - k, 1) for k in range(1, limit - 1)])
    divisor = where(n < 2, x, 1) * where(n < 1, x + 1, 1)
    return _Reduced((x - n) * polynomial(x - n, LOG_GAMMA), product, divisor)


def _stirling(x: Node) -> Node:
    """What the logarithm has beyond (x - 1/2) log(x) - x + log(2 pi) / 2."""
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    inverse = 1 / x
    return polynomial(inverse * inverse, terms[::-1]) * inverse


def _reflection(x: Node) -> tuple[Node, Node]:
    """The operand to go on with, and |gamma(x) gamma(-x)| if that is -x, or else 1."""
    is_reflected = x < -0.5
    safe = where(is_reflected, x, -0.5)
    return where(is_reflected, -x, x), where(is_reflected, math.pi / abs(safe * sin((safe - rint(safe)) * math.pi)), 1)


@in_double
def log_gamma(x: Node) -> Node:
    """The logarithm of the magnitude."""
    size, reflection = _reflection(x)
    near, large = _reduced(size, _LARGE), where(size < _LARGE, _LARGE, size)
    logarithm = log(where(size < _LARGE, near.product * abs(near.divisor), size))
    small = near.exponent + where(rint(size) < 2, -logarithm, logarithm)
    far = (large - 0.5) * (logarithm - 1) + (_stirling(large) + (math.log(2 * math.pi) - 1) / 2)
    plain = where(size < _LARGE, small, far)
    return where(x < -0.5, where(equal(x, rint(x)), math.inf, log(reflection) - plain), plain)


@in_double
def gamma(x: Node) -> Node:
    size, reflection = _reflection(x)
    near, is_small = _reduced(size, _EXACT_FACTORIALS), size < _EXACT_FACTORIALS
    large = where(is_small, _EXACT_FACTORIALS, where(size > _OVERFLOWS, _OVERFLOWS, size))
    # gamma(size) is first * second, and neither overflows.
    second = where(is_small, 1, large ** (large * 0.5 - 0.25))
    scale = where(is_small, near.product / near.divisor, second * exp(-large) * math.sqrt(2 * math.pi))
    first = exp(where(is_small, near.exponent, _stirling(large))) * scale
    is_positive = x * 0.5 - floor(x * 0.5) < 0.5
    reflected = where(is_positive, reflection, -reflection) / first / second
    return where(x < -0.5, where(equal(x, rint(x)), math.nan, reflected), first * second)


@in_double
def digamma(x: Node) -> Node:
    """Near its zeros only the absolute error is small."""
    size, safe = where(x < 0, 1 - x, x), where(x < 0, x, -0.5)
    large = size + _LARGE
    steps = functools.reduce(operator.add, [1 / (size + k) for k in range(_LARGE - 1, 0, -1)]) + 1 / size
    terms, inverse = [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)], 1 / large
    plain = log(large) - steps - inverse * (0.5 + inverse * polynomial(inverse * inverse, terms[::-1]))
    reflected = where(equal(x, rint(x)), math.nan, plain - math.pi / tan((safe - rint(safe)) * math.pi))
    return where(x < 0, reflected, plain)
