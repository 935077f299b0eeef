"""Tensors. They compute at once with NumPy, or are recorded when a trace is running."""

import functools
import inspect
import math
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, get_args

import numpy as np

from graphc import ops
from graphc.dlpack import as_array, to_capsule
from graphc.errors import DTypeError, ShapeError, UnsupportedError
from graphc.ir import (
    BOOL,
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    Node,
    Shape,
    TensorType,
    as_dtype,
    is_float,
    is_inexact,
    kind_of,
)
from graphc.ir.sizes import Size, is_open, require_same

from .arrays.array import Form, TracedArray, as_size, constant_node, new_array, user_shape, user_size
from .arrays.dispatch import call_numpy, keeps_gradients, named
from .numpy import IMPLEMENTATIONS, indexing, reductions, shapes
from .numpy.nodes import DTypeLike, Ints, as_node
from .numpy.registry import Args, Call, Keywords, try_concrete
from .recorder import Recorder, State, TensorState, current_recorder, new_tensor, precision_policy, recorder
from .trees import leaves, map_leaves, with_leaves


def on_tensors(function: Callable[..., object]) -> Callable[..., Any]:
    """Lifts a function on nodes to Tensors. Arrays among its arguments become nodes too; scalars stay as they are."""

    @functools.wraps(function)
    def lifted(*args: object, **kwargs: object) -> object:
        active = recorder()
        with active.step():
            if active.symbolic:
                args, kwargs = _with_concrete_sizes(function, args, kwargs)
            args, kwargs = map_leaves(active.operand, (args, kwargs))
            result = function(*args, **kwargs)
            if policy := active.consult(precision_policy):
                operands = [v.node if isinstance(v, ops.Weak) else v for v in leaves((args, kwargs))]
                result = with_leaves(result, policy(leaves(result), [v for v in operands if isinstance(v, Node)]))
            return map_leaves(lambda node: wrap(active, node) if isinstance(node, Node) else node, result)

    return lifted


def _with_concrete_sizes(function: Callable[..., object], args: Args, kwargs: Keywords) -> Call:
    """A trace takes a captured `np.int64` for a run-time value, but a parameter annotated `int` needs it now.

    One annotated `Dim` takes an open size as it is.
    """

    def takes(annotation: object, kind: type) -> bool:
        return annotation is kind or any(takes(part, kind) for part in get_args(annotation))

    if not any(type(value) is TracedArray and not value.shape for value in leaves((args, kwargs))):
        return args, kwargs
    bound = inspect.signature(function).bind(*args, **kwargs)
    for name, value in bound.arguments.items():
        if takes(annotation := bound.signature.parameters[name].annotation, Size):
            value = map_leaves(as_size, value)
        if takes(annotation, int):
            bound.arguments[name] = map_leaves(lambda v: operator.index(v) if type(v) is TracedArray else v, value)
    return bound.args, bound.kwargs


def wrap(active: Recorder, node: Node) -> "Tensor":
    result = new_tensor(Tensor, None, node.tensor_type)
    active.assign(result, node)
    return result


def check_device(device: str | None) -> None:
    """MegEngine's names for the first CPU, and for whichever device there is, mean the CPU too."""
    if device not in (None, "cpu", "cpu0", "cpux", "xpu0", "xpux"):
        raise UnsupportedError(f"graphc runs on the CPU: device must be None or 'cpu', not {device!r}")


def data(value: object) -> Node:
    """The node for an operand that may also be a number or a list. Python floats become float32."""
    if value is None or isinstance(value, str):
        raise DTypeError(f"expected a Tensor or an array, not {value!r}")
    node = as_node(value)
    return ops.astype(node, FLOAT32) if is_float(node.dtype) and all(map(ops.is_weak, leaves(value))) else node


def _binary(op: Callable[[Node, Node], Node], reflected: bool = False) -> Callable[..., "Tensor"]:
    def apply(a: object, b: object) -> Node:
        return op(*ops.promote(*(x if ops.is_weak(x) else data(x) for x in ((b, a) if reflected else (a, b)))))

    lifted = on_tensors(apply)
    return lambda self, other: NotImplemented if other is None or type(other) is str else lifted(self, other)


def _in_place(op: Callable[["Tensor", Any], "Tensor"]) -> Callable[..., "Tensor"]:
    def apply(self: "Tensor", other: object) -> "Tensor":
        result = op(self, other)
        if "buifc".index(kind_of(result.dtype)) > "buifc".index(kind_of(self.dtype)):
            raise DTypeError(f"cannot write {result.dtype.name} results into a {self.dtype.name} tensor in place")
        self[...] = result
        return self

    return apply


def true_divide(a: Node, b: Node) -> Node:
    return a / b if is_inexact(a.dtype) else ops.astype(a, FLOAT64) / ops.astype(b, FLOAT64)


def _reduction(function: Callable[..., Node]) -> Callable[..., "Tensor"]:
    def apply(self: Node, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, **options: object) -> Node:
        # np.sum(tensor) and its like come here with out=None.
        return function(self, axis, keepdims=keepdims, **{k: v for k, v in options.items() if v is not None})

    return on_tensors(apply)


class Tensor(TensorState):
    """An array value with a format and a gradient. Slices and reshapes are values of their own, not views."""

    __slots__ = ()
    __array_priority__ = 1000
    __hash__ = object.__hash__

    def __init__(
        self, data: object, dtype: DTypeLike = None, device: str | None = None, *, no_cache: bool = False
    ) -> None:
        """Copies `data`, which is all that `no_cache` asks. An array keeps its dtype; Python floats become float32."""
        check_device(device)
        active = recorder()
        with active.step():
            node = _node_of_data(active, data, dtype)
            self._array, self._type, self._grad = None, node.tensor_type, None
            active.assign(self, node)

    @property
    def _current_type(self) -> TensorType:
        active = current_recorder.get()
        return active.type_of(self) if active else self._type

    @property
    def shape(self) -> Shape:
        shape = self._current_type.shape
        return user_shape(recorder(), shape) if is_open(*shape) else shape

    @property
    def dtype(self) -> DType:
        return self._current_type.dtype

    @property
    def format(self) -> str:
        """How the storage is ordered. It never changes a value, a shape or an axis."""
        return self._current_type.format.value

    @property
    def ndim(self) -> int:
        return self._current_type.ndim

    @property
    def size(self) -> int:
        size = self._current_type.size
        return user_size(recorder(), size) if is_open(size) else size

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def grad(self) -> "Tensor | None":
        stored = recorder().gradient_of(self)
        return stored.gradient if isinstance(stored, Vetoed) else stored

    @grad.setter
    def grad(self, gradient: object) -> None:
        active = recorder()
        if gradient is not None:
            gradient = as_gradient(gradient, self)
            if isinstance(old := active.gradient_of(self), Vetoed):
                gradient = Vetoed(gradient, old.condition)
        active.set_gradient(self, gradient)

    def numpy(self) -> Array:
        """A copy, in C order, through which no gradient flows."""
        active = recorder()
        if active.symbolic:
            return new_array(active, ops.stop_gradient(active.node_of(self)))  # type: ignore[return-value]
        return np.array(self._value(""), order="C")

    def item(self) -> Any:
        return self.numpy().item()

    def tolist(self) -> Any:
        return self._value("become a list").tolist()

    def _value(self, purpose: str) -> Array:
        active = recorder()
        if self._array is not None and not active.symbolic:
            return self._array
        with active.step():
            return active.concrete(active.node_of(self), purpose)

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> Array:
        view = self._value("become a real array; use graphc.functional, or .numpy() and then NumPy").view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __array_function__(self, function: Any, types: object, args: Args, kwargs: Keywords) -> object:
        active = current_recorder.get()
        args, kwargs = named(function, args, kwargs)
        if keeps_gradients(active, function, args, kwargs):
            return on_tensors(IMPLEMENTATIONS[function].function)(*args, **kwargs)
        if active and active.symbolic:
            return call_numpy(function, args, kwargs)
        args, kwargs = map_leaves(lambda v: np.asarray(v) if isinstance(v, Tensor) else v, (args, kwargs))
        return function._implementation(*args, **kwargs)

    def __array_wrap__(
        self, array: Array, context: tuple[np.ufunc, Args, int] | None = None, return_scalar: bool = False
    ) -> Array | np.generic:
        """Sees the result of a ufunc, which has read this Tensor as a plain array."""
        active = current_recorder.get()
        if context and active and active.differentiators and is_float(self.dtype) and is_float(array.dtype):
            advice = "use graphc.functional, or .numpy() if that is meant"
            warnings.warn(f"no gradient flows through np.{context[0].__name__} of a Tensor; {advice}", stacklevel=2)
        return array[()] if return_scalar else array

    def __dlpack__(self, **options: Any) -> Any:
        return to_capsule(np.array(self._value("be exported"), order="C"), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __bool__(self) -> bool:
        return recorder().decide(self)

    def __float__(self) -> float:
        return float(self._value("become a Python float; use .item()").item())

    def __int__(self) -> int:
        return int(self._value("become a Python int; use .item()").item())

    def __index__(self) -> int:
        return operator.index(self._value("be a size or a slice bound; pass a Python int instead"))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d tensor")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator["Tensor"]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        name = type(self).__name__
        if self._array is None or recorder().symbolic:
            return f"{name}(traced {self._current_type})"
        return f"{name}({np.array2string(self._array, separator=', ', prefix=f'{name}(')}, dtype={self.dtype.name})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __reduce__(self) -> tuple[object, ...]:
        return _restored, (type(self), self._value("be copied or pickled"), self._type)

    def __getitem__(self, key: object) -> "Tensor":
        return on_tensors(indexing.read)(self, _with_concrete_masks(key))

    def __setitem__(self, key: object, value: object) -> None:
        active = recorder()
        with active.step():
            key, value = map_leaves(active.operand, (key if active.symbolic else _with_concrete_masks(key), value))
            old = active.node_of(self)
            update = ops.weak_as(value, old.dtype) if ops.is_weak(value) else as_node(value)
            active.assign(self, ops.in_format(indexing.write(old, key, update), old.format))

    def astype(self, dtype: DTypeLike) -> "Tensor":
        return on_tensors(ops.astype)(self, as_dtype(dtype))

    def detach(self) -> "Tensor":
        """The same value, through which no gradient flows."""
        return on_tensors(ops.stop_gradient)(self)

    def __pos__(self) -> "Tensor":
        return self[...]

    def cpu(self) -> "Tensor":
        """The tensor itself, but that under `amp.init()` half precision becomes float32."""
        policy = recorder().consult(precision_policy)
        dtype = self.dtype if policy is None else policy.on_cpu(self.dtype)
        return self if dtype == self.dtype else self.astype(dtype)

    def reshape(self, *shape: Ints, order: str = "C") -> "Tensor":
        if order != "C":
            raise UnsupportedError(f"a Tensor is reshaped in C order, not {order!r}; transpose it first")
        return on_tensors(shapes.reshape)(self, shapes.as_shape(shape[0] if len(shape) == 1 else shape))

    def transpose(self, *axes: Any) -> "Tensor":
        if len(axes) == 1 and (axes[0] is None or np.ndim(axes[0])):
            (axes,) = axes
        return on_tensors(shapes.transpose)(self, None if axes is None or not len(axes) else shapes.as_shape(axes))

    def squeeze(self, axis: int | tuple[int, ...] | None = None) -> "Tensor":
        return on_tensors(ops.squeeze)(self, axis)

    T = property(transpose)

    def flatten(self, start_axis: int = 0, end_axis: int = -1) -> "Tensor":
        shape = self.shape or (1,)
        start, stop = ops.axis_in(start_axis, len(shape)), ops.axis_in(end_axis, len(shape)) + 1
        return self.reshape((*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))

    sum, prod, mean = _reduction(reductions.sum), _reduction(reductions.prod), _reduction(reductions.mean)
    var, std = _reduction(reductions.var), _reduction(reductions.std)
    max, min = _reduction(reductions.max), _reduction(reductions.min)
    any, all = _reduction(reductions.any), _reduction(reductions.all)
    argmax, argmin = _reduction(reductions.argmax), _reduction(reductions.argmin)

    __add__, __radd__, __iadd__ = _binary(ops.add), _binary(ops.add, True), _in_place(operator.add)
    __sub__, __rsub__, __isub__ = _binary(ops.sub), _binary(ops.sub, True), _in_place(operator.sub)
    __mul__, __rmul__, __imul__ = _binary(ops.mul), _binary(ops.mul, True), _in_place(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = (
        _binary(true_divide),
        _binary(true_divide, True),
        _in_place(operator.truediv),
    )
    __floordiv__, __rfloordiv__ = _binary(ops.floor_div), _binary(ops.floor_div, True)
    __mod__, __rmod__ = _binary(ops.mod), _binary(ops.mod, True)
    __pow__, __rpow__ = _binary(ops.pow), _binary(ops.pow, True)
    __ifloordiv__, __imod__, __ipow__ = _in_place(operator.floordiv), _in_place(operator.mod), _in_place(operator.pow)
    __matmul__, __rmatmul__ = _binary(ops.matmul_any_rank), _binary(ops.matmul_any_rank, True)
    __and__ = __rand__ = _binary(ops.bit_and)
    __or__ = __ror__ = _binary(ops.bit_or)
    __xor__ = __rxor__ = _binary(ops.bit_xor)
    __iand__, __ior__, __ixor__ = _in_place(operator.and_), _in_place(operator.or_), _in_place(operator.xor)
    __lshift__, __rshift__ = _binary(ops.shift_left), _binary(ops.shift_right)
    __lt__, __gt__ = _binary(ops.less), _binary(ops.less, True)
    __le__, __ge__ = _binary(ops.less_equal), _binary(ops.less_equal, True)
    __eq__, __ne__ = _binary(ops.equal), _binary(ops.not_equal)  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = (on_tensors(lambda x, op=op: op(x)) for op in (ops.neg, ops.abs, ops.invert))
    matmul, pow = __matmul__, __pow__


class Parameter(Tensor):
    """A Tensor that a module learns."""

    __slots__ = ()


class Vetoed(NamedTuple):
    """A stored gradient that no optimizer may step with if `condition` holds. Only clearing it lifts the veto."""

    gradient: Tensor
    condition: Tensor


def as_gradient(value: object, owner: Tensor) -> Tensor:
    """`value` as a Tensor in the dtype and the format of `owner`."""
    gradient = value if isinstance(value, Tensor) else Tensor(value, owner.dtype)
    wanted = owner._current_type
    if not require_same((given := gradient._current_type).shape, wanted.shape):
        raise ShapeError(f"the gradient of {wanted} cannot have the shape {list(given.shape)}")
    if (given.dtype, given.format) == (wanted.dtype, wanted.format):
        return gradient
    active = recorder()
    with active.step():
        return wrap(active, ops.in_format(ops.astype(active.node_of(gradient), wanted.dtype), wanted.format))


tensor = Tensor


def _node_of_data(active: Recorder, data: object, dtype: DTypeLike) -> Node:
    items = leaves(data)
    typed = any(hasattr(item, "dtype") and getattr(item, "_form", None) is not Form.PYTHON_SCALAR for item in items)
    if any(issubclass(type(item), TensorState | TracedArray | np.ndarray) for item in items):
        node = ops.stop_gradient(as_node(map_leaves(active.operand, data)))
    else:
        typed = typed or hasattr(data, "__array__") or hasattr(data, "__dlpack__")
        array = as_array(data, None if dtype is None else as_dtype(dtype))
        node = constant_node(array.astype(as_dtype(array.dtype), copy=False))
    if dtype is None:
        dtype = FLOAT32 if is_float(node.dtype) and not typed else node.dtype
    return ops.astype(node, dtype)


def _with_concrete_masks(key: object) -> object:
    """The shape that a mask decides is fixed if its values can be known. Eagerly, so is that of a slice."""

    def entry(value: Any) -> object:
        if type(value) is slice and not recorder().symbolic:
            bounds = value.start, value.stop, value.step
            return slice(*(operator.index(bound) if isinstance(bound, Tensor) else bound for bound in bounds))
        if not (hasattr(type(value), "_value") and value.dtype == BOOL):
            return value
        known = try_concrete(as_node(recorder().operand(value))) if recorder().symbolic else value._value("")
        return value if known is None else known

    return map_leaves(entry, key)


def _restored(cls: type[State], array: Array, type: TensorType) -> State:
    return new_tensor(cls, type.store(array), type)
