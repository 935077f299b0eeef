"""The operators, methods and indexing of a traced array. Importing this module adds them to its class."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import TraceError
from graphc.ir import BOOL, Node

from . import indexing, masks, scalars
from .arrays import Form, TracedArray, as_form, fresh, is_constant, is_python_scalar, known, untraced
from .dispatch import call_numpy
from .numpy.creation import asarray
from .recorder import TensorState, current_recorder
from .trees import leaves, map_leaves

__all__ = ["METHODS"]


def _array_ufunc(self: TracedArray, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    return call_numpy(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)


def _array_function(self: TracedArray, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return call_numpy(function, args, kwargs)


def _key(self: TracedArray, key: Any, with_masks: bool) -> Any:
    """The index on nodes. `with_masks` puts in the values of traced masks, for where they decide a shape."""

    def entry(value: Any) -> Any:
        if type(value) is TracedArray and (is_constant(value) or (with_masks and value.dtype == BOOL)):
            return value._value(masks.MASK_PURPOSE)
        return self._trace.operand(value)

    return map_leaves(entry, map_leaves(untraced, key))


def _lone_mask(key: Any) -> Node | None:
    if type(key) is TracedArray and not key._foreign and key.dtype == BOOL and not is_constant(key):
        return key._view.read()
    return None


def _get_item(self: TracedArray, key: Any) -> Any:
    if self._foreign:
        key, active = map_leaves(untraced, key), current_recorder.get()
        if active and any(type(entry) is TracedArray for entry in leaves(key)):
            return fresh(active, active.operand(self))[key]
        return untraced(self)[key]
    with self._trace.step():
        if (mask := _lone_mask(key)) is not None:
            return masks.select(self._trace, self._view.read(), mask)
        result = indexing.read(self._view.read(), _key(self, key, with_masks=True))
        entries = key if isinstance(key, tuple) else (key,)
        if result.ndim == 0 and not any(entry is ... for entry in entries):
            return fresh(self._trace, result, Form.NUMPY_SCALAR)
        basic = not any(isinstance(entry, np.ndarray | list | tuple | range | bool | np.bool_) for entry in entries)
        return TracedArray(self._trace, self._view.through(result, gathers=basic and _all_scalars(result)))


def _all_scalars(result: Node) -> bool:
    return result.op is ops.gather and all(index.ndim == 0 for index in result.operands[1:])


def _set_item(self: TracedArray, key: Any, value: Any) -> None:
    if self._foreign:
        untraced(self)[map_leaves(untraced, key)] = untraced(value)
        return
    with self._trace.step():
        x, mask = self._view.read(), _lone_mask(key)
        new = None if mask is None else masks.assigned(x, mask, value)
        if new is None:
            node = asarray(map_leaves(self._trace.operand, value), self.dtype)
            new = indexing.write_masked(x, _key(self, key, with_masks=False), node)
            new = indexing.write(x, _key(self, key, with_masks=True), node) if new is None else new
        self._write(new)


def _get_attribute(self: TracedArray, name: str) -> Any:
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


def _operator(python: Callable[..., Any], ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    def apply(self: TracedArray, *others: Any) -> Any:
        if self._form is Form.ARRAY and not reflected and (special := _special_case(self, ufunc, *others)) is not None:
            return special
        if any(_is_left_to(other, self, ufunc) for other in others):
            return NotImplemented
        operands = tuple(map(untraced, (*others, self) if reflected else (self, *others)))
        if not any(type(value) is TracedArray for value in operands):
            return python(*operands)
        if not all(map(is_python_scalar, operands)):
            return call_numpy(ufunc, operands, {})
        if all(type(value) is not TracedArray or is_constant(value) for value in operands):
            return python(*(known(value) if type(value) is TracedArray else value for value in operands))
        result = call_numpy(ufunc, scalars.as_python_computes(ufunc, scalars.with_checked_divisor(ufunc, operands)), {})
        return map_leaves(lambda value: as_form(value, Form.PYTHON_SCALAR), result)

    return apply


def _special_case(x: TracedArray, ufunc: np.ufunc, other: Any = 0) -> Any:
    """Where an array's operator is not simply its ufunc."""
    if other is None and ufunc in (np.equal, np.not_equal):
        return np.full_like(x, ufunc is np.not_equal, bool)
    return np.square(x) if ufunc is np.power and type(other) is int and other == 2 and x.dtype == BOOL else None


def _is_left_to(other: Any, self: TracedArray, ufunc: np.ufunc) -> bool:
    """Whether the other operand's own operator decides, as a Tensor's does, or a list's in `[0] * n`."""
    kind = type(other)
    if kind in (list, tuple):
        return self._form is Form.PYTHON_SCALAR or (self._form is Form.NUMPY_SCALAR and ufunc is np.multiply)
    if issubclass(kind, TensorState) or other is None or kind is str:
        return True
    priority = getattr(kind, "__array_priority__", None)
    return getattr(kind, "__array_ufunc__", None if priority else True) is None


def _in_place(python: Callable[..., Any], in_place: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    def apply(self: TracedArray, other: Any) -> Any:
        if self._form is not Form.ARRAY or issubclass(type(other), TensorState):
            return python(self, other)  # NumPy leaves a Tensor to make a new value
        if self._foreign:
            in_place(untraced(self), untraced(other))
        else:
            call_numpy(ufunc, (self, other), {"out": (self,)})
        return self

    return apply


def _spread(values: tuple[Any, ...]) -> Any:
    """Methods take a shape or axes as one sequence or as several arguments."""
    return values[0] if len(values) == 1 else values


def _copy(x: TracedArray, order: str = "C") -> Any:
    if masks.mask_of(x) is not None or order != "C":
        return np.copy(x) if order == "C" else np.copy(x, order)  # type: ignore[call-overload]
    return as_form(x, x._form)


def _astype(x: TracedArray, dtype: Any, *, copy: bool = True) -> Any:
    result = call_numpy(np.astype if copy else np.asarray, (x, np.dtype(dtype)), {})
    return result if x._form is Form.ARRAY else as_form(result, Form.NUMPY_SCALAR)


def _item(x: TracedArray, *position: Any) -> Any:
    if position:
        x = x[_spread(position)] if np.size(position) > 1 else np.ravel(x)[_spread(position)]
    return scalars.to_python(np.reshape(x, ()), {"b": bool, "i": int, "u": int}.get(x.dtype.kind, float))


def _to_list(x: TracedArray) -> Any:
    return [_to_list(row) for row in x] if x.ndim else _item(x)


def _view(x: TracedArray, dtype: Any = None) -> Any:
    if dtype is not None:
        with x._trace.step():
            raise TraceError("a view with another dtype cannot be traced; use .astype")
    return x[...]


_ATTRIBUTES: dict[str, Callable[[TracedArray], Any]] = {
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "real": lambda x: x,
    "imag": lambda x: as_form(np.zeros_like(x), x._form),
}
_NEEDING_VALUES = "nonzero", "compress", "argpartition", "tobytes", "is_integer", "bit_length"

METHODS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("sum", "prod", "max", "min", "any", "all", "mean", "var", "std", "argmax", "argmin", "cumsum", "cumprod"),
            *("ravel", "squeeze", "swapaxes", "take", "put", "repeat", "diagonal", "trace", "dot", "clip", "round"),
            *("argsort", "searchsorted"),
        )
    },
    "astype": _astype,
    "choose": lambda x, choices, **options: np.choose(x, choices, **options),
    **dict.fromkeys(["conj", "conjugate"], lambda x: x),
    "copy": _copy,
    "fill": lambda x, value: x.__setitem__(..., value),
    "flatten": lambda x, order="C": np.ravel(as_form(x, Form.ARRAY), order),
    "item": _item,
    "reshape": lambda x, *shape, **options: np.reshape(x, _spread(shape), **options),
    "sort": lambda x, *args, **kwargs: x.__setitem__(..., np.sort(x, *args, **kwargs)),
    "tolist": _to_list,
    "transpose": lambda x, *axes: np.transpose(x, _spread(axes) if axes else None),
    "view": _view,
}

_ARITHMETIC: dict[str, np.ufunc] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide},
    **{"mod": np.remainder, "pow": np.power, "matmul": np.matmul, "lshift": np.left_shift, "rshift": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}
_OTHER_OPERATORS: dict[str, np.ufunc] = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert},
}


def _members() -> dict[str, Any]:
    members: dict[str, Any] = {
        "__array_ufunc__": _array_ufunc,
        "__array_function__": _array_function,
        "__getitem__": _get_item,
        "__setitem__": _set_item,
        "__getattr__": _get_attribute,
        "__copy__": lambda x: np.copy(x) if x._form is Form.ARRAY else x,
        "__deepcopy__": lambda x, memo: x.__copy__(),
        "__divmod__": _operator(divmod, np.divmod),
        "__rdivmod__": _operator(divmod, np.divmod, reflected=True),
        "__round__": scalars.rounded,
        "__floor__": lambda x: scalars.to_python(np.floor(x), int),
        "__ceil__": lambda x: scalars.to_python(np.ceil(x), int),
        "__trunc__": lambda x: scalars.to_python(x, int),
        "ndim": property(lambda x: len(x.shape)),
        "size": property(lambda x: math.prod(x.shape)),
        "itemsize": property(lambda x: x.dtype.itemsize),
        "nbytes": property(lambda x: x.size * x.itemsize),
    }
    for name, ufunc in (_ARITHMETIC | _OTHER_OPERATORS).items():
        python = getattr(operator, f"__{name}__")
        members[f"__{name}__"] = _operator(python, ufunc)
        if name in _ARITHMETIC:
            members[f"__r{name}__"] = _operator(python, ufunc, reflected=True)
            members[f"__i{name}__"] = _in_place(python, getattr(operator, f"__i{name}__"), ufunc)
    return members


for _name, _member in _members().items():
    setattr(TracedArray, _name, _member)
