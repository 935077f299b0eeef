"""C's `fmod`, which is exact."""

import math

from ..ir import Value
from .floats import copysign, fma, format_of, patched, where
from .libm import from_libm


def fmod(x: Value, y: Value, *, fused: bool) -> Value:
    """While every integer is a float, a rounded quotient is at most 1 too large, and what it leaves is a float too."""
    if not fused:
        return from_libm("fmod", x, y)
    dividend, divisor = abs(x), abs(y)
    quotient = x.builder.op("trunc", dividend / divisor)
    rest = fma(-quotient, divisor, dividend)
    result = copysign(where(rest < 0, rest + divisor, rest), x)
    is_usual = (quotient < 2.0 ** (format_of(x).fraction_bits + 1)) & (divisor < math.inf)
    return patched(result, ~is_usual, lambda: from_libm("fmod", x, y))
