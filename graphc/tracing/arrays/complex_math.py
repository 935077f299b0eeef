"""Python's `complex` and the `cmath` module on traced scalars."""

import cmath
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ops
from graphc.ir import FLOAT64, Node

from ..recorder import recorder
from .array import Form, TracedArray, as_form, concretized, is_traced, new_array
from .dispatch import name_of
from .scalars import requiring, to_python


def make_complex(real: Any = 0, imag: Any = None) -> Any:
    real, imag = concretized(real), concretized(imag)
    if imag is None:
        return to_python(real, complex)
    if not is_traced(real) and not is_traced(imag):
        return complex(real, imag)
    if isinstance(real, complex | np.complexfloating) or isinstance(imag, complex | np.complexfloating):
        return make_complex(real.real - imag.imag, real.imag + imag.real)
    with (trace := recorder()).step():
        return new_array(trace, ops.make_complex(_float_node(real), _float_node(imag)), Form.PYTHON_SCALAR)


def _float_node(value: object) -> Node:
    number = to_python(value, float)
    return number._view.read() if is_traced(number) else ops.const(number, FLOAT64)


def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> TracedArray:
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | ((abs(a - b) <= allowed) & np.isfinite(a) & np.isfinite(b))


_PARTIAL_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "log10", "sin", "cos", "sinh", "cosh", "atan", "atanh")},
    "log": lambda z, base=None: np.log(z) if base is None else np.log(z) / np.log(base),
}
"""Those that raise for some finite arguments, where NumPy's give infinity."""

CMATH: dict[str, Callable[..., Any]] = {
    **_PARTIAL_FUNCTIONS,
    **{name: getattr(np, name) for name in ("sqrt", "tan", "tanh", "asin", "acos", "asinh", "acosh")},
    **{name: getattr(np, name) for name in ("isnan", "isinf", "isfinite")},
    "phase": np.angle,
    "isclose": _is_close,
}
"""Each is given complex numbers."""

CMATH_BY_OTHERS = "polar", "rect"


def call_cmath(function: Callable[..., object], *args: Any, **kwargs: Any) -> object:
    args, kwargs = tuple(map(concretized, args)), {name: concretized(value) for name, value in kwargs.items()}
    if not any(map(is_traced, [*args, *kwargs.values()])):
        return function(*args, **kwargs)
    if function is cmath.polar:
        return abs(make_complex(*args)), call_cmath(cmath.phase, *args)
    if function is cmath.rect:
        size, angle = (to_python(arg, float) for arg in args)
        return make_complex(size * np.cos(angle), size * np.sin(angle))
    if function.__name__ not in CMATH:
        purpose = f"go through {name_of(function)}, which graphc does not support; use NumPy's functions"
        return function(*(arg._value(purpose) if is_traced(arg) else arg for arg in args), **kwargs)
    numbers = [make_complex(arg) for arg in args]
    result = CMATH[function.__name__](*numbers, **kwargs)
    if function.__name__ in _PARTIAL_FUNCTIONS:
        result = requiring(result, np.isfinite(result) | ~(np.isfinite(numbers[0]) & np.isfinite(numbers[-1])), "math")
    return as_form(result, Form.PYTHON_SCALAR)
