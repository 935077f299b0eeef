"""The stand-in for a NumPy array, a NumPy scalar or a Python number while a function is traced.

Its operators, methods and indexing are added by `methods`, since they need all of NumPy's table.
"""

import operator
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from graphc import ops
from graphc.errors import TraceError
from graphc.ir import Array, DType, Node, Shape, ancestors, evaluate
from graphc.ir.graph import symbols_in
from graphc.ir.origins import is_called_by_package
from graphc.ir.sizes import Condition, Dim, current_assumptions, is_open, substitute

from ..numpy.nodes import DTypeLike
from ..recorder import Recorder, current_recorder, escaped
from .views import Storage, View

TEXT_MARK = "<traced "
"""How the text of a traced value begins."""
CALLBACK_ADVICE = "use other calls, make that call outside, or wrap it in graphc.pure_callback"


class Form(Enum):
    """What the value would be, were the function not traced."""

    ARRAY = auto()
    NUMPY_SCALAR = auto()
    PYTHON_SCALAR = auto()


class TracedArray:
    __slots__ = ("_form", "_original", "_trace", "_view")

    def __init__(self, trace: Recorder, view: View, form: Form = Form.ARRAY, original: object = None) -> None:
        self._trace = trace
        self._view = view
        self._form = form
        self._original = original
        """The captured value that this replaces. Other threads go on using it."""

    @property
    def _foreign(self) -> bool:
        return current_recorder.get() is not self._trace

    def _operand(self) -> Node | ops.Weak:
        node = self._view.read()
        return ops.Weak(node) if self._form is Form.PYTHON_SCALAR else node

    def _value(self, purpose: str) -> Any:
        """The real value, which is only there if it follows from captured state alone."""
        if self._foreign:
            return untraced(self)
        with self._trace.step():
            array = self._trace.concrete(self._view.read(), purpose or "be used here")
            if is_open(as_size(self)):  # it is fixed now, and a cache may keep what is made from it
                self._view.storage.node = ops.const(array)
        return in_form(array, self._form)

    def _write(self, value: Node) -> None:
        if self._form is not Form.ARRAY:
            raise TypeError("a scalar does not support item assignment")
        self._trace.note_write(self._view.storage)
        self._view.write(value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` answer as it would untraced."""
        return np.ndarray if self._form is Form.ARRAY else type(in_form(np.zeros((), self.dtype), self._form))

    @property
    def dtype(self) -> DType:
        return (self._view.chain[-1] if self._view.chain else self._view.storage.node).dtype

    @property
    def shape(self) -> Shape:
        shape = self._view.shape
        return np.shape(untraced(self)) if is_open(*shape) and self._foreign else user_shape(self._trace, shape)

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> Array:
        purpose = f"become a real array, as a library other than NumPy needs it to; {CALLBACK_ADVICE}"
        return np.array(self._value(purpose), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(untraced(self)) if self._foreign else self._trace.decide(self)

    def __index__(self) -> int:
        purpose = "be a list index, or the length of a loop that cannot be rolled; index an array, or pass a Python int"
        return operator.index(self._value(purpose))

    def __int__(self) -> int:
        return int(self._value("become a real int here; use .astype(int)"))

    def __float__(self) -> float:
        return float(self._value("become a real float here; use NumPy's functions, or .astype(float)"))

    def __complex__(self) -> complex:
        return complex(self._value("become a Python complex here; use NumPy's functions, or .astype(complex)"))

    def __hash__(self) -> int:
        if self._form is Form.ARRAY:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(self._value("be a key of a dict, a set or a cache; use np.select, or index an array"))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator["TracedArray"]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        value = self._original if self._foreign else self._as_text()
        if value is not None:
            return repr(value)
        return f"{TEXT_MARK}{(self._view.chain or [self._view.storage.node])[-1].type}>"

    def __str__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        value = self._original if self._foreign else concretized(self)
        value = self._as_text() if value is self else value
        return repr(self) if value is None else format(value, spec)

    def _as_text(self) -> object:
        """A size shows its real value. So does what a package formats, if it has one, since that may go anywhere."""
        with suppress(TraceError):
            if is_called_by_package() or is_open(as_size(self)):
                return in_form(self._trace.concrete(self._view.read(), "be text"), self._form)
        self._trace.note_text(self._view.storage.node)
        return None

    if TYPE_CHECKING:

        def __getitem__(self, key: object) -> "TracedArray": ...
        def __setitem__(self, key: object, value: object) -> None: ...
        def __mul__(self, other: object) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...


def is_traced(value: object) -> TypeGuard[TracedArray]:
    return type(value) is TracedArray


def user_size(trace: Recorder, size: Dim) -> Any:
    """An open size as the user's code sees it: a Python int, whose value it may fix by asking for it."""
    if not is_open(size):
        return size
    low, high = current_assumptions().facts.range_of(size)
    if low == high:
        return int(low)
    example = substitute(size, current_assumptions().examples)
    return TracedArray(
        trace, View(Storage(ops.size(value=size))), Form.PYTHON_SCALAR, None if is_open(example) else example
    )


def user_shape(trace: Recorder, shape: Shape) -> Shape:
    return tuple(user_size(trace, size) for size in shape) if is_open(*shape) else shape


def as_size(value: Any) -> Any:
    """The Size behind what `user_size` gave. Anything else passes through."""
    if type(value) is TracedArray and value._form is Form.PYTHON_SCALAR and value._view.storage.node.op is ops.size:
        return value._view.storage.node.attrs.value
    return value


def in_form(array: Array, form: Form) -> Any:
    return array if form is Form.ARRAY else array[()] if form is Form.NUMPY_SCALAR else array.item()


def as_form(value: object, form: Form) -> Any:
    """A copy of a result, traced or real, in another form."""
    if type(value) is TracedArray:
        return new_array(value._trace, value._view.read(), form)
    return in_form(np.array(value), form)


def is_python_scalar(value: object) -> bool:
    return ops.is_weak(value) or (type(value) is TracedArray and value._form is Form.PYTHON_SCALAR)


def untraced(value: object) -> Any:
    """The real value behind one that belongs to another thread's trace, or to one that has ended."""
    if type(value) is not TracedArray or not value._foreign:
        return value
    if value._original is None:
        # A cache may have kept a table that was made while tracing.
        if any(node.op is ops.input or symbols_in(node.attrs) for node in ancestors([value._view.read()])):
            raise escaped()
        value._original = in_form(np.array(evaluate([value._view.read()])[0]), value._form)
    if is_open(size := as_size(value)) and (assumptions := getattr(value._trace, "assumptions", None)):
        assumptions.add(
            Condition(size, "==", substitute(size, assumptions.examples))
        )  # a worker's result may become a constant
    value._view.storage.seen_elsewhere = True
    return value._original


def new_array(trace: Recorder, node: Node, form: Form = Form.ARRAY, ordered: bool = True) -> TracedArray:
    return TracedArray(trace, View(Storage.new(node, ordered)), form)


def is_constant(value: TracedArray) -> bool:
    source = ops.beneath_views(value._view.storage.node)
    if value._view.pending or source.op is not ops.constant or any(step.op is ops.gather for step in value._view.chain):
        return False
    views = *ancestors([value._view.storage.node], stop={source}), *value._view.chain
    return not any(symbols_in(view.attrs) for view in views)


def concretized(value: object) -> Any:
    """The real value of a constant, of a view of one, or of what another trace made. Anything else passes through."""
    value = untraced(value)
    if type(value) is TracedArray and is_constant(value):
        return in_form(evaluate([value._view.read()])[0], value._form)
    return value


def constant_node(array: Array) -> Node:
    """An array of one repeated value, such as np.zeros gives, is kept as that value."""
    if array.size > 1 and array.dtype.kind in "biufc" and array.real.itemsize <= 8:
        parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
        if all((bits == bits.flat[0]).all() for bits in (part.view(f"u{part.itemsize}") for part in parts)):
            return ops.full(array.shape, array.flat[0], array.dtype)
    return ops.const(array)
