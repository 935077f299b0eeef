"""Elementwise math functions."""

import math
from collections.abc import Callable
from typing import Unpack

import numpy as np

from graphc.ir import Array, Node, Op, Precision, Trait, is_complex, is_float
from graphc.ir.node import OpProperties

from .arithmetic import abs, over_length, sqrt
from .elementwise import COMPLEX, FLOATS, NUMBERS, binary, unary
from .logic import equal, where
from .sources import value_of

_WIDE = Precision.FLOAT32


def _function(
    name: str,
    compute: Callable[..., Array],
    vjp: Callable[..., Node],
    kinds: str = FLOATS + COMPLEX,
    **properties: Unpack[OpProperties],
) -> Op:
    properties.setdefault("cost", 20)
    return unary(name, compute, kinds, vjp=vjp, **properties)


exp = _function("exp", np.exp, lambda dy, x, y: dy * y, precision=_WIDE, traits=Trait.UNBOUNDED)
exp2 = _function("exp2", np.exp2, lambda dy, x, y: dy * y * math.log(2), precision=_WIDE, traits=Trait.UNBOUNDED)
expm1 = _function("expm1", np.expm1, lambda dy, x, y: dy * (y + 1), precision=_WIDE, traits=Trait.UNBOUNDED)
log = _function("log", np.log, lambda dy, x, y: dy / x, precision=_WIDE)
log2 = _function("log2", np.log2, lambda dy, x, y: dy / (x * math.log(2)), precision=_WIDE)
log10 = _function("log10", np.log10, lambda dy, x, y: dy / (x * math.log(10)), precision=_WIDE)
log1p = _function("log1p", np.log1p, lambda dy, x, y: dy / (x + 1), precision=_WIDE)
cbrt = _function("cbrt", np.cbrt, lambda dy, x, y: dy / (3 * y * y), FLOATS)
erf = _function(
    "erf", np.vectorize(math.erf, [np.float64]), lambda dy, x, y: dy * exp(-(x * x)) * (2 / math.sqrt(math.pi)), FLOATS
)
"""The error function."""

sin: Op = _function("sin", np.sin, lambda dy, x, y: dy * cos(x), traits=Trait.PERIODIC)
cos: Op = _function("cos", np.cos, lambda dy, x, y: -(dy * sin(x)), traits=Trait.PERIODIC)
tan = _function("tan", np.tan, lambda dy, x, y: dy * (1 + y * y), traits=Trait.PERIODIC | Trait.UNBOUNDED | Trait.POLES)
arcsin = _function("arcsin", np.arcsin, lambda dy, x, y: dy / sqrt(1 - x * x))
arccos = _function("arccos", np.arccos, lambda dy, x, y: -(dy / sqrt(1 - x * x)))
arctan = _function("arctan", np.arctan, lambda dy, x, y: dy / (1 + x * x))

sinh: Op = _function("sinh", np.sinh, lambda dy, x, y: dy * cosh(x), precision=_WIDE, traits=Trait.UNBOUNDED)
cosh: Op = _function("cosh", np.cosh, lambda dy, x, y: dy * sinh(x), precision=_WIDE, traits=Trait.UNBOUNDED)
tanh = _function("tanh", np.tanh, lambda dy, x, y: dy * (1 - y * y))
arcsinh = _function("arcsinh", np.arcsinh, lambda dy, x, y: dy / sqrt(x * x + 1))
arccosh = _function("arccosh", np.arccosh, lambda dy, x, y: dy / (sqrt(x - 1) * sqrt(x + 1)))
arctanh = _function("arctanh", np.arctanh, lambda dy, x, y: dy / (1 - x * x))


def _arctan2_vjp(dy: Node, a: Node, b: Node, y: Node) -> tuple[Node, Node]:
    scaled = over_length(dy, a * a + b * b)
    return scaled * b, -(scaled * a)


arctan2 = binary("arctan2", np.arctan2, vjp=_arctan2_vjp, cost=40)
hypot = binary(
    "hypot",
    np.hypot,
    vjp=lambda dy, a, b, y: (over_length(dy * a, y), over_length(dy * b, y)),
    cost=40,
    commutative=True,
)
nextafter = binary(
    "nextafter",
    lambda a, b: np.where(a == b, b, np.nextafter(a, b)),  # NumPy's float16 differs from C on two zeros
    vjp=lambda dy, a, b, y: (dy, None),
    widens=False,
    cost=40,
    ulps=0,
)
"""NumPy's `nextafter`."""


def _power(base: Array, exponent: Array) -> Array:
    if is_complex(base.dtype):
        return np.power(base, exponent)
    if is_float(base.dtype):
        # A scalar exponent would send NumPy down shortcuts that treat -0 and -inf otherwise than C's pow.
        return np.float_power(base, exponent)
    negative = exponent < 0
    result = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, result)


def _power_vjp(dy: Node, base: Node, exponent: Node, y: Node) -> tuple[Node, Node]:
    # At an exponent of 0 this avoids 0 * inf, but only at the pole, since a second derivative reads the power.
    at_zero = where(abs(1 / base) < math.inf, exponent - 1, 1) if value_of(exponent) is None else 1
    lowered = where(equal(exponent, 0), at_zero, exponent - 1)
    return dy * exponent * base**lowered, dy * y * log(where(equal(base, 0), 1, base))


pow = binary(
    "pow", _power, NUMBERS + COMPLEX, vjp=_power_vjp, cost=60, precision=_WIDE, traits=Trait.UNBOUNDED | Trait.POLES
)
"""An integer to a negative power is the exact result rounded towards zero."""
