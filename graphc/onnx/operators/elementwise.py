"""Arithmetic, comparisons, logic and casts."""

import functools
import math
from collections.abc import Callable

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import BOOL, FLOAT64, DType, Node, Op, as_dtype, is_float, working_dtype
from graphc.ops.statistics import widened

from ..registry import converter
from ..tensors import dtype_of
from ..values import number, one_of, scalar

SAME_MEANING: dict[str, Op] = {
    **{"Abs": ops.abs, "Neg": ops.neg, "Sign": ops.sign, "Reciprocal": ops.reciprocal, "Sqrt": ops.sqrt},
    **{"Floor": ops.floor, "Ceil": ops.ceil, "Round": ops.rint, "Exp": ops.exp, "Log": ops.log, "Erf": ops.erf},
    **{"Sin": ops.sin, "Cos": ops.cos, "Tan": ops.tan, "Asin": ops.arcsin, "Acos": ops.arccos, "Atan": ops.arctan},
    **{"Sinh": ops.sinh, "Cosh": ops.cosh, "Tanh": ops.tanh, "Relu": ops.relu, "Sigmoid": ops.sigmoid},
    **{"Asinh": ops.arcsinh, "Acosh": ops.arccosh, "Atanh": ops.arctanh, "Softplus": ops.softplus, "Where": ops.where},
    **{"Add": ops.add, "Sub": ops.sub, "Mul": ops.mul},
    **{"Equal": ops.equal, "Less": ops.less, "LessOrEqual": ops.less_equal},
}
"""The ONNX ops that are exactly one of graphc's. Export reads this table the other way."""

BIT_OPS: dict[str, Op] = {"And": ops.bit_and, "Or": ops.bit_or, "Xor": ops.bit_xor, "Not": ops.invert}
"""By their names on bool. On integers, each name starts with `Bitwise`."""


def _applying(function: Callable[..., Node]) -> Callable[..., Node]:
    return lambda *operands: function(*operands)


def _chaining(op: Op) -> Callable[..., Node]:
    return lambda *operands: functools.reduce(op, operands)


for _name, _op in (SAME_MEANING | BIT_OPS).items():
    converter(_name)(_applying(_op))
for _name, _op in BIT_OPS.items():
    converter(f"Bitwise{_name}")(_applying(_op))
for _name, _op in {"Max": ops.maximum, "Min": ops.minimum}.items():
    converter(_name)(_chaining(_op))

converter("Expm1", whole=True)(_applying(ops.expm1))
converter("Log1p", whole=True)(_applying(ops.log1p))
converter("Greater")(lambda a, b: a > b)
converter("GreaterOrEqual")(lambda a, b: a >= b)
converter("IsNaN")(lambda x: ops.isnan(x))
converter("Identity")(lambda x: [x])


def wide_integer(dtype: DType) -> DType:
    """Holds a sum that the integer `dtype` would wrap."""
    return as_dtype("uint64" if dtype.kind == "u" else "int64")


@converter("Sum")
def _sum(*operands: Node) -> Node:
    terms = map(widened, operands) if len(operands) > 2 else operands  # one addition rounds only once as it is
    return ops.astype(functools.reduce(ops.add, terms), operands[0].dtype)


@converter("Mean")
def _mean(*operands: Node) -> Node:
    return ops.astype(functools.reduce(ops.add, map(widened, operands)) / len(operands), operands[0].dtype)


@converter("Div")
def divide(a: Node, b: Node) -> Node:
    """Integers round towards zero."""
    if is_float(a.dtype):
        return a / b
    return (a - ops.fmod(a, b)) // b


@converter("Mod", whole=True)
def _mod(a: Node, b: Node, *, fmod: int) -> Node:
    return ops.fmod(a, b) if fmod else a % b


@converter("Pow")
def _pow(base: Node, exponent: Node) -> Node:
    if base.dtype == exponent.dtype:
        return base**exponent
    dtype = FLOAT64 if is_float(exponent.dtype) and not is_float(base.dtype) else working_dtype(base.dtype)
    return ops.astype(ops.astype(base, dtype) ** ops.astype(exponent, dtype), base.dtype)


@converter("BitShift", whole=True)
def _bit_shift(x: Node, amount: Node, *, direction: str) -> Node:
    return one_of("direction", direction, {"LEFT": ops.shift_left, "RIGHT": ops.shift_right})(x, amount)


@converter("IsInf")
def _is_inf(x: Node, *, detect_negative: int, detect_positive: int) -> Node:
    if detect_negative and detect_positive:
        return ops.equal(ops.abs(x), math.inf)
    if detect_negative or detect_positive:
        return ops.equal(x, math.inf if detect_positive else -math.inf)
    return ops.full(x.shape, False, BOOL)


@converter("Clip")
def _clip_by_attributes(x: Node, *, min: float, max: float) -> Node:
    return ops.clip(x, min, max)


@converter("Clip", since=11)
def _clip(x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    return ops.clip(x, None if low is None else scalar(low), None if high is None else scalar(high))


# `saturate` and `round_mode` concern only the 8-bit floats.
@converter("Cast")
def _cast(x: Node, *, to: int, saturate: int = 1, round_mode: str = "") -> Node:
    return ops.astype(x, dtype_of(to, "the result of Cast"))


@converter("CastLike")
def _cast_like(x: Node, like: Node, *, saturate: int = 1, round_mode: str = "") -> Node:
    return ops.astype(x, like.dtype)


@converter("BitCast")
def _bit_cast(x: Node, *, to: int) -> Node:
    dtype = dtype_of(to, "the result of BitCast")
    if BOOL in (dtype, x.dtype) and dtype.itemsize == x.dtype.itemsize:
        return ops.astype(x, dtype)
    return ops.bitcast(x, dtype=dtype)


@converter("Dropout", whole=False)
def _dropout_with_numeric_mask(x: Node, *, ratio: float) -> list[Node]:
    return [x, ops.full(x.shape, 1, x.dtype)]


@converter("Dropout", since=10, whole=False)
def _dropout(x: Node, ratio: Node | float | None = None, training: Node | None = None, *, seed: int = 0) -> list[Node]:
    if training is not None and number(training) and (ratio is None or number(ratio)):
        raise UnsupportedError("Dropout in training mode draws random numbers; export the model in eval mode")
    return [x, ops.full(x.shape, True, BOOL)]
