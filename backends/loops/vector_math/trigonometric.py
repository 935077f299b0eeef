"""Trigonometric functions and their inverses.

Reducing an angle is exact only with a fused multiply-add, and only up to a limit. The rest is left to libm.
"""

from collections.abc import Callable
from fractions import Fraction
from math import inf, pi

from graphc.ir import FLOAT32, FLOAT64

from ..ir import Value
from . import coefficients
from .floats import PI, Rounded, at_least, at_most, bits_of, fma, format_of, patched, polynomial, where, with_sign_of
from .libm import from_libm

_LARGEST_ANGLE = {FLOAT32: 1e5, FLOAT64: 1e12}


def sin(x: Value, *, fused: bool) -> Value:
    def reduced() -> Value:
        n = Rounded(x, 1 / pi, exponent_offset=1)
        return _signed_sine(_remainder(x, n.value, PI), n)

    return _periodic("sin", x, reduced, fused)


def cos(x: Value, *, fused: bool) -> Value:
    def reduced() -> Value:
        n = Rounded(fma(abs(x), 1 / pi, 0.5), exponent_offset=1)
        return _signed_sine(_remainder(abs(x), n.value - 0.5, PI), n)

    return _periodic("cos", x, reduced, fused)


def tan(x: Value, *, fused: bool) -> Value:
    def reduced() -> Value:
        n = Rounded(x, 2 / pi, exponent_offset=1)
        r = _remainder(x, n.value, PI / 2)
        d = fma(polynomial(r * r, coefficients.COT), r * r, 1)
        odd = _top_bit(n.parity())
        return where(odd, -d, r) / where(odd, r, d)

    return _periodic("tan", x, reduced, fused)


def arctan(x: Value, *, fused: bool) -> Value:
    return with_sign_of(_first_quadrant(abs(x), x.builder.like(1, x)), x)


def arctan2(y: Value, x: Value, *, fused: bool) -> Value:
    angle = _first_quadrant(abs(y), abs(x))
    # Two zeros or two infinities have no ratio.
    undefined = abs(x).equals(abs(y)) & (x.equals(0) | abs(x).equals(inf))
    angle = where(undefined, where(x.equals(0), abs(x), pi / 4), angle)
    return with_sign_of(where(_top_bit(x), pi - angle, angle), y)


def _periodic(name: str, x: Value, reduced: Callable[[], Value], fused: bool) -> Value:
    if not fused:
        return from_libm(name, x)
    return patched(reduced(), abs(x) > _LARGEST_ANGLE[x.dtype], lambda: from_libm(name, x))


def _remainder(x: Value, n: Value, period: Fraction) -> Value:
    for piece in format_of(x).pieces(period, 3):
        x = fma(n, -piece, x)
    return x


def _signed_sine(r: Value, n: Rounded) -> Value:
    """sin(r + n pi)."""
    cube = fma(r * r, r, 0)  # never -0, whose product with the negative polynomial would turn sin(-0) into +0
    sine = fma(polynomial(r * r, coefficients.SIN), cube, r)
    sine = at_most(at_least(sine, -1), 1)  # rounding may overshoot, and arccos or sqrt(1 - s * s) would give NaN
    return (bits_of(sine) ^ n.parity()).bits_as(r.dtype)


def _first_quadrant(y: Value, x: Value) -> Value:
    steep = y > x
    r = where(steep, x, y) / where(steep, y, x)
    angle = fma(polynomial(r * r, coefficients.ARCTAN), r * r * r, r)
    return where(steep, pi / 2 - angle, angle)


def _top_bit(x: Value) -> Value:
    return x.bits_as(f"i{x.dtype.itemsize}") < 0
