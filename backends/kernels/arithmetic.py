"""The graph's elementwise ops in terms of the loop IR's instructions, which know nothing of NumPy's edge cases."""

import operator
from collections.abc import Callable

import numpy as np

from graphc.ir import BOOL, FLOAT32, FLOAT64, INT64, DType, is_float, is_half
from graphc.ops.casts import truncation_dtype

from ..loops.builder import Variable
from ..loops.ir import Value


def apply(op: str, dtype: DType, *args: Value) -> Value:
    builder = args[0].builder
    if op == "cast":
        return convert(args[0], dtype)
    if op == "bitcast":
        return args[0].bits_as(dtype)
    if op == "where":
        return builder.where(*args)
    if is_half(args[0].dtype):
        return convert(apply(op, BOOL if dtype == BOOL else FLOAT32, *(x.to(FLOAT32) for x in args)), dtype)
    lanes = max(x.lanes for x in args)
    special = (_FLOAT if is_float(args[0].dtype) else _BOOL if args[0].dtype == BOOL else _INTEGER).get(op)
    return special(*(builder.splat(x, lanes) for x in args)) if special else builder.op(op, *args)


def convert(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if is_half(x.dtype):
        return convert(x.to(FLOAT32), dtype)
    if is_half(dtype):
        return (x if is_float(x.dtype) else x.to(FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)).to(dtype)
    if dtype == BOOL:
        return x.differs(0)
    if not is_float(x.dtype) or is_float(dtype):
        return x.to(dtype)
    where, signed = x.builder.where, truncation_dtype(dtype)
    if dtype == np.uint64:
        x = where(x >= 2.0**63, x - 2.0**64, x)
    least = float(np.iinfo(signed).min)
    return where(abs(x) < -least, x, least).to(signed).to(dtype)


def _keeping_nan(pick: str) -> Callable[[Value, Value], Value]:
    def extreme(a: Value, b: Value) -> Value:
        if b.op == "const":
            a, b = b, a
        picked = getattr(a.builder, pick)(a, b)
        return picked if a.op == "const" and not np.isnan(a.detail).any() else a.builder.where(a.differs(a), a, picked)

    return extreme


def _sign(x: Value) -> Value:
    where, zero = x.builder.where, x.builder.like(0, x)
    rest = where(x.equals(0), zero, x) if is_float(x.dtype) else zero
    return where(x > 0, 1, rest if x.dtype.kind == "u" else where(x < 0, -1, rest))


def _opposed(remainder: Value, divisor: Value) -> Value:
    """Where C's division, which rounds towards zero, differs from Python's, which rounds down."""
    return remainder.differs(0) & ((remainder < 0) ^ (divisor < 0))


def _float_mod(a: Value, b: Value) -> Value:
    builder = a.builder
    remainder = builder.op("fmod", a, b)
    adjusted = builder.where(_opposed(remainder, b), remainder + b, remainder)
    return builder.where(remainder.equals(0), builder.op("copysign", 0, b), adjusted)


def _float_floor_div(a: Value, b: Value) -> Value:
    builder = a.builder
    remainder = builder.op("fmod", a, b)
    quotient = (a - remainder) / b - _opposed(remainder, b).to(a.dtype)
    floor = builder.op("floor", quotient)
    rounded = floor + (quotient - floor > 0.5).to(a.dtype)
    return builder.where(
        b.equals(0), a / b, builder.where(quotient.equals(0), builder.op("copysign", 0, a / b), rounded)
    )


def _safe_divisor(b: Value) -> Value:
    """Dividing by 0 traps, and so does dividing the least integer by -1."""
    return b.builder.where(b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0), 1, b)


def _integer_fmod(a: Value, b: Value) -> Value:
    return a.builder.op("remainder", a, _safe_divisor(b))


def _integer_mod(a: Value, b: Value) -> Value:
    remainder = _integer_fmod(a, b)
    return a.builder.where(_opposed(remainder, b), remainder + b, remainder)


def _integer_floor_div(a: Value, b: Value) -> Value:
    builder = a.builder
    quotient = builder.op("divide", a, _safe_divisor(b))
    if a.dtype.kind == "i":
        quotient = builder.where(b.equals(-1), -a, quotient - _opposed(a - quotient * b, b).to(a.dtype))
    return builder.where(b.equals(0), 0, quotient)


def _integer_pow(base: Value, exponent: Value) -> Value:
    builder, negative = base.builder, exponent < 0
    result, square = Variable(builder.like(1, base)), Variable(base)
    bits = Variable(builder.where(negative, exponent & 1, exponent))
    with builder.forever():
        builder.leave_if(~builder.any(bits.get().differs(0)))
        result.set(builder.where((bits.get() & 1).differs(0), result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return builder.where(negative & _integer_abs(base).differs(1), 0, result.get())


def _integer_abs(x: Value) -> Value:
    return x.builder.where(x < 0, -x, x)


def _shift(op: str) -> Callable[[Value, Value], Value]:
    def shift(x: Value, places: Value) -> Value:
        builder, bits = x.builder, 8 * x.dtype.itemsize
        fits = places.bits_as(f"u{x.dtype.itemsize}") < bits
        shifted = builder.op(op, x, builder.where(fits, places, bits - 1))
        return shifted if op == "shift_right" and x.dtype.kind == "i" else builder.where(fits, shifted, 0)

    return shift


def wrapped_index(index: Value, size: int) -> Value:
    """Counts a negative index from the end."""
    wide = index.to(INT64)
    return wide.builder.where(wide < 0, wide + size, wide) if index.dtype.kind == "i" else wide


_FLOAT: dict[str, Callable[..., Value]] = {
    "maximum": _keeping_nan("greatest"),
    "minimum": _keeping_nan("least"),
    "sign": _sign,
    "mod": _float_mod,
    "floor_div": _float_floor_div,
}
_INTEGER: dict[str, Callable[..., Value]] = {
    "maximum": lambda a, b: a.builder.greatest(a, b),
    "minimum": lambda a, b: a.builder.least(a, b),
    "fma": lambda a, b, c: a * b + c,
    "sign": _sign,
    "abs": _integer_abs,
    "mod": _integer_mod,
    "fmod": _integer_fmod,
    "floor_div": _integer_floor_div,
    "pow": _integer_pow,
    "shift_left": _shift("shift_left"),
    "shift_right": _shift("shift_right"),
}
_BOOL: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(["add", "maximum"], operator.or_),
    **dict.fromkeys(["mul", "minimum"], operator.and_),
}
