"""Values as signed integers in the same order, for a maximum or a minimum over the ranks.

MPI's own depends on the order of its operands when one is NaN, and MPICH 4.0 compares unsigned integers as signed.
"""

import numpy as np

from graphc import ops
from graphc.ir import DType, Node, is_float

EXTREMES = "max", "min"


def as_keys(x: Node, mode: str) -> Node:
    """A NaN becomes the key that wins, which reads back as a NaN."""
    signed = np.iinfo(f"int{8 * x.dtype.itemsize}")
    keys = _flipped(ops.bitcast(x, dtype=signed.dtype), x.dtype)
    return ops.where(ops.equal(x, x), keys, signed.max if mode == "max" else signed.min)


def from_keys(keys: Node, dtype: DType) -> Node:
    return ops.bitcast(_flipped(keys, dtype), dtype=dtype)


def _flipped(bits: Node, dtype: DType) -> Node:
    """Its own inverse."""
    signed = np.iinfo(bits.dtype)
    if is_float(dtype):
        return ops.where(bits < 0, ops.bit_xor(bits, signed.max), bits)
    return ops.bit_xor(bits, signed.min) if dtype.kind == "u" else bits
