"""Elementwise functions. Operands broadcast and promote as in NumPy; math functions make integers float32."""

import math
from collections.abc import Callable
from typing import Any

from graphc import ops
from graphc.errors import GraphcError
from graphc.ir import BOOL, Node, is_float
from graphc.tracing.tensor import Tensor, data, on_tensors, true_divide

from .operands import TensorLike, floats, named, promoted


def unary(name: str, op: Callable[..., Node], convert: Callable[..., list[Node]] = floats) -> Callable[..., Tensor]:
    return named(name, lambda x: op(*convert(x)))


def _binary(name: str, op: Callable[..., Node], convert: Callable[..., list[Node]] = promoted) -> Callable[..., Tensor]:
    return named(name, lambda x, y: op(*convert(x, y)))


def _truths(*values: TensorLike) -> list[Node]:
    return [ops.astype(data(value), BOOL) for value in values]


def _rounding(name: str, op: Callable[[Node], Node]) -> Callable[..., Tensor]:
    return unary(name, lambda x: op(x) if is_float(x.dtype) else x, promoted)


add, sub, mul = _binary("add", ops.add), _binary("sub", ops.sub), _binary("mul", ops.mul)
div, floor_div, mod = _binary("div", true_divide), _binary("floor_div", ops.floor_div), _binary("mod", ops.mod)
pow, atan2 = _binary("pow", ops.pow), _binary("atan2", ops.arctan2, floats)
maximum, minimum = _binary("maximum", ops.maximum), _binary("minimum", ops.minimum)

neg, abs, sign = unary("neg", ops.neg, promoted), unary("abs", ops.abs, promoted), unary("sign", ops.sign, promoted)
square = unary("square", lambda x: x * x, promoted)
floor, ceil, round = _rounding("floor", ops.floor), _rounding("ceil", ops.ceil), _rounding("round", ops.rint)

sqrt, rsqrt, reciprocal = unary("sqrt", ops.sqrt), unary("rsqrt", ops.rsqrt), unary("reciprocal", ops.reciprocal)
exp, expm1, erf = unary("exp", ops.exp), unary("expm1", ops.expm1), unary("erf", ops.erf)
log, log1p = unary("log", ops.log), unary("log1p", ops.log1p)
log2, log10 = unary("log2", ops.log2), unary("log10", ops.log10)
sin, cos, tan = unary("sin", ops.sin), unary("cos", ops.cos), unary("tan", ops.tan)
asin, acos, atan = unary("asin", ops.arcsin), unary("acos", ops.arccos), unary("atan", ops.arctan)
sinh, cosh, tanh = unary("sinh", ops.sinh), unary("cosh", ops.cosh), unary("tanh", ops.tanh)
asinh, acosh, atanh = unary("asinh", ops.arcsinh), unary("acosh", ops.arccosh), unary("atanh", ops.arctanh)

equal, not_equal = _binary("equal", ops.equal), _binary("not_equal", ops.not_equal)
less, less_equal = _binary("less", ops.less), _binary("less_equal", ops.less_equal)
greater, greater_equal = _binary("greater", Node.__gt__), _binary("greater_equal", Node.__ge__)

logical_and, logical_or = _binary("logical_and", ops.bit_and, _truths), _binary("logical_or", ops.bit_or, _truths)
logical_xor, logical_not = _binary("logical_xor", ops.bit_xor, _truths), unary("logical_not", ops.invert, _truths)

isnan = unary("isnan", ops.isnan)
isinf = unary("isinf", lambda x: ops.equal(ops.abs(x), math.inf))
isfinite = unary("isfinite", lambda x: ops.abs(x) < math.inf)


@on_tensors
def where(mask: TensorLike, x: TensorLike, y: TensorLike) -> Node:
    return ops.where(*_truths(mask), *promoted(x, y))


@on_tensors
def clip(x: TensorLike, lower: Any = None, upper: Any = None) -> Node:
    """A value that lies on a bound keeps its whole gradient."""
    if lower is None and upper is None:
        raise GraphcError("clip needs a lower bound, an upper bound, or both")
    for side, bound in (("low", lower), ("high", upper)):
        if bound is not None:
            x, bound = promoted(x, bound)
            x = ops.clip(x, select=True, **{side: bound})
    return x
