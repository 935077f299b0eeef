"""Logarithms. Each splits x into 2**n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""

from collections.abc import Callable
from math import inf, nan, sqrt

from graphc.ir import FLOAT32, INT32

from ..ir import Value
from . import coefficients
from .floats import LN2, LN10, bits_of, copysign, fma, format_of, patched, polynomial, where


def log(x: Value, *, fused: bool) -> Value:
    return _logarithm(x, _natural)


def log2(x: Value, *, fused: bool) -> Value:
    return _logarithm(x, lambda n, rest: fma(rest, float(1 / LN2), n))


def log10(x: Value, *, fused: bool) -> Value:
    high, low = format_of(x).pieces(LN2 / LN10, 2, spare_bits=format_of(x).exponent_bits)
    return _logarithm(x, lambda n, rest: fma(n, high, fma(rest, float(1 / LN10), n * low)))


def log1p(x: Value, *, fused: bool) -> Value:
    total = x + 1
    n, f = split(total)
    lost = (x - (total - 1)) / total
    result = copysign(_natural(n, _log_near_one(f) + lost), x)
    return patched(result, is_unusual(total), lambda: _at_edges(total))


def split(x: Value) -> tuple[Value, Value]:
    """n and f, for a positive, normal x."""
    layout = format_of(x)
    start = layout.bits(sqrt(0.5))
    if x.dtype == FLOAT32:
        offset = bits_of(x) - start
        n = (offset.bits_as(INT32) >> layout.fraction_bits).to(FLOAT32)
    else:
        # AVX2 cannot convert an int64, so the biased exponent is put in the low bits of a float.
        offset, shifter = bits_of(x) + (layout.bits(1) - start), 2.0**layout.fraction_bits
        n = ((offset >> layout.fraction_bits) | layout.bits(shifter)).bits_as(x.dtype) - (shifter + layout.bias)
    return n, ((offset & (2**layout.fraction_bits - 1)) + start).bits_as(x.dtype) - 1


def is_unusual(x: Value) -> Value:
    """Whether x is anything but positive and normal. The sum moves all such bit patterns below the normal ones."""
    step = 2 ** format_of(x).fraction_bits
    return (bits_of(x) + step).bits_as(f"i{x.dtype.itemsize}") < 2 * step


def _logarithm(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """`combine` makes the result from n and log(1 + f)."""

    def unusual() -> Value:
        shift = format_of(x).fraction_bits
        n, f = split(x * 2.0**shift)
        return where((x > 0) & (x < 1), combine(n - shift, _log_near_one(f)), _at_edges(x))

    n, f = split(x)
    return patched(combine(n, _log_near_one(f)), is_unusual(x), unusual)


def _natural(n: Value, rest: Value) -> Value:
    return fma(n, float(LN2), rest)


def _log_near_one(f: Value) -> Value:
    """log(1 + f) = 2 atanh(s), with s = f / (2 + f). Writing 2 s as f - s f makes the leading term exact."""
    s = f / (f + 2)
    return fma(s, fma(polynomial(s * s, coefficients.LOG), s * s, -f), f)


def _at_edges(x: Value) -> Value:
    """The logarithm of zero, a negative number, infinity or NaN."""
    return where(x.equals(0), -inf, where(x < 0, nan, x))
