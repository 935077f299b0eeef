"""What the names `np`, `math`, `random`, `time` and a few builtins mean inside a traced function.

NumPy's dispatch shows a tracer only the calls that have a traced argument. These stand-ins see the rest.
Outside a trace, as in another thread, each does what its original does.
"""

import cmath
import functools
import math
import random
import time
from collections.abc import Callable, Container
from types import ModuleType
from typing import Any

import numpy as np

from graphc.errors import TraceError
from graphc.ir import ALL_DTYPE_NAMES
from graphc.ir.origins import is_called_by_package

from ..arrays import complex_math, scalars, sizes
from ..arrays.array import Form, TracedArray, as_form, in_form, untraced
from ..arrays.dispatch import INDEXED, call_numpy
from ..arrays.generators import is_stand_in
from ..numpy.scipy import SCIPY_MODULES, is_implemented
from ..recorder import current_recorder, is_tensor
from ..trees import leaves
from .generators import BIT_GENERATORS, DRAW_ADVICE, NUMPY_GENERATORS, construct, drawing

_CLOCKS = {"time", "perf_counter", "monotonic", "process_time", "thread_time"}
_OBJECTS_METHODS = {"__call__", *vars(object)} - {"__class__", "__doc__", "__init_subclass__", "__subclasshook__"}
_NUMPY_RANDOM = *NUMPY_GENERATORS, *BIT_GENERATORS, np.random.SeedSequence
_UFUNC_METHODS = "reduce", "accumulate", "outer"
_SCALAR_TYPES = {np.dtype(name).type for name in ALL_DTYPE_NAMES if name != "bfloat16"}


class _Module(ModuleType):
    def __init__(self, module: ModuleType, kept: Container[str]) -> None:
        super().__init__(module.__name__)
        self.__wrapped__, self._kept = module, kept

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__wrapped__, name)
        return value if isinstance(value, type | np.ufunc) and name in self._kept else stand_in(value, self._kept)


class _Proxy:
    """A ufunc, which would not see into a list of traced values, or one of the objects that NumPy indexes."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if any(type(arg) in (list, tuple) for arg in args[: self._original.nin]):
            return call_numpy(self._original, args, kwargs)
        return self._original(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return call_numpy(self._original.__getitem__, (key,), {})

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._original, name)
        return (lambda *args, **kwargs: call_numpy(value, args, kwargs)) if name in _UFUNC_METHODS else value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)

    def __eq__(self, other: object) -> Any:
        return other is self or self._original == other

    def __hash__(self) -> int:
        return hash(self._original)


class Lookalike(type):
    """A stand-in for a class. Only `is` can tell them apart, so it is not used where code may ask that."""

    original: Any
    construct: Callable[..., Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.construct(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.original)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.original)

    def __eq__(cls, other: object) -> Any:
        return other is cls or cls.original == other

    def __hash__(cls) -> int:
        return hash(cls.original)

    def __getattribute__(cls, name: str) -> Any:
        """What every object has would not reach `__getattr__`."""
        return getattr(cls.original, name) if name in _OBJECTS_METHODS else super().__getattribute__(name)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.original, name)

    def __getitem__(cls, key: object) -> object:
        return cls.original[key]

    def __repr__(cls) -> str:
        return repr(cls.original)


def _lookalike(original: type, construct: Callable[..., Any]) -> Lookalike:
    members = {"original": original, "construct": construct, "dtype": np.dtype(original)}
    return Lookalike(original.__name__, (), members | {"__module__": original.__module__})


def _python_number(kind: type, *args: Any, **kwargs: Any) -> Any:
    return scalars.to_python(args[0], kind) if len(args) == 1 and not kwargs else kind(*args, **kwargs)


def _python_complex(*args: Any, **kwargs: Any) -> Any:
    is_traced = any(type(value) is TracedArray for value in (*args, *kwargs.values()))
    return (complex_math.make_complex if is_traced else complex)(*args, **kwargs)


def _numpy_number(kind: type, *args: Any) -> Any:
    if not any(type(value) is TracedArray for value in leaves(args)):
        return kind(*args)
    array = call_numpy(np.asarray, (*args, kind), {})
    return array if array.ndim else as_form(array, Form.NUMPY_SCALAR)


def _call_scipy(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Real arrays give real ones, which SciPy's other functions can take."""
    is_traced = any(type(value) is TracedArray or is_tensor(value) for value in leaves((args, kwargs)))
    return call_numpy(function, args, kwargs) if is_traced else function(*args, **kwargs)


def _type_of(*args: Any, **kwargs: Any) -> Any:
    is_replaced = len(args) == 1 and (type(args[0]) is TracedArray or is_stand_in(args[0]))
    return args[0].__class__ if is_replaced else type(*args, **kwargs)


def _asking_about_type(builtin: Callable[..., Any], value: Any, *args: Any) -> Any:
    """A traced value has more attributes than the number or the array that it stands for."""
    if type(value) is not TracedArray:
        is_open = builtin is not isinstance and args and isinstance(value, ModuleType | type)
        if is_open and (active := current_recorder.get()) and not hasattr(value, args[0]):
            active.note_absent(value, args[0])
        return builtin(value, *args)
    example = in_form(np.zeros((), value.dtype), value._form)
    return builtin(value if builtin is getattr and hasattr(example, args[0]) else example, *args)


def _refused(function: Callable[..., Any], message: str) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def refuse(*args: Any, **kwargs: Any) -> Any:
        if (active := current_recorder.get()) and active.symbolic:
            with active.step():
                raise TraceError(message)
        return function(*map(untraced, args), **kwargs)

    return refuse


def _no_draws(function: Any) -> Callable[..., Any]:
    return _refused(function, f"{function.__name__}() inside a traced function {DRAW_ADVICE}")


def _new_generator(kind: Callable[..., object], *args: Any, **kwargs: Any) -> Any:
    """A package's call that is given a seed is a constant like any other."""
    seeded = any(arg is not None for arg in (*args, *kwargs.values())) and kind is not random.SystemRandom
    return (kind if seeded and is_called_by_package() else _no_draws(kind))(*args, **kwargs)


BUILTINS: dict[str, Any] = {
    **{kind.__name__: _lookalike(kind, functools.partial(_python_number, kind)) for kind in (bool, int, float)},
    **{builtin.__name__: functools.partial(scalars.extreme, builtin) for builtin in (min, max)},
    **{builtin.__name__: functools.partial(_asking_about_type, builtin) for builtin in (getattr, hasattr, isinstance)},
    "complex": _lookalike(complex, _python_complex),
    "len": sizes.length,
    "type": _lookalike(type, _type_of),
}
_CLASSES: dict[type, Lookalike] = {
    **{kind: _lookalike(kind, functools.partial(_numpy_number, kind)) for kind in _SCALAR_TYPES},
    **{
        kind: _lookalike(kind, functools.partial(_new_generator, kind)) for kind in (random.Random, random.SystemRandom)
    },
    **{kind: _lookalike(kind, functools.partial(construct, kind)) for kind in _NUMPY_RANDOM},
    np.ndarray: _lookalike(np.ndarray, lambda *args, **kwargs: call_numpy(np.ndarray, args, kwargs)),
}


def original_of(value: Any) -> Any:
    return value.original if type(value) is Lookalike else value._original if type(value) is _Proxy else value


def stand_in(value: Any, kept: Container[str] = ()) -> Any:
    """The replacement for one of those modules or of their functions; any other value as it is.

    A module's classes and ufuncs whose names are in `kept` stay themselves.
    """
    if isinstance(value, ModuleType):
        replaced = value in (cmath, math, random, time) or value.__name__.split(".")[0] == "numpy"
        replaced |= value.__name__ in ("scipy", *SCIPY_MODULES)
        return _Module(value, kept) if replaced else value
    if isinstance(value, type):
        return _CLASSES.get(value, value)
    if type(value) is np.ufunc or any(value is indexed for indexed in INDEXED.values()):
        return _Proxy(value)
    if not callable(value) or isinstance(value, np.ufunc) or not hasattr(value, "__name__"):
        return value
    module = getattr(value, "__module__", None) or ""
    if value is np.random.default_rng:
        return functools.wraps(value)(functools.partial(construct, value))
    if isinstance(getattr(value, "__self__", None), NUMPY_GENERATORS) or module.startswith("numpy.random"):
        return drawing(value)
    if isinstance(getattr(value, "__self__", None), random.Random):
        return _no_draws(value)
    if module == "time" and value.__name__.removesuffix("_ns") in _CLOCKS:
        return _refused(value, f"time.{value.__name__}() would be read only once; pass the time in as an argument")
    if module == "cmath":
        return functools.wraps(value)(functools.partial(complex_math.call_cmath, value))
    if module.startswith(SCIPY_MODULES) and is_implemented(value):
        return functools.wraps(value)(lambda *args, **kwargs: _call_scipy(value, args, kwargs))
    if module == "math":
        return functools.wraps(value)(functools.partial(scalars.call_math, value))
    if module.split(".")[0] == "numpy" and not isinstance(value, np.vectorize):
        return functools.wraps(value)(lambda *args, **kwargs: call_numpy(value, args, kwargs))
    return value
