"""Signed integers that are in the order of the values of any dtype, so that one sort serves them all."""

import numpy as np

from graphc.ir import INT32, INT64, DType, is_float

from ....kernels.arithmetic import convert
from ....loops.ir import Value


def key_dtype(dtype: DType) -> DType:
    return INT64 if dtype.itemsize == 8 else INT32


def key_of(x: Value) -> Value:
    """Values that sort as equals have one key: the two zeros, and all NaNs, which come last."""
    key = exact_key(x)
    if not is_float(x.dtype):
        return key
    bits = x.bits_as(_signed(x.dtype)).to(key.dtype)
    magnitude, where = bits & np.iinfo(_signed(x.dtype)).max, x.builder.where
    return where(magnitude > _bits_of(np.inf, x.dtype), nan_key(x.dtype), where(bits < 0, -magnitude, magnitude))


def nan_key(dtype: DType) -> int:
    return _bits_of(np.nan, dtype)


def exact_key(x: Value) -> Value:
    """What `value_of` turns back into the same bits. It differs from the key only for -0.0 and unusual NaNs."""
    wide = key_dtype(x.dtype)
    if is_float(x.dtype):
        return _mirrored(x.bits_as(_signed(x.dtype))).to(wide)
    return x.bits_as(wide) ^ np.iinfo(wide).min if _fills_the_sign(x.dtype) else x.to(wide)


def value_of(key: Value, dtype: DType) -> Value:
    if is_float(dtype):
        return _mirrored(key.to(_signed(dtype))).bits_as(dtype)
    return (key ^ np.iinfo(key.dtype).min).bits_as(dtype) if _fills_the_sign(dtype) else convert(key, dtype)


def _mirrored(bits: Value) -> Value:
    """From sign and magnitude to two's complement, and back."""
    return bits.builder.where(bits < 0, -bits | np.iinfo(bits.dtype).min, bits)


def _fills_the_sign(dtype: DType) -> bool:
    return dtype.kind == "u" and dtype.itemsize >= 4


def _signed(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def _bits_of(number: float, dtype: DType) -> int:
    return int(np.array(number, np.float32).astype(dtype).view(_signed(dtype)))
