"""What the math functions share: the layout of a float, rounding, polynomials, and the cold path."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import floor, frexp

import numpy as np

from graphc.ir import FLOAT32, FLOAT64, DType

from ..builder import Variable
from ..ir import Value

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
LN10 = Fraction("2.302585092994045684017991454684364207601101488628772976033328")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974945")


@dataclass(frozen=True)
class Format:
    """An IEEE 754 binary format."""

    dtype: DType
    fraction_bits: int
    exponent_bits: int

    @property
    def bias(self) -> int:
        return 2 ** (self.exponent_bits - 1) - 1

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    def bits(self, number: float) -> int:
        return int(np.array(number, self.dtype).view(f"u{self.dtype.itemsize}"))

    def pieces(self, number: Fraction, count: int, spare_bits: int = 0) -> list[float]:
        """Positive floats that add up to `number`. All but the last multiply an integer of `spare_bits` exactly."""
        pieces = []
        for _ in range(count - 1):
            unit = Fraction(2) ** (frexp(number)[1] - self.fraction_bits - 1 + spare_bits)
            pieces.append(floor(number / unit) * unit)
            number -= pieces[-1]
        return [*map(float, pieces), float(number)]


_FORMATS = {FLOAT32: Format(FLOAT32, 23, 8), FLOAT64: Format(FLOAT64, 52, 11)}


def format_of(x: Value) -> Format:
    return _FORMATS[x.dtype]


def bits_of(x: Value) -> Value:
    """Unsigned, since AVX2 has no arithmetic shift of 64-bit lanes."""
    return x.bits_as(f"u{x.dtype.itemsize}")


def fma(a: Value, b: Value | float, c: Value | float) -> Value:
    return a.builder.fma(a, b, c)


def where(condition: Value, x: Value | float, y: Value | float) -> Value:
    return condition.builder.where(condition, x, y)


def copysign(magnitude: Value, sign: Value) -> Value:
    return magnitude.builder.op("copysign", magnitude, sign)


def with_sign_of(magnitude: Value, x: Value) -> Value:
    """A shorter `copysign`, for a magnitude whose sign bit is clear."""
    return (bits_of(magnitude) | (bits_of(x) & format_of(x).bits(-0.0))).bits_as(x.dtype)


def at_most(x: Value, high: float) -> Value:
    """NaN stays NaN."""
    return x.builder.least(high, x)


def at_least(x: Value, low: float) -> Value:
    """NaN stays NaN."""
    return x.builder.greatest(low, x)


def polynomial(x: Value, table: Mapping[DType, Sequence[float]]) -> Value:
    """By Horner's rule, which takes the fewest instructions; the other vectors of a wide value hide its latency."""
    *lower, highest = table[x.dtype]
    result = x.builder.like(highest, x)
    for coefficient in reversed(lower):
        result = fma(result, x, coefficient)
    return result


class Rounded:
    """The integer nearest to `x * factor`.

    Adding a number so large that its last bit is worth 1 does the rounding, and leaves the integer in the low bits of
    the sum. The exponent's bias is added with it, so that one shift makes a power of two.
    """

    def __init__(self, x: Value, factor: float = 1, exponent_offset: int = 0) -> None:
        self._format = format_of(x)
        shifter = 1.5 * 2**self._format.fraction_bits + self._format.bias + exponent_offset
        total = x + shifter if factor == 1 else fma(x, factor, shifter)
        self._bits = bits_of(total)
        self.value = total - shifter

    def power_of_two(self) -> Value:
        """2 ** (value + exponent_offset) where that is normal, and 0 for the exponent just below."""
        return (self._bits << self._format.fraction_bits).bits_as(self._format.dtype)

    def parity(self) -> Value:
        """An integer whose top bit is set where value + exponent_offset is even, since the bias is odd."""
        return self._bits << (self._format.fraction_bits + self._format.exponent_bits)


def patched(result: Value, rare: Value, replacement: Callable[[], Value]) -> Value:
    """`result`, but for its `rare` lanes. The replacement is computed only if there are any."""
    variable = Variable(result)
    with result.builder.when(result.builder.any(rare), unlikely=True):
        variable.set(where(rare, replacement(), result))
    return variable.get()
