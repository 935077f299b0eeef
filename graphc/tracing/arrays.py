"""The stand-in for a NumPy array, a NumPy scalar or a Python float while a function is traced."""

import inspect
import operator
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, TraceError
from graphc.ir import DTYPE_NAMES, Array, DType, Kind, Node, Shape, evaluate

from . import indexing
from .memory import Buffer, View
from .numpy import IMPLEMENTATIONS
from .numpy.registry import as_node
from .recorder import Recorder, TensorState, current_recorder, escaped
from .trees import leaves, map_leaves


class Form(Enum):
    """What the value would be, were the function not traced."""

    ARRAY = auto()
    NUMPY_SCALAR = auto()
    PYTHON_SCALAR = auto()


class TracedArray:
    __slots__ = ("_form", "_original", "_trace", "_view")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, trace: Recorder, view: View, form: Form = Form.ARRAY, original: Any = None) -> None:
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
            array = self._trace.concrete(self._view.read(), purpose)
        return in_form(array, self._form)

    def _write(self, value: Node) -> None:
        self._trace.note_write(self._view.buffer)
        self._view.write(value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` answer as it would untraced."""
        return np.ndarray if self._form is Form.ARRAY else type(in_form(np.zeros((), self.dtype), self._form))

    @property
    def dtype(self) -> DType:
        return self._view.buffer.node.dtype

    @property
    def shape(self) -> Shape:
        return self._view.read().shape

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: self._view.read().size)
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    real = property(lambda self: self)
    T = property(np.transpose)
    mT = property(lambda self: np.swapaxes(self, -1, -2))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return call_numpy(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return call_numpy(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        purpose = "become a real array, as a library other than NumPy, or a write into an untraced array, needs"
        return np.array(self._value(purpose), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self._value("decide a branch; use np.where(condition, a, b) or graphc.cond"))

    def __index__(self) -> int:
        return operator.index(self._value("be a size, a slice bound or a list index; pass a Python int instead"))

    def __int__(self) -> int:
        return int(self._value("become a Python int; use .astype(int)"))

    def __float__(self) -> float:
        return float(self._value("become a Python float; use .item() or .astype(float)"))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return (
            f"traced({self._view.read().type})" if self._original is None or not self._foreign else repr(self._original)
        )

    def __format__(self, spec: str) -> str:
        return format(self._original, spec) if self._foreign and self._original is not None else repr(self)

    def __getitem__(self, key: Any) -> Any:
        if self._foreign:
            return untraced(self)[map_leaves(untraced, key)]
        with self._trace.step():
            result = indexing.read(self._view.read(), self._key(key, reading=True))
            if result.ndim == 0 and not any(entry is ... for entry in leaves(key)):
                return fresh(self._trace, result, Form.NUMPY_SCALAR)
            return TracedArray(self._trace, self._view.through(result))

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._foreign:
            untraced(self)[map_leaves(untraced, key)] = untraced(value)
            return
        if self._form is not Form.ARRAY:
            raise TypeError("a scalar does not support item assignment")
        with self._trace.step():
            value = map_leaves(self._trace.operand, value)
            node = ops.weak_as(value, self.dtype) if ops.is_weak(value) else as_node(value)
            self._write(indexing.write(self._view.read(), self._key(key, reading=node.size != 1), node))

    def _key(self, key: Any, reading: bool) -> Any:
        """Reading through a mask needs its values, since they decide a shape."""

        def entry(value: Any) -> Any:
            if reading and type(value) is TracedArray and value.dtype == bool:
                return value._value("select elements, since the shape would depend on it; use np.where(mask, x, 0)")
            known = _known(value) if type(value) is TracedArray else None
            return self._trace.operand(value) if known is None else known

        return map_leaves(entry, key)

    def __getattr__(self, name: str) -> Any:
        if self._foreign and self._original is not None:
            return getattr(self._original, name)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if name in _METHODS:
            return lambda *args, **kwargs: _METHODS[name](self, *args, **kwargs)
        return getattr(self._value(f"be asked for .{name}; use one of NumPy's functions"), name)

    def __copy__(self) -> Any:
        return np.copy(self) if self._form is Form.ARRAY else self

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def _as(self, form: Form) -> "TracedArray":
        return TracedArray(self._trace, View(Buffer(self._view.read())), form)


def in_form(array: Array, form: Form) -> Any:
    return array if form is Form.ARRAY else array[()] if form is Form.NUMPY_SCALAR else array.item()


def untraced(value: Any) -> Any:
    if type(value) is not TracedArray:
        return value
    if value._original is None:
        raise escaped()
    return value._original


def fresh(trace: Recorder, node: Node, form: Form = Form.ARRAY, ordered: bool = True) -> TracedArray:
    return TracedArray(trace, View(Buffer(node, ordered)), form)


def _known(value: TracedArray) -> Any:
    """The value of a constant, or of a view of one."""
    source = node = value._view.read()
    while source.op.kind is Kind.VIEW:
        source = source.operands[0]
    return in_form(evaluate([node])[0], value._form) if source.op is ops.constant else None


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"np.{owner.__name__}.{function.__name__}"
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module.replace('numpy', 'np')}.{function.__name__}"


def call_numpy(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Applies one of NumPy's functions to arguments that may be traced."""
    trace = current_recorder.get()
    given = leaves((args, kwargs))
    traced = [value for value in given if type(value) is TracedArray]
    if trace is None or not trace.symbolic or any(value._trace is not trace for value in traced):
        args, kwargs = map_leaves(untraced, (args, kwargs))
        return function(*args, **kwargs)
    if function in _ONLY_ASKS:
        args, kwargs = map_leaves(_placeholder, (args, kwargs))
        return function(*args, **kwargs)
    with trace.step():
        kwargs = dict(kwargs)
        out = kwargs.pop("out", None)
        implementation = IMPLEMENTATIONS.get(function)
        is_view = implementation is not None and implementation.view and bool(args) and type(args[0]) is TracedArray
        constant = all(_known(value) is not None for value in traced) and not any(map(_is_live, given))
        if implementation is None or (constant and not is_view):
            result = _computed_now(trace, function, args, kwargs)
        else:
            nodes = _recorded(function, implementation.function, *map_leaves(trace.operand, (args, kwargs)))
            ordered = all(value._view.ordered for value in traced)

            def wrap(node: Any) -> Any:
                if not isinstance(node, Node):
                    return node
                if is_view and args[0]._form is Form.ARRAY:
                    return TracedArray(trace, args[0]._view.through(node))
                scalar = implementation.scalars and node.ndim == 0
                return fresh(trace, node, Form.NUMPY_SCALAR if scalar else Form.ARRAY, ordered)

            result = map_leaves(wrap, nodes)
        return result if out is None else _written_to(out, result)


def _is_live(value: Any) -> bool:
    return issubclass(type(value), TensorState | np.ndarray)


def _placeholder(value: Any) -> Any:
    """A real value of the same type, which takes no memory."""
    if type(value) is not TracedArray:
        return value
    return in_form(np.broadcast_to(np.zeros((), value.dtype), value.shape), value._form)


def _recorded(function: Any, implementation: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    try:
        return implementation(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(implementation).bind(*args, **kwargs)
        except TypeError as error:
            raise TraceError(f"{name_of(function)} cannot be traced with these arguments: {error}") from None
        raise


def _computed_now(trace: Recorder, function: Any, args: Any, kwargs: Any) -> Any:
    purpose = f"go through {name_of(function)}, which graphc does not support; use other functions, or call it outside"

    def real(value: Any) -> Any:
        if type(value) is TracedArray:
            return value._value(purpose)
        return trace.concrete(trace.operand(value), purpose) if _is_live(value) else value

    def constant(value: Any) -> Any:
        if type(value) is not np.ndarray or value.dtype.name not in DTYPE_NAMES:
            return value
        return fresh(trace, constant_node(value), ordered=value.flags.c_contiguous)

    args, kwargs = map_leaves(real, (args, kwargs))
    return map_leaves(constant, function(*args, **kwargs))


def constant_node(array: Array) -> Node:
    """An array of one repeated value, such as np.zeros gives, is kept as that value."""
    bits = array.view(f"u{array.itemsize}")
    if array.size > 1 and (bits == bits.flat[0]).all():
        return ops.full(array.shape, array.flat[0], array.dtype)
    return ops.const(array)


def _written_to(out: Any, result: Any) -> Any:
    if type(out) is tuple:
        return _written_to(out[0], result) if len(out) == 1 else tuple(map(_written_to, out, result))
    if type(out) is not TracedArray:
        raise TraceError(
            "a traced value cannot be written into an array that the trace does not follow; write a = a + b"
        )
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise DTypeError(f"cannot write {result.dtype.name} results into a {out.dtype.name} array in place")
    out[...] = result
    return out


def _operator(python: Callable[..., Any], ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    def apply(self: TracedArray, *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        if any(issubclass(type(other), TensorState) or other is None or type(other) is str for other in others):
            return NotImplemented
        if self._foreign:
            return python(*map(untraced, operands))
        result = call_numpy(ufunc, operands, {})
        weak = all(ops.is_weak(v) or (type(v) is TracedArray and v._form is Form.PYTHON_SCALAR) for v in operands)
        return map_leaves(lambda value: value._as(Form.PYTHON_SCALAR), result) if weak else result

    return apply


def _in_place(python: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    def apply(self: TracedArray, other: Any) -> Any:
        if self._form is not Form.ARRAY:
            return python(self, other)
        call_numpy(ufunc, (self, other), {"out": self})
        return self

    return apply


_ARITHMETIC = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide},
    **{"mod": np.remainder, "pow": np.power, "matmul": np.matmul, "lshift": np.left_shift, "rshift": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}
_OTHER_OPERATORS = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert},
}
for _name, _ufunc in (_ARITHMETIC | _OTHER_OPERATORS).items():
    _python = getattr(operator, f"__{_name}__")
    setattr(TracedArray, f"__{_name}__", _operator(_python, _ufunc))
    if _name in _ARITHMETIC:
        setattr(TracedArray, f"__r{_name}__", _operator(_python, _ufunc, reflected=True))
        setattr(TracedArray, f"__i{_name}__", _in_place(_python, _ufunc))

_ONLY_ASKS = np.shape, np.ndim, np.size, np.result_type, np.isscalar, np.iscomplexobj, np.isrealobj


def _spread(values: tuple[Any, ...]) -> Any:
    """Methods take a shape or axes as one sequence or as several arguments."""
    return values[0] if len(values) == 1 else values


_METHODS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("sum", "prod", "max", "min", "any", "all", "mean", "var", "std", "argmax", "argmin"),
            *("ravel", "squeeze", "swapaxes", "take", "copy"),
        )
    },
    "astype": lambda x, dtype: call_numpy(np.astype, (x, dtype), {}),
    "reshape": lambda x, *shape: np.reshape(x, _spread(shape)),
    "transpose": lambda x, *axes: np.transpose(x, _spread(axes) or None),
    "flatten": lambda x: np.ravel(np.copy(x)),
    "item": lambda x: (
        np.reshape(x, ()).astype({"b": bool, "i": int, "u": int}.get(x.dtype.kind, float))._as(Form.PYTHON_SCALAR)
    ),
}
