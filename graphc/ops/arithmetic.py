"""Elementwise arithmetic. Integers wrap, and integer division by zero gives 0, as in NumPy."""

import numpy as np

from graphc.ir import Array, Node, Precision, Trait, is_complex, is_float, real_dtype, working_dtype

from .casts import astype
from .complex import conjugate, imag, make_complex
from .elementwise import ANY, COMPLEX, FLOATS, NUMBERS, binary, elementwise, unary
from .logic import equal, where

_WRAPS = Trait.PERIODIC | Trait.JUMPS

add = binary(
    "add", np.add, ANY + COMPLEX, vjp=lambda dy, a, b, y: (dy, dy), commutative=True, traits=Trait.ADDS, ulps=0
)
bias_add = binary(
    "bias_add",
    np.add,
    NUMBERS,
    vjp=lambda dy, a, b, y: (dy, dy),
    expand=add,
    precision=Precision.AS_INPUT,
    traits=Trait.ADDS,
)
"""An addition that belongs to the layer before it, and so keeps that layer's precision under autocast."""
sub = binary("sub", np.subtract, NUMBERS + COMPLEX, vjp=lambda dy, a, b, y: (dy, -dy), traits=Trait.ADDS, ulps=0)
mul = binary("mul", np.multiply, ANY + COMPLEX, vjp=lambda dy, a, b, y: (dy * b, dy * a), commutative=True, ulps=0)
div = binary("div", np.divide, FLOATS + COMPLEX, vjp=lambda dy, a, b, y: (dy / b, -(dy / b * y)), cost=8, ulps=0)
neg = unary("neg", np.negative, NUMBERS + COMPLEX, vjp=lambda dy, x, y: -dy, ulps=0)


def _sign_vjp(dy: Node, x: Node, y: Node) -> Node | None:
    """That of a complex number turns with it."""
    if not is_complex(x.dtype):
        return None
    return make_complex(0, over_length(imag(dy * y), abs(x))) * conjugate(y)


sign = unary("sign", np.sign, NUMBERS + COMPLEX, vjp=_sign_vjp, cost=3, ulps=0)
abs = unary(
    "abs",
    np.abs,
    NUMBERS + COMPLEX,
    result=real_dtype,
    vjp=lambda dy, x, y: astype(dy, x.dtype) * conjugate(sign(x)),
    ulps=0,
)
copysign = binary("copysign", np.copysign, vjp=lambda dy, a, b, y: (dy * sign(a) * sign(y), None), cost=2, ulps=0)
sqrt = unary("sqrt", np.sqrt, FLOATS + COMPLEX, vjp=lambda dy, x, y: dy * (0.5 / y), cost=8, ulps=0)

floor = unary("floor", np.floor, ulps=0)
ceil = unary("ceil", np.ceil, ulps=0)
trunc = unary("trunc", np.trunc, ulps=0)
rint = unary("rint", np.rint, FLOATS + COMPLEX, ulps=0)

floor_div = binary("floor_div", np.floor_divide, NUMBERS, cost=40, traits=Trait.JUMPS, ulps=0)
mod = binary(
    "mod", np.remainder, NUMBERS, vjp=lambda dy, a, b, y: (dy, -(dy * (a // b))), cost=40, traits=_WRAPS, ulps=0
)
fmod = binary(
    "fmod", np.fmod, NUMBERS, vjp=lambda dy, a, b, y: (dy, -(dy * rint((a - y) / b))), cost=40, traits=_WRAPS, ulps=0
)


def _to_the_winner(dy: Node, a: Node, b: Node, y: Node) -> tuple[Node, Node]:
    """A tie splits the gradient evenly."""
    share = where(equal(a, b), dy * 0.5, dy)
    return where(equal(a, y), share, 0), where(equal(b, y), share, 0)


maximum = binary("maximum", np.maximum, ANY, vjp=_to_the_winner, commutative=True, ulps=0)
minimum = binary("minimum", np.minimum, ANY, vjp=_to_the_winner, commutative=True, ulps=0)


def clip(x: Node, low: Node | float | None = None, high: Node | float | None = None, *, select: bool = False) -> Node:
    """With `select`, a value on a bound keeps its whole gradient, and a bound that is NaN bounds nothing."""
    if low is not None:
        x = where(x < low, low, x) if select else maximum(x, low)
    if high is not None:
        x = where(x > high, high, x) if select else minimum(x, high)
    return x


def _multiply_add(a: Array, b: Array, c: Array) -> Array:
    return np.asarray(a, np.float64) * b + c if is_float(a.dtype) else a * b + c


fma = elementwise("fma", 3, _multiply_add, NUMBERS, vjp=lambda dy, a, b, c, y: (dy * b, dy * a, dy), traits=Trait.ADDS)
"""a * b + c, which a back end may round once or twice."""

reciprocal = unary(
    "reciprocal",
    np.reciprocal,
    FLOATS + COMPLEX,
    vjp=lambda dy, x, y: -(dy * y * y),
    expand=lambda x: 1 / x,
    precision=Precision.FLOAT32,
)
"""`1 / x`."""


def over_length(x: Node, length: Node) -> Node:
    """`x / length`, but 0 where the length is 0. Nothing is divided by 0, so its own gradient is finite too."""
    zero = equal(length, 0)
    return where(zero, 0, x) / where(zero, 1, length)


root = unary("root", np.sqrt, vjp=lambda dy, x, y: over_length(dy * 0.5, y), expand=sqrt, cost=8)
"""The square root of a sum of squares. Unlike that of `sqrt`, its gradient at 0 is 0."""
rsqrt = unary(
    "rsqrt",
    lambda x: 1 / np.sqrt(x),
    vjp=lambda dy, x, y: dy * (-0.5 * y / x),
    expand=lambda x: astype(1 / sqrt(astype(x, working_dtype(x.dtype))), x.dtype),
    precision=Precision.FLOAT32,
)
"""`1 / sqrt(x)`."""
