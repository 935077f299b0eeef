"""Counter-based random bits: Threefry-2x32 with 20 rounds (Salmon et al., 2011)."""

import math

import numpy as np

from graphc.errors import DTypeError
from graphc.ir import FLOAT32, FLOAT64, DType, Node, Shape

from .arithmetic import sqrt
from .casts import astype
from .composite import composite
from .logic import equal, where
from .sources import iota
from .transcendental import cos, log
from .views import reshape_to

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _words(x: Node) -> tuple[Node, Node]:
    return astype(x >> 32, np.uint32), astype(x, np.uint32)


@composite()
def threefry(key: Node, offset: Node, *, shape: Shape) -> tuple[Node, Node]:
    """Two uint32 words for each element, whose counter is `offset` plus its position in C order."""
    if any(operand.dtype != np.uint64 or operand.shape for operand in (key, offset)):
        raise DTypeError(f"threefry needs two uint64 scalars, not {key.type} and {offset.type}")
    keys = [*_words(key)]
    keys.append(keys[0] ^ keys[1] ^ _PARITY)
    a, b = _words(offset + reshape_to(iota(size=math.prod(shape), dtype=np.dtype(np.uint64)), shape))
    a, b = a + keys[0], b + keys[1]
    for block in range(1, 6):
        for distance in _ROTATIONS[(block - 1) % 2]:
            a += b
            b = ((b << distance) | (b >> (32 - distance))) ^ a
        a, b = a + keys[block % 3], b + (keys[(block + 1) % 3] + block)
    return a, b


def unit_uniform(a: Node, b: Node, dtype: DType) -> Node:
    """A value in [0, 1): a float64 if `dtype` is that, else a float32. Its whole significand is random."""
    if dtype != FLOAT64:
        return astype(astype(a >> 8, np.int32), FLOAT32) * 2.0**-24
    return (astype(a >> 5, dtype) * 2.0**26 + astype(b >> 6, dtype)) * 2.0**-53


def uniform(a: Node, b: Node, low: Node, high: Node, dtype: DType) -> Node:
    """A value in [low, high), which are float64."""
    unit = unit_uniform(a, b, dtype)
    # The product of two float32 values is exact, so a fused multiply-add gives the same sum.
    span = astype(astype(high - low, unit.dtype), FLOAT64)
    values = astype(low + span * astype(unit, FLOAT64), dtype)
    return where(equal(values, astype(high, dtype)), astype(low, dtype), values)


def normal(a: Node, b: Node, mean: Node, std: Node, dtype: DType) -> Node:
    """By Box and Muller's method, in float64. The half step keeps the logarithm finite."""
    radius = sqrt(log((astype(a, FLOAT64) + 0.5) * 2.0**-32) * -2)
    return astype(mean + std * (radius * cos(astype(b, FLOAT64) * (math.tau / 2**32))), dtype)
