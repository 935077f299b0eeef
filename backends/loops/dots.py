"""The `dot` instruction: `dot(total, left, right)`, where each lane of left and right is a word of packed terms."""

import functools
import operator

import numpy as np

from graphc.ir import DType, is_half
from graphc.target.dots import Dot

from .ir import Value


def word_of(dot: Dot, dtype: DType) -> DType:
    """What holds a lane's terms, the first in its lowest bits."""
    return np.dtype(f"u{dot.terms * dtype.itemsize}")


def add_dot(dot: Dot, total: Value, left: Value, right: Value) -> Value:
    builder = total.builder
    args = total, builder.splat(left, total.lanes), builder.splat(right, total.lanes)
    return builder.pure("dot", args, total.dtype, total.lanes, dot)


def spelled_out(dot: Dot, total: Value, left: Value, right: Value) -> Value:
    """For vectors of a width that the instruction lacks."""

    def term(word: Value, dtype: DType, position: int) -> Value:
        bits = (word >> 8 * dtype.itemsize * position).to(f"u{dtype.itemsize}")
        return (bits.to(np.uint32) << 16).bits_as(dot.total) if is_half(dtype) else bits.bits_as(dtype).to(dot.total)

    products = (term(left, dot.left, at) * term(right, dot.right, at) for at in range(dot.terms))
    return functools.reduce(operator.add, products, total)
