"""PCG64's arithmetic on 128 bits, in words or in vectors of them."""

from typing import TypeAlias

from graphc.ops.bit_generators import WORD

from ...loops.ir import Value

Wide: TypeAlias = tuple[Value, Value]
"""The low word and the high one."""

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_HALF = 2**32 - 1


def wide_sum(a: Wide, b: Wide) -> Wide:
    low = a[0] + b[0]
    return low, a[1] + b[1] + (low < a[0]).to(WORD)


def _times(x: Wide, factor: int) -> Wide:
    (low, high), (upper, lower) = x, divmod(factor % 2**128, 2**64)
    (a, b), (d, c) = (low & _HALF, low >> 32), divmod(lower, 2**32)
    first = b * c + (a * c >> 32)
    second = a * d + (first & _HALF)
    return (second << 32) | (a * c & _HALF), b * d + (first >> 32) + (second >> 32) + low * upper + high * lower


def pcg_step(state: Wide, increment: Wide) -> Wide:
    return wide_sum(_times(state, _MULTIPLIER), increment)
