"""Python's own arithmetic on traced scalars: its conversions, `round`, `min`, `max` and the `math` module."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Node
from graphc.ir.sizes import current_assumptions, is_open, same
from graphc.ops import special
from graphc.ops.checks import require

from ..numpy.registry import Args
from ..numpy.ufuncs import converted
from ..recorder import recorder
from ..trees import leaves, map_leaves
from . import sizes
from .array import (
    CALLBACK_ADVICE,
    Form,
    TracedArray,
    as_form,
    as_size,
    concretized,
    is_python_scalar,
    is_traced,
    new_array,
    user_size,
)
from .dispatch import call_numpy, name_of

_KEEPING_BOOLS = np.bitwise_and, np.bitwise_or, np.bitwise_xor
_MAX_EXACT_DIGITS = 10


def to_python(value: object, kind: type) -> Any:
    """`bool(value)`, `int(value)`, `float(value)` or `complex(value)`."""
    if not is_traced(value := concretized(value)):
        return kind(value)
    if is_open(as_size(value)) and kind in (bool, int):
        return value if kind is int else operator.ne(value, 0)
    with value._trace.step():
        if value.size != 1 or (value.ndim and kind is not bool):
            raise ShapeError(f"an array of shape {list(value.shape)} cannot be converted to a {kind.__name__}")
        node = ops.reshape_to(value._view.read(), ())
        return new_array(value._trace, converted(ops.Weak(node), kind), Form.PYTHON_SCALAR)


def as_python_computes(ufunc: np.ufunc, operands: Args) -> Args:
    """Python counts with bools as ints, and an int to a negative power is a float."""
    if ufunc not in _KEEPING_BOOLS:
        operands = tuple(to_python(value, int) if isinstance(value, bool) else value for value in operands)
    if ufunc is np.power and type(operands[1]) is int and operands[1] < 0:
        return operands[0], float(operands[1])
    return operands


def rounded(x: Any, digits: int | None = None) -> object:
    x = concretized(x)
    if not is_traced(x):
        return round(x, digits)
    if x._form is Form.ARRAY:
        raise TypeError("type numpy.ndarray doesn't define __round__ method")
    if digits is None and is_open(as_size(x)):
        return x
    if digits is None:
        return to_python(np.round(x), int)
    if x._form is Form.NUMPY_SCALAR or (isinstance(x, int) and digits >= 0):
        return as_form(np.round(x, digits), x._form)
    if not 0 <= digits <= _MAX_EXACT_DIGITS:
        return round(x._value(f"be rounded to {digits} digits by round(); use np.round"), digits)
    # Python rounds the exact product, so a tie in the rounded one is decided by what that rounding lost.
    scale, high = 10.0**digits, to_python(call_numpy(np.array, (x, np.float32), {}), float)
    product = x * scale
    lost = (high * scale - product) + (x - high) * scale
    whole = np.rint(np.where(product % 1 == 0.5, product + np.sign(lost) / 2, product))
    return as_form(np.where(abs(product) < 2.0**52, whole / scale, x), Form.PYTHON_SCALAR)


def extreme(builtin: Callable[..., object], *args: Any, **options: object) -> object:
    """`max` or `min`. Where the candidates differ in type, the result has the type of their sum."""
    beats, of_array = (operator.gt, np.nanmax) if builtin is max else (operator.lt, np.nanmin)
    if (
        len(args) == 1
        and is_traced(x := concretized(args[0]))
        and x.ndim == 1
        and not same(x._view.shape[0], 0)
        and not options
    ):
        return np.where(np.isnan(x[0]), x[0], of_array(x))[()]
    values = list(args[0]) if len(args) == 1 else list(args)
    if (known := sizes.as_sizes(values)) and not options and bool not in map(type, known):
        return user_size(recorder(), functools.reduce(sizes.EXTREMES[builtin], known))
    traced = any(is_traced(concretized(value)) for value in values)
    if not traced or options.get("key") or any(np.ndim(value) for value in values):
        return builtin(values, **options)

    def better(best: Any, other: Any) -> object:
        for start, number in ((best, other), (other, best)):  # so that ints stay ints after `least = math.inf`
            if type(start) is float and start == (-math.inf if builtin is max else math.inf) and _is_int(number):
                return number
        form = Form.PYTHON_SCALAR if is_python_scalar(best) and is_python_scalar(other) else Form.NUMPY_SCALAR
        return as_form(call_numpy(np.where, (beats(other, best), other, best), {}), form)

    return functools.reduce(better, values)


def _is_int(value: Any) -> bool:
    return type(value) is int or (is_traced(value) and value.dtype.kind in "iu")


def _on_node(function: Callable[[Node], Node], x: TracedArray) -> TracedArray:
    with x._trace.step():
        return new_array(x._trace, function(x._view.read()))


def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> TracedArray:
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | ((abs(a - b) <= allowed) & np.isfinite(a) & np.isfinite(b))


MATH: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "exp2", "expm1")},
    **{name: getattr(np, name) for name in ("log2", "log10", "log1p", "sqrt", "cbrt", "fabs", "fmod", "nextafter")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh", "copysign")},
    **{name: getattr(np, name) for name in ("pow", "isnan", "isinf", "isfinite", "degrees", "radians", "modf")},
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "hypot": lambda first, *others: functools.reduce(np.hypot, others, abs(first)),
    "erf": functools.partial(_on_node, ops.erf),
    "erfc": functools.partial(_on_node, special.erfc),
    "gamma": functools.partial(_on_node, special.gamma),
    "lgamma": functools.partial(_on_node, special.log_gamma),
    "isclose": _is_close,
}
"""Each is given floats."""

MATH_BY_OPERATORS = "ceil", "floor", "prod", "trunc"


_PARTIAL_FUNCTIONS = {
    *("sqrt", "log", "log2", "log10", "log1p", "asin", "acos", "acosh", "atanh"),
    *("pow", "exp", "exp2", "expm1", "sinh", "cosh", "fmod", "gamma", "lgamma"),
}
"""Those that raise for some finite arguments, where NumPy's give NaN or infinity."""

_DIVISIONS = np.divide, np.floor_divide, np.remainder, np.divmod


def requiring(value: TracedArray, condition: Any, failure: str) -> TracedArray:
    with value._trace.step():
        return new_array(value._trace, require(value._view.read(), condition._view.read(), failure), value._form)


def with_checked_divisor(ufunc: np.ufunc, operands: Args) -> Args:
    """Python raises where NumPy would divide by zero."""
    *others, last = operands
    if ufunc is np.power and not is_traced(exponent := concretized(last)) and (exponent.real < 0 or exponent.imag):
        return *with_checked_divisor(np.divide, operands[:-1]), last
    if ufunc in _DIVISIONS and is_open(size := as_size(last)) and current_assumptions().can_guess(size):
        if size == 0:
            raise ZeroDivisionError("division by zero")
        return tuple(operands)
    if ufunc in _DIVISIONS and is_traced(last := concretized(last)):
        return *others, requiring(last, np.not_equal(last, 0), "zero_division")
    if ufunc in _DIVISIONS and last == 0:
        raise ZeroDivisionError("division by zero")
    return tuple(operands)


def call_math(function: Callable[..., object], *args: Any, **kwargs: object) -> object:
    args, kwargs = tuple(map(concretized, args)), {name: concretized(value) for name, value in kwargs.items()}
    if function is math.dist and any(map(is_traced, leaves(args))):
        p, q = ([to_python(coordinate, float) for coordinate in point] for point in args)
        return call_math(math.hypot, *(a - b for a, b in zip(p, q, strict=True)))
    if function.__name__ in MATH_BY_OPERATORS or not any(map(is_traced, [*args, *kwargs.values()])):
        return function(*args, **kwargs)
    if function.__name__ not in MATH:
        purpose = f"go through {name_of(function)}, which graphc does not support; {CALLBACK_ADVICE}"
        return function(*(arg._value(purpose) if is_traced(arg) else arg for arg in args), **kwargs)
    floats = [to_python(arg, float) for arg in args]
    result = MATH[function.__name__](*floats, **kwargs)
    if function.__name__ in _PARTIAL_FUNCTIONS:
        all_finite = functools.reduce(operator.and_, map(np.isfinite, floats))
        any_nan = functools.reduce(operator.or_, map(np.isnan, floats))
        result = requiring(result, np.isfinite(result) | any_nan | (np.isinf(result) & ~all_finite), "math")
    return map_leaves(lambda value: as_form(value, Form.PYTHON_SCALAR), result)
