"""Conversions of float16 and bfloat16 as integer code, for CPUs without instructions for them."""

import numpy as np

from graphc.ir import FLOAT16, FLOAT32, FLOAT64, DType, is_half

from .ir import Value

_REBIAS = (127 - 15) << 23
_SMALLEST_NORMAL = 2.0**-14


def convert_half(x: Value, dtype: DType) -> Value:
    """From half precision to float32, or from float32 or float64 to half precision."""
    if is_half(x.dtype):
        bits = x.bits_as(np.uint16).to(np.uint32)
        return _widen_float16(bits) if x.dtype == FLOAT16 else (bits << 16).bits_as(FLOAT32)
    if x.dtype == FLOAT64:
        return _round_to_odd(x).to(dtype)
    narrow = _narrow_to_float16 if dtype == FLOAT16 else _narrow_to_bfloat16
    return narrow(x).to(np.uint16).bits_as(dtype)


def _widen_float16(bits: Value) -> Value:
    where, magnitude = bits.builder.where, bits & 0x7FFF
    normal = (magnitude << 13) + where(magnitude >= 0x7C00, bits.builder.like(2 * _REBIAS, bits), _REBIAS)
    subnormal = (magnitude.bits_as(np.int32).to(FLOAT32) * 2.0**-24).bits_as(np.uint32)
    return (where(magnitude < 0x400, subnormal, normal) | ((bits & 0x8000) << 16)).bits_as(FLOAT32)


def _shifted_to_nearest_even(bits: Value, places: int) -> Value:
    return (bits + ((1 << places - 1) - 1) + ((bits >> places) & 1)) >> places


def _narrow_to_float16(x: Value) -> Value:
    where, magnitude = x.builder.where, abs(x)
    normal = x.builder.least(_shifted_to_nearest_even(magnitude.bits_as(np.uint32) - _REBIAS, 13), 0x7C00)
    # Adding one half lines the bits up so that the addition does the rounding.
    subnormal = (magnitude + 0.5).bits_as(np.uint32) - 0x3F000000
    result = where(x.differs(x), 0x7E00, where(magnitude < _SMALLEST_NORMAL, subnormal, normal))
    return result | ((x.bits_as(np.uint32) >> 16) & 0x8000)


def _narrow_to_bfloat16(x: Value) -> Value:
    bits = x.bits_as(np.uint32)
    return x.builder.where(x.differs(x), (bits >> 16) | 0x40, _shifted_to_nearest_even(bits, 16))


def _round_to_odd(x: Value) -> Value:
    """To float32, in the way that makes a second rounding agree with a direct one."""
    nearest = x.to(FLOAT32)
    truncated = nearest.bits_as(np.uint32) - (abs(nearest.to(FLOAT64)) > abs(x)).to(np.uint32)
    return (truncated | nearest.to(FLOAT64).differs(x).to(np.uint32)).bits_as(FLOAT32)
