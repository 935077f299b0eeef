"""The graph's elementwise ops in terms of the loop IR's instructions, which know nothing of NumPy's edge cases."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from graphc.errors import GraphcError
from graphc.ir import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, Op, is_float, is_half, working_dtype
from graphc.ops.casts import truncation_dtype

from ..loops.builder import Builder, Variable
from ..loops.ir import Value
from .registry import Elementwise, lowering_of

_Binary: TypeAlias = Callable[[Value, Value], Value]


def apply(op: Op, dtype: DType, /, *args: Value, **attrs: object) -> Value:
    emit, integers, bools, widens = lowering_of(op, Elementwise)
    if widens:
        builder, lanes, kind = args[0].builder, max(x.lanes for x in args), args[0].dtype.kind
        args = tuple(builder.splat(x, lanes) for x in [x.to(working_dtype(x.dtype)) for x in args])
        emit = (bools if kind == "b" else integers if kind in "iu" else None) or emit
    result: object = emit(*args, **attrs)
    if not isinstance(result, Value):
        advice = "; compare values with x.equals(y)" if isinstance(result, bool) else ""
        raise GraphcError(f"the lowering of {op.name} must return a value of the loop IR, not {result!r}{advice}")
    return convert(result, dtype)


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


def extreme(pick: Callable[[Builder, Value, Value], Value]) -> _Binary:
    """A NaN on either side wins."""

    def emit(a: Value, b: Value) -> Value:
        if not is_float(a.dtype):
            return pick(a.builder, a, b)
        if b.op == "const":
            a, b = b, a
        picked = pick(a.builder, a, b)
        return picked if a.op == "const" and not np.isnan(a.detail).any() else a.builder.where(a.differs(a), a, picked)

    return emit


def sign(x: Value) -> Value:
    where, zero = x.builder.where, x.builder.like(0, x)
    rest = where(x.equals(0), zero, x) if is_float(x.dtype) else zero
    return where(x > 0, 1, rest if x.dtype.kind == "u" else where(x < 0, -1, rest))


def _other_leg(x: Value) -> Value:
    """sqrt(1 - x * x), without the cancellation near 1."""
    return x.builder.op("sqrt", (1 - x) * (x + 1))


def arcsin(x: Value) -> Value:
    return x.builder.op("arctan2", x, _other_leg(x))


def arccos(x: Value) -> Value:
    return x.builder.op("arctan2", _other_leg(x), x)


def hypot(a: Value, b: Value) -> Value:
    """The squares of float32 values fit float64. An infinite side wins over a NaN."""
    if a.dtype != FLOAT32:
        return a.builder.libm("hypot", a, b)
    x, y = a.to(FLOAT64), b.to(FLOAT64)
    length = a.builder.op("sqrt", x * x + y * y).to(FLOAT32)
    return a.builder.where(abs(a).equals(np.inf) | abs(b).equals(np.inf), np.inf, length)


def next_after(x: Value, towards: Value) -> Value:
    """Neighbouring floats of one sign have neighbouring bits."""
    where, is_zero = x.builder.where, x.equals(0)
    bits = where(is_zero, x.builder.op("copysign", x, towards), x).bits_as(f"i{x.dtype.itemsize}")
    moved = where(is_zero | ((x < towards) ^ (x < 0)), bits + 1, bits - 1).bits_as(x.dtype)
    return where((x < towards) | (x > towards), moved, where(x.equals(towards), towards, x + towards))


def _opposed(remainder: Value, divisor: Value) -> Value:
    """Where C's division, which rounds towards zero, differs from Python's, which rounds down."""
    return remainder.differs(0) & ((remainder < 0) ^ (divisor < 0))


def float_mod(a: Value, b: Value) -> Value:
    builder = a.builder
    remainder = builder.op("fmod", a, b)
    adjusted = builder.where(_opposed(remainder, b), remainder + b, remainder)
    return builder.where(remainder.equals(0), builder.op("copysign", 0, b), adjusted)


def float_floor_div(a: Value, b: Value) -> Value:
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


def _narrowing(emit: _Binary) -> _Binary:
    """Most 64-bit integers are small, and a vector in which all are is divided as 32-bit ones."""

    @functools.wraps(emit)
    def narrowed(a: Value, b: Value) -> Value:
        if a.dtype.itemsize < 8 or a.lanes == 1:
            return emit(a, b)
        builder, result, bias = a.builder, Variable(a), 2**30 * (a.dtype.kind == "i")
        with builder.when(builder.any((((a + bias) | (b + bias)).bits_as(np.uint64) >> 31).differs(0))):
            result.set(emit(a, b))
        with builder.otherwise():
            short = builder.const(b.detail.astype(INT32), INT32, b.lanes) if b.op == "const" else b.to(INT32)
            result.set(emit(a.to(INT32), short).to(a.dtype))
        return result.get()

    return narrowed


def _divides_as_floats(b: Value) -> bool:
    """Processors divide vectors only of floats. A constant divisor becomes a multiplication, which is quicker still."""
    return b.lanes > 1 and b.dtype.itemsize < 8 and b.op != "const"


def _quotient(a: Value, b: Value) -> Value:
    """Rounded towards zero. Floats with more digits than the integers give the same."""
    if not _divides_as_floats(b):
        return a.builder.op("divide", a, _safe_divisor(b))
    exact = FLOAT32 if a.dtype.itemsize < 4 else FLOAT64
    return (a.to(exact) / _safe_divisor(b).to(exact)).to(a.dtype)


def _remainder(a: Value, b: Value) -> Value:
    divisor = _safe_divisor(b)
    return a - _quotient(a, b) * divisor if _divides_as_floats(b) else a.builder.op("remainder", a, divisor)


integer_fmod = _narrowing(_remainder)


@_narrowing
def integer_mod(a: Value, b: Value) -> Value:
    remainder = _remainder(a, b)
    return a.builder.where(_opposed(remainder, b), remainder + b, remainder)


@_narrowing
def integer_floor_div(a: Value, b: Value) -> Value:
    builder, quotient = a.builder, _quotient(a, b)
    if a.dtype.kind == "i":
        quotient = builder.where(b.equals(-1), -a, quotient - _opposed(a - quotient * b, b).to(a.dtype))
    return builder.where(b.equals(0), 0, quotient)


def integer_pow(base: Value, exponent: Value) -> Value:
    builder, negative = base.builder, exponent < 0
    result, square = Variable(builder.like(1, base)), Variable(base)
    bits = Variable(builder.where(negative, exponent & 1, exponent))
    with builder.forever():
        builder.leave_if(~builder.any(bits.get().differs(0)))
        result.set(builder.where((bits.get() & 1).differs(0), result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return builder.where(negative & integer_abs(base).differs(1), 0, result.get())


def integer_abs(x: Value) -> Value:
    return x.builder.where(x < 0, -x, x)


def shift(left: bool) -> _Binary:
    def emit(x: Value, places: Value) -> Value:
        builder, bits = x.builder, 8 * x.dtype.itemsize
        if places.op == "const" and ((places.detail >= 0) & (places.detail < bits)).all():
            return builder.op("shift_left" if left else "shift_right", x, places)
        fits = places.bits_as(f"u{x.dtype.itemsize}") < bits
        shifted = builder.op("shift_left" if left else "shift_right", x, builder.where(fits, places, bits - 1))
        return shifted if not left and x.dtype.kind == "i" else builder.where(fits, shifted, 0)

    return emit


def wrapped_index(index: Value, size: int) -> Value:
    """Counts a negative index from the end."""
    wide = index.to(INT64)
    return wide.builder.where(wide < 0, wide + size, wide) if index.dtype.kind == "i" else wide
