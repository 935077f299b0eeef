"""pow, as exp(y log x) with enough extra precision that a result which is representable comes out exactly."""

from fractions import Fraction
from math import inf, nan

from graphc.ir import FLOAT32, FLOAT64

from ..ir import Value
from . import coefficients
from .exponential import scaled
from .floats import LN2, Rounded, at_least, at_most, copysign, fma, format_of, patched, polynomial, where
from .libm import from_libm
from .logarithm import is_unusual, split

_PAST_FLOAT32 = 200  # an exponent of 2
_PAST_FLOAT64 = 1000  # an exponent of e


def power(x: Value, y: Value, *, fused: bool) -> Value:
    if x.dtype == FLOAT32:
        magnitude = _single_power(abs(x), y)
    else:
        magnitude = _double_power(abs(x), y) if fused else from_libm("pow", abs(x), y)
    return patched(magnitude, is_unusual(x) | ~(abs(y) < inf), lambda: _special_cases(x, y, magnitude))


def _special_cases(x: Value, y: Value, magnitude: Value) -> Value:
    """C99's rules. `magnitude` is |x| ** y wherever x is normal and y is finite."""
    subnormal = (abs(x) > 0) & (abs(x) < format_of(x).smallest_normal)
    magnitude = patched(magnitude, subnormal, lambda: from_libm("pow", abs(x), y))
    at_limit = x.equals(0) | abs(x).equals(inf) | abs(y).equals(inf)
    magnitude = where(at_limit, where((abs(x) > 1) ^ (y > 0), 0, x.builder.like(inf, x)), magnitude)
    whole = _is_whole(y)
    result = where(whole & ~_is_whole(y * 0.5), copysign(magnitude, x), magnitude)
    result = where(x.differs(x) | y.differs(y) | ((x < 0) & (x > -inf) & ~whole), nan, result)
    return where(y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(inf)), 1, result)


def _is_whole(x: Value) -> Value:
    return x.builder.op("rint", x).equals(x)


def _single_power(x: Value, y: Value) -> Value:
    """Works in float64, where short polynomials suffice, and the last cast sees to overflow and subnormals."""
    n, f = (part.to(FLOAT64) for part in split(x))
    s = f / (f + 2)
    exponent = fma(polynomial(s * s, coefficients.SHORT_LOG2), s, n) * y.to(FLOAT64)
    exponent = at_most(at_least(exponent, -_PAST_FLOAT32), _PAST_FLOAT32)
    whole = Rounded(exponent)
    r = exponent - whole.value
    return (fma(polynomial(r, coefficients.SHORT_EXP2), r, 1) * whole.power_of_two()).to(FLOAT32)


def _double_power(x: Value, y: Value) -> Value:
    """Carries each step as a sum of two floats; a name that ends in `_low` is the small one."""
    log, log_low = _long_log(x)
    product = y * log
    product_low = fma(y, log_low, fma(y, log, -product))
    clamped = at_most(at_least(product, -_PAST_FLOAT64), _PAST_FLOAT64)
    return _long_exp(clamped, where(clamped.equals(product), product_low, 0))


def _ln2_pieces(x: Value) -> list[float]:
    return format_of(x).pieces(LN2, 2, spare_bits=format_of(x).exponent_bits)


def _multiply_add(a: Value, b: Value | float, c: Value | float) -> tuple[Value, Value]:
    """a * b + c and its rounding error, where the product is less than half of c."""
    total = fma(a, b, c)
    return total, fma(a, b, c - total)


def _long_log(x: Value) -> tuple[Value, Value]:
    """log(x) to about 64 bits, as n ln(2) + s + s**3 q, where s = f / (1 + f / 2)."""
    n, f = split(x)
    inverse = 1 / fma(f, 0.5, 1)
    s = f * inverse
    s_low = fma(s, f * -0.5, f - s) * inverse
    square = s * s
    cube = square * s
    cube_low = fma(fma(s, s, -square), s, fma(square, s, -cube))
    twelfth, twelfth_low = 1 / 12, float(Fraction(1, 12) - Fraction(1 / 12))
    q, q_low = _multiply_add(polynomial(square, coefficients.POW_LOG), square, twelfth)
    rest, rest_low = _multiply_add(cube, q, s)
    slope = fma(fma(square, 1 / 16, 1 / 4), square, 1)
    rest_low = fma(s_low, slope, fma(cube, q_low + twelfth_low, fma(cube_low, q, rest_low)))
    ln2, ln2_low = _ln2_pieces(x)
    total = fma(n, ln2, rest)
    return total, fma(n, ln2_low, fma(n, ln2, -total) + rest + rest_low)


def _long_exp(x: Value, x_low: Value) -> Value:
    """exp(x + x_low), with an error well under half a unit before the last sum."""
    ln2, ln2_low = _ln2_pieces(x)
    n = Rounded(x, float(1 / LN2)).value
    coarse, fine = fma(n, -ln2, x), fma(n, -ln2_low, x_low)
    r = coarse + fine
    r_low = coarse - r + fine
    head = 1 + r
    tail = fma(polynomial(r, coefficients.EXPM1), r * r, fma(r_low, head, 1 - head + r))
    return scaled(head + tail, n)
