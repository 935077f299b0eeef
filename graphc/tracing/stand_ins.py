"""What the names `np`, `math`, `random` and `time` mean inside a traced function.

NumPy's dispatch shows a tracer only the calls that have a traced argument. These stand-ins see the rest.
"""

import functools
import math
import random
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from graphc.errors import TraceError

from .arrays import Form, TracedArray, call_numpy, name_of, untraced
from .recorder import current_recorder

GENERATORS = np.random.Generator, np.random.RandomState, random.Random
DRAW_ADVICE = "would give the same numbers at every call; use graphc.random, or pass the numbers in as an argument"

_CLOCKS = {"time", "perf_counter", "monotonic", "process_time", "thread_time"}
_MATH_AS_UFUNC = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "exp2", "expm1")},
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "sqrt", "cbrt", "hypot", "fabs", "fmod")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh", "copysign")},
    **{name: getattr(np, name) for name in ("pow", "isnan", "isinf", "isfinite", "degrees", "radians")},
}


class _Module(ModuleType):
    def __init__(self, module: ModuleType) -> None:
        super().__init__(module.__name__)
        self.__wrapped__ = module

    def __getattr__(self, name: str) -> Any:
        return stand_in(getattr(self.__wrapped__, name))


def _tracing() -> bool:
    active = current_recorder.get()
    return active is not None and active.symbolic


def stand_in(value: Any) -> Any:
    """The replacement for one of those modules or of their functions; any other value as it is."""
    if isinstance(value, ModuleType):
        return _Module(value) if value in (math, random, time) or value.__name__.split(".")[0] == "numpy" else value
    if not callable(value) or isinstance(value, np.ufunc):
        return value
    module = getattr(value, "__module__", None) or ""
    if isinstance(getattr(value, "__self__", None), GENERATORS) or value is np.random.default_rng:
        return _refused(value, f"{value.__name__}() inside a traced function {DRAW_ADVICE}")
    if isinstance(value, type):
        return value
    if module == "time" and value.__name__.removesuffix("_ns") in _CLOCKS:
        return _refused(value, f"time.{value.__name__}() would be read only once; pass the time in as an argument")
    if module == "math":
        return functools.wraps(value)(lambda *args, **kwargs: _call_math(value, args, kwargs))
    if module.split(".")[0] == "numpy" and hasattr(value, "__name__"):
        return functools.wraps(value)(lambda *args, **kwargs: call_numpy(value, args, kwargs))
    return value


def _refused(function: Callable[..., Any], message: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def refuse(*args: Any, **kwargs: Any) -> Any:
        if (active := current_recorder.get()) and active.symbolic:
            with active.step():
                raise TraceError(message)
        return function(*args, **kwargs)

    return refuse


def _call_math(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not _tracing() or not any(type(arg) is TracedArray for arg in args):
        return function(*map(untraced, args), **kwargs)
    ufunc = _MATH_AS_UFUNC.get(function.__name__)
    if ufunc is None or ufunc.nin != len(args):
        purpose = f"go through {name_of(function)}; use NumPy's function instead"
        return function(*(arg._value(purpose) if type(arg) is TracedArray else arg for arg in args), **kwargs)
    return ufunc(*(np.reshape(arg, ()).astype(float) for arg in args))._as(Form.PYTHON_SCALAR)
