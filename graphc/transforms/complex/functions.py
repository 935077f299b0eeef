"""Complex math functions on real and imaginary parts, with C's branch cuts, on which the sign of a zero counts.

The inverse functions and `tanh` follow Kahan, "Branch Cuts for Complex Elementary Functions".
"""

import math
from collections.abc import Callable

import numpy as np

from graphc import ops
from graphc.ir import INT32, Node

from .arithmetic import Parts, divide, is_infinite, is_zero, magnitude, multiply, number, select

_MULTIPLIED_POWERS = 100
"""NumPy reaches a whole power below this by squaring."""
_HUGE = 2.0**60


def _times(size: Node, factor: Node) -> Node:
    """An exact zero stays one, even where the size is infinite or NaN."""
    return ops.where(ops.equal(factor, 0), ops.copysign(1, size) * factor, size * factor)


def _without_early_overflow(x: Node) -> tuple[Node, Node]:
    """A smaller exponent, and the factor that makes up for it, since a sine may bring exp(x) back into range."""
    limit = math.floor(math.log(np.finfo(x.dtype).max))
    large = ops.abs(x) > limit
    return ops.where(large, x - ops.copysign(limit, x), x), ops.where(large, math.exp(limit), ops.const(1, x.dtype))


def exp(z: Parts) -> Parts:
    reduced, rest = _without_early_overflow(ops.maximum(z.re, 0))
    size = ops.exp(ops.where(z.re > 0, reduced, z.re))
    angle = ops.where(ops.equal(z.re, -math.inf) & ~(ops.abs(z.im) < math.inf), 0, z.im)
    im = ops.where(ops.equal(angle, 0), angle, size * ops.sin(angle) * rest)
    return Parts(ops.where(ops.equal(z.re, math.inf) & ops.isnan(im), z.re, size * ops.cos(angle) * rest), im)


def expm1(z: Parts) -> Parts:
    half = ops.sin(z.im * 0.5)
    return Parts(ops.expm1(z.re) * ops.cos(z.im) - 2 * half * half, ops.exp(z.re) * ops.sin(z.im))


def log(z: Parts) -> Parts:
    x, y = ops.abs(z.re), ops.abs(z.im)
    first = (x > y) | is_infinite(x)  # infinity wins over NaN
    larger, smaller = select(first, Parts(x, y), Parts(y, x))
    ratio = ops.where(ops.equal(smaller, 0) | is_infinite(larger), 0, smaller / larger)
    return Parts(ops.log(larger) + 0.5 * ops.log1p(ratio * ratio), ops.arctan2(z.im, z.re))


def scaled(z: Parts, factor: float) -> Parts:
    return Parts(z.re * factor, z.im * factor)


def sqrt(z: Parts) -> Parts:
    limits, larger = np.finfo(z.re.dtype), ops.maximum(ops.abs(z.re), ops.abs(z.im))
    # An even power of two keeps the sum below in range, and subnormals from losing digits.
    root = ops.where(larger > float(limits.max) / 4, 0.5, ops.const(1, z.re.dtype))
    root = ops.where(larger < float(limits.tiny) * 4, 2.0**30, root)
    inside = Parts(z.re * (root * root), z.im * (root * root))
    major = ops.sqrt((ops.abs(inside.re) + magnitude(inside)) * 0.5) / root
    minor = ops.where(is_zero(z), 0, ops.abs(z.im) / (2 * major))
    re, im = select(z.re < 0, Parts(minor, major), Parts(major, minor))
    return select(is_infinite(z.im), Parts(ops.abs(z.im), z.im), Parts(re, ops.copysign(im, z.im)))


def power(z: Parts, exponent: Parts) -> Parts:
    known = [ops.value_of(ops.beneath_views(part)) for part in exponent]
    re, im = (value.item() if value is not None and value.size == 1 else None for value in known)
    if re is None or im is None:
        is_whole = ops.equal(exponent.im, 0) & ops.equal(exponent.re, ops.rint(exponent.re))
        is_whole &= ops.abs(exponent.re) < _MULTIPLIED_POWERS
        result = select(is_whole, _any_whole_power(z, exponent.re), exp(multiply(exponent, log(z))))
    elif im == 0 and abs(re) < _MULTIPLIED_POWERS and re == int(re):
        result = _whole_power(z, int(re))
    else:
        result = exp(multiply(exponent, log(z)))
    of_zero = select(exponent.re > 0, number(0, z), number(complex(math.nan, math.nan), z))
    return select(is_zero(exponent), number(1, z), select(is_zero(z), of_zero, result))


def _whole_power(z: Parts, count: int) -> Parts:
    if count < 0:
        return divide(number(1, z), _whole_power(z, -count))
    if count < 2:
        return z if count else number(1, z)
    even = _whole_power(multiply(z, z), count // 2)
    return multiply(z, even) if count % 2 else even


def _any_whole_power(z: Parts, exponent: Node) -> Parts:
    bits, result = ops.astype(ops.abs(exponent), INT32), number(1, z)
    for bit in range(_MULTIPLIED_POWERS.bit_length()):
        product = select(ops.equal(bits & ((1 << bit) - 1), 0), z, multiply(result, z))
        result, z = select(ops.not_equal(bits & (1 << bit), 0), product, result), multiply(z, z)
    return select(exponent < 0, divide(number(1, z), result), result)


def _sinh_and_cosh(x: Node) -> tuple[Node, Node, Node]:
    """Both are still to be multiplied by the third."""
    reduced, rest = _without_early_overflow(x)
    grown = ops.expm1(ops.abs(reduced))
    rising = 0.5 * (grown + 1)
    sinh = ops.where((rest > 1), rising, 0.5 * (grown + grown / (grown + 1)))
    return ops.copysign(sinh, x), ops.where(rest > 1, rising, rising + 0.25 / rising), rest


def sinh(z: Parts) -> Parts:
    odd, even, rest = _sinh_and_cosh(z.re)
    return Parts(_times(ops.cos(z.im), odd) * rest, _times(even, ops.sin(z.im)) * rest)


def cosh(z: Parts) -> Parts:
    odd, even, rest = _sinh_and_cosh(z.re)
    return Parts(even * ops.cos(z.im) * rest, _times(odd, ops.sin(z.im)) * rest)


def tanh(z: Parts) -> Parts:
    odd, even, _ = _sinh_and_cosh(z.re)
    slope = ops.tan(z.im)
    secant = 1 + slope * slope
    divisor = 1 + secant * odd * odd
    far = Parts(ops.sign(z.re), _times(4 * slope / secant, ops.exp(-2 * ops.abs(z.re))))
    return select(ops.abs(z.re) > 22, far, Parts(secant * even * odd / divisor, slope / divisor))


def _turned(function: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    """-i f(iz), for an odd f that commutes with conjugation."""

    def apply(z: Parts) -> Parts:
        im, re = function(Parts(z.im, z.re))
        return Parts(re, im)

    return apply


def cos(z: Parts) -> Parts:
    return cosh(Parts(-z.im, z.re))


def _roots_beside(z: Parts) -> tuple[Parts, Parts]:
    return sqrt(Parts(1 - z.re, -z.im)), sqrt(Parts(1 + z.re, z.im))


def _is_huge(z: Parts) -> Node:
    """Whether 1 is lost beside it, so that an inverse function is its asymptote."""
    return (ops.abs(z.re) > _HUGE) | (ops.abs(z.im) > _HUGE)


def _log_of_twice(z: Parts) -> Node:
    return ops.copysign(log(z).re + math.log(2), z.im)


def arcsin(z: Parts) -> Parts:
    a, b = _roots_beside(z)
    near = Parts(ops.arctan2(z.re, a.re * b.re - a.im * b.im), ops.arcsinh(a.re * b.im - a.im * b.re))
    return select(_is_huge(z), Parts(ops.arctan2(z.re, ops.abs(z.im)), _log_of_twice(z)), near)


def arccos(z: Parts) -> Parts:
    a, b = _roots_beside(z)
    near = Parts(2 * ops.arctan2(a.re, b.re), ops.arcsinh(b.re * a.im - b.im * a.re))
    return select(_is_huge(z), Parts(ops.arctan2(ops.abs(z.im), z.re), -_log_of_twice(z)), near)


def arccosh(z: Parts) -> Parts:
    re, im = arccos(z)
    return Parts(ops.abs(im), ops.copysign(re, z.im))


def arctanh(z: Parts) -> Parts:
    x, y = ops.abs(z.re), z.im
    distance = magnitude(Parts(1 - x, y))
    growth = 4 * (x / distance) / distance
    re = ops.where(growth < math.inf, 0.25 * ops.log1p(growth), 0.5 * (math.log(2) - ops.log(distance)))
    re = ops.where(is_infinite(distance), 0, re)
    im = ops.where(_is_huge(z) & ~ops.isnan(y), math.pi, ops.arctan2(y, 0.5 * ((1 - x) * (1 + x) - y * y)))
    return Parts(ops.copysign(re, z.re), ops.copysign(0.5 * im, y))


sin, tan, arcsinh, arctan = map(_turned, (sinh, tanh, arcsin, arctanh))
