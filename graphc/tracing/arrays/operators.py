"""Python's operators on a traced value."""

import operator
from collections.abc import Callable

import numpy as np

from graphc.ir import BOOL

from ..recorder import is_tensor
from ..trees import map_leaves
from . import integers, scalars, sizes, twins
from .array import Form, TracedArray, as_form, concretized, is_python_scalar, is_traced, untraced
from .dispatch import call_numpy

_ARITHMETIC: dict[str, np.ufunc] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide},
    **{"mod": np.remainder, "pow": np.power, "matmul": np.matmul, "lshift": np.left_shift, "rshift": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}
_OTHER_OPERATORS: dict[str, np.ufunc] = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert},
}


def _operator(python: Callable[..., object], ufunc: np.ufunc, reflected: bool = False) -> Callable[..., object]:
    def apply(self: TracedArray, *others: object) -> object:
        if self._form is Form.ARRAY and not reflected and (special := _special_case(self, ufunc, *others)) is not None:
            return special
        if any(_is_left_to(other, self, ufunc) for other in others):
            return NotImplemented
        operands = tuple(map(untraced, (*others, self) if reflected else (self, *others)))
        if not any(map(is_traced, operands)):
            return python(*operands)
        if not all(map(is_python_scalar, operands)):
            result = integers.kept_from_wrapping(ufunc, operands, call_numpy(ufunc, operands, {}))
            return twins.with_twin(ufunc, operands, result)
        if not any(map(is_traced, map(concretized, operands))):
            return python(*map(concretized, operands))
        if (known := sizes.as_sizes(list(map(concretized, operands)))) is not None:
            with self._trace.step():
                if (exact := sizes.computed(python, known)) is not None:
                    return exact
        result = call_numpy(ufunc, scalars.as_python_computes(ufunc, scalars.with_checked_divisor(ufunc, operands)), {})
        return map_leaves(lambda x: integers.kept_exact(ufunc, operands, as_form(x, Form.PYTHON_SCALAR)), result)

    return apply


def _special_case(x: TracedArray, ufunc: np.ufunc, other: object = 0) -> object:
    """Where an array's operator is not simply its ufunc."""
    if (other is None or type(other) is str) and ufunc in (np.equal, np.not_equal):
        return np.full_like(x, ufunc is np.not_equal, bool)[()]
    return np.square(x) if ufunc is np.power and type(other) is int and other == 2 and x.dtype == BOOL else None


def _is_left_to(other: object, self: TracedArray, ufunc: np.ufunc) -> bool:
    """Whether the other operand's own operator decides, as a Tensor's does, or a list's in `[0] * n`."""
    kind = type(other)
    if kind in (list, tuple):
        return self._form is Form.PYTHON_SCALAR or (self._form is Form.NUMPY_SCALAR and ufunc is np.multiply)
    if is_tensor(other) or other is None or kind is str:
        return True
    priority = getattr(kind, "__array_priority__", None)
    return getattr(kind, "__array_ufunc__", None if priority else True) is None


def _in_place(python: Callable[..., object], in_place: Callable[..., object], ufunc: np.ufunc) -> Callable[..., object]:
    def apply(self: TracedArray, other: object) -> object:
        if self._form is not Form.ARRAY or is_tensor(other):
            return python(self, other)  # NumPy leaves a Tensor to make a new value
        if self._foreign:
            in_place(untraced(self), untraced(other))
        else:
            call_numpy(ufunc, (self, other), {"out": (self,)})
        return self

    return apply


def operators() -> dict[str, Callable[..., object]]:
    """By the names of their special methods."""
    members = {"__divmod__": _operator(divmod, np.divmod), "__rdivmod__": _operator(divmod, np.divmod, reflected=True)}
    for name, ufunc in (_ARITHMETIC | _OTHER_OPERATORS).items():
        python = getattr(operator, f"__{name}__")
        members[f"__{name}__"] = _operator(python, ufunc)
        if name in _ARITHMETIC:
            members[f"__r{name}__"] = _operator(python, ufunc, reflected=True)
            members[f"__i{name}__"] = _in_place(python, getattr(operator, f"__i{name}__"), ufunc)
    return members
