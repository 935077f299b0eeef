"""exp and its kin, and the functions that saturate like it: tanh and erf."""

from graphc.ir import FLOAT32

from ..ir import Value
from . import coefficients
from .floats import (
    LN2,
    Rounded,
    at_least,
    at_most,
    copysign,
    fma,
    format_of,
    patched,
    polynomial,
    with_sign_of,
)
from .libm import from_libm


def exp(x: Value, *, fused: bool) -> Value:
    """exp(x) = exp(r) * 2**n * 2**n.

    Steps of 2 ln 2 keep 2**n normal for every result, so overflow and subnormals come out of the last product with no
    special case. At the low end 2**n is 0, so masked-out inputs meet no subnormal on their way.
    """
    limit = 2 * format_of(x).bias * float(LN2)
    n, r = _reduced(at_most(at_least(x, -limit), limit), ln2s=2)
    return fma(polynomial(r, coefficients.EXP), r, 1) * n.power_of_two() * n.power_of_two()


def exp2(x: Value, *, fused: bool) -> Value:
    x = within_scaling_range(x)
    n = Rounded(x)
    r = x - n.value
    return scaled(fma(polynomial(r, coefficients.EXP2), r, 1), n.value)


def expm1(x: Value, *, fused: bool) -> Value:
    result = copysign(_expm1(at_least(x, -_saturation(x))), x)
    return patched(result, x > format_of(x).bias * float(LN2), lambda: from_libm("expm1", x))


def tanh(x: Value, *, fused: bool) -> Value:
    """With x = r + n ln(2) / 2 and d = r coth(r), tanh(x) = (r + a) / (d + a), where a = (2**n - 1) (d + r) / 2."""
    magnitude = at_most(abs(x), _saturation(x) / 2)
    n = Rounded(magnitude, float(2 / LN2), exponent_offset=-1)
    r = fma(n.value, -float(LN2 / 2), magnitude)  # one piece will do: tanh flattens faster than the error grows
    d = fma(polynomial(r * r, coefficients.COTH), r * r, 1)
    growth = n.power_of_two() - 0.5
    return with_sign_of(fma(growth, d + r, r) / fma(growth, d + r, d), x)


def erf(x: Value, *, fused: bool) -> Value:
    if x.dtype == FLOAT32:
        # Unlike a plain ratio of polynomials, p / (p + q**2) damps their rounding errors near 1, and never exceeds it.
        magnitude = at_most(abs(x), 4)
        p = fma(polynomial(magnitude, coefficients.ERF_ODDS_P), magnitude, magnitude)
        q = fma(polynomial(magnitude, coefficients.ERF_ODDS_Q), magnitude, 1)
        return with_sign_of(p / fma(q, q, p), x)
    magnitude = at_most(abs(x), 6)
    return copysign(_expm1(-fma(polynomial(magnitude, coefficients.ERF), magnitude, magnitude)), x)


def within_scaling_range(exponent: Value) -> Value:
    """Clamps an exponent of 2 to what `scaled` takes, far beyond overflow and underflow."""
    limit = 2 * (format_of(exponent).bias - 2)
    return at_most(at_least(exponent, -limit), limit)


def scaled(x: Value, n: Value) -> Value:
    """x * 2**n for x near 1 and a whole n, in two halves so that the result may overflow or be subnormal."""
    half = Rounded(n, 0.5)
    return x * half.power_of_two() * Rounded(n - half.value).power_of_two()


def _saturation(x: Value) -> float:
    """From here on, exp(-x) vanishes beside 1."""
    return (format_of(x).fraction_bits + 5) * float(LN2)


def _reduced(x: Value, ln2s: int) -> tuple[Rounded, Value]:
    """n and the least r with x = r + n * ln2s * ln(2)."""
    n = Rounded(x, float(1 / (ln2s * LN2)))
    high, low = format_of(x).pieces(ln2s * LN2, 2, spare_bits=format_of(x).exponent_bits)
    return n, fma(n.value, -low, fma(n.value, -high, x))


def _expm1(x: Value) -> Value:
    """For an x whose exponential is normal."""
    n, r = _reduced(x, ln2s=1)
    return fma(fma(polynomial(r, coefficients.EXPM1), r * r, r), n.power_of_two(), n.power_of_two() - 1)
