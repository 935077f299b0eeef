"""Counter-based random bits: Threefry-2x32 with 20 rounds (Salmon et al., 2011)."""

import math

import numpy as np

from graphc.errors import DTypeError
from graphc.ir import Node, Shape

from .casts import astype
from .composite import composite
from .sources import iota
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
