"""The methods and attributes of a traced array. Importing this module adds them to its class, with its operators."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from graphc.errors import TraceError

from ..numpy.nodes import Casting, DTypeLike, check_cast
from ..numpy.registry import Args, Keywords, NumPyFunction
from . import masks, scalars
from .array import Form, TracedArray, as_form, untraced
from .dispatch import call_numpy
from .items import Flat, get_item, set_item
from .operators import operators


def _array_ufunc(self: TracedArray, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object) -> object:
    return call_numpy(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)


def _array_function(self: TracedArray, function: NumPyFunction, types: object, args: Args, kwargs: Keywords) -> object:
    return call_numpy(function, args, kwargs)


def _get_attribute(self: TracedArray, name: str) -> object:
    if name.startswith("_") or not hasattr(self.__class__, name):
        raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
    if self._foreign:
        return getattr(untraced(self), name)
    if name in _ATTRIBUTES:
        return _ATTRIBUTES[name](self)
    if name in METHODS:
        return lambda *args, **kwargs: METHODS[name](self, *args, **kwargs)
    if name in _NEEDING_VALUES:
        return getattr(self._value(f"be asked for .{name}; use one of NumPy's other functions"), name)
    with self._trace.step():
        raise TraceError(f".{name} cannot be traced; use indexing, or one of NumPy's functions")


def _settable(name: str, get: Callable[[TracedArray], Any]) -> property:
    def assign(x: TracedArray, value: object) -> None:
        if x._foreign:
            setattr(untraced(x), name, untraced(value))
        elif name in ("flat", "real") or (name == "imag" and x.dtype.kind == "c"):
            get(x)[...] = value
        else:
            with x._trace.step():
                raise TraceError(f"assigning to .{name} cannot be traced; make a new array, as with .reshape")

    return property(get, assign)


def _spread(values: Args) -> Any:
    """Methods take a shape or axes as one sequence or as several arguments."""
    return values[0] if len(values) == 1 else values


def _copy(x: TracedArray, order: Literal["C", "F", "A", "K"] | None = "C") -> object:
    return np.copy(x, order) if x._form is Form.ARRAY else x


def _astype(
    x: TracedArray,
    dtype: DTypeLike,
    order: str = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> object:
    with x._trace.step():
        check_cast(x.dtype, np.dtype(dtype), casting)
    result = call_numpy(np.astype, (x, np.dtype(dtype)), {"copy": bool(copy) or x.dtype != dtype})
    return result if order == "K" or x._form is not Form.ARRAY else call_numpy(np.asarray, (result, None, order), {})


def _in_place(write: Callable[..., object]) -> Callable[..., None]:
    """On a scalar, NumPy writes to a copy."""

    @functools.wraps(write)
    def method(x: TracedArray, *args: object, **kwargs: object) -> None:
        write(x if x._form is Form.ARRAY else as_form(x, Form.ARRAY), *args, **kwargs)

    return method


def _item(x: TracedArray, *position: object) -> object:
    if position:
        key = _spread(position)
        x = x[key] if isinstance(key, tuple) and len(key) > 1 else np.ravel(x)[key]
    return scalars.to_python(np.reshape(x, ()), {"b": bool, "i": int, "u": int, "c": complex}.get(x.dtype.kind, float))


def _conjugate(x: TracedArray) -> object:
    if x.dtype.kind != "c":
        return x
    return as_form(np.conjugate(x), x._form) if x._form is Form.PYTHON_SCALAR else np.conjugate(x)


def _to_list(x: TracedArray) -> object:
    return [_to_list(row) for row in x] if x.ndim else _item(x)


def _view(x: TracedArray, dtype: DTypeLike = None, type: type | None = None) -> TracedArray:
    if any(kind not in (None, np.ndarray) and (kind is type or np.dtype(kind) != x.dtype) for kind in (dtype, type)):
        with x._trace.step():
            raise TraceError("a view with another dtype or type cannot be traced; use .astype")
    return x[...] if x._form is Form.ARRAY else x


_ATTRIBUTES: dict[str, Callable[[TracedArray], object]] = {
    "T": np.transpose,
    "mT": np.matrix_transpose,
}
_NEEDING_VALUES = "tobytes", "is_integer", "bit_length"

METHODS: dict[str, Callable[..., object]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("sum", "prod", "max", "min", "any", "all", "mean", "var", "std", "argmax", "argmin", "cumsum", "cumprod"),
            *("ravel", "squeeze", "swapaxes", "take", "repeat", "diagonal", "trace", "dot", "round"),
            *("argsort", "argpartition", "searchsorted", "nonzero"),
        )
    },
    "astype": _astype,
    "choose": lambda x, *choices, **options: np.choose(x, _spread(choices), **options),
    "clip": lambda x, min=None, max=None, out=None, **options: np.clip(x, min, max, out, **options),
    **dict.fromkeys(["conj", "conjugate"], _conjugate),
    "compress": lambda x, condition, *args, **options: np.compress(condition, x, *args, **options),
    "copy": _copy,
    "fill": _in_place(lambda x, value: set_item(x, ..., value)),
    "flatten": lambda x, order="C": np.ravel(as_form(x, Form.ARRAY), order),
    "item": _item,
    "put": _in_place(lambda x, indices, values, mode="raise": np.put(x, indices, values, mode)),
    "reshape": lambda x, *shape, **options: np.reshape(x, _spread(shape), **options),
    "partition": lambda x, *args, **kwargs: set_item(x, ..., np.partition(x, *args, **kwargs)),
    "sort": lambda x, *args, **kwargs: set_item(x, ..., np.sort(x, *args, **kwargs)),
    "tolist": _to_list,
    "transpose": lambda x, *axes: np.transpose(x, _spread(axes) if axes else None),
    "view": _view,
}

_MEMBERS: dict[str, object] = {
    **operators(),
    "__array_ufunc__": _array_ufunc,
    "__array_function__": _array_function,
    "__getitem__": get_item,
    "__setitem__": set_item,
    "__getattr__": _get_attribute,
    "__copy__": lambda x: np.copy(x) if x._form is Form.ARRAY else x,
    "__deepcopy__": lambda x, memo: x.__copy__(),
    "__round__": scalars.rounded,
    "__floor__": lambda x: scalars.to_python(np.floor(x), int),
    "__ceil__": lambda x: scalars.to_python(np.ceil(x), int),
    "__trunc__": lambda x: scalars.to_python(x, int),
    "ndim": property(lambda x: len((selection.whole if (selection := masks.selection_of(x)) else x._view).shape)),
    "size": property(masks.size_of),
    "itemsize": property(lambda x: x.dtype.itemsize),
    "nbytes": property(lambda x: x.size * x.itemsize),
    "flat": _settable("flat", lambda x: untraced(x).flat if x._foreign else Flat(x)),
    "real": _settable("real", lambda x: call_numpy(np.real, (x,), {})),
    "imag": _settable("imag", lambda x: call_numpy(np.imag, (x,), {})),
    **{name: _settable(name, vars(TracedArray)[name].fget) for name in ("shape", "dtype")},
}

for _name, _member in _MEMBERS.items():
    setattr(TracedArray, _name, _member)
