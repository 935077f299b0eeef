"""Applies one of NumPy's functions to arguments that may be traced."""

import inspect
import math
from functools import partial
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, ShapeError, TraceError, UnsupportedError
from graphc.ir import ALL_DTYPE_NAMES, Array, Node
from graphc.ir.sizes import Size

from ..numpy import IMPLEMENTATIONS, releases
from ..numpy.nodes import as_node
from ..numpy.registry import (
    ALLOCATING,
    WRITING,
    Aliasing,
    Args,
    Call,
    Implementation,
    Keywords,
    NumPyFunction,
    try_concrete,
)
from ..numpy.scipy import register_imported
from ..recorder import Recorder, current_recorder, is_tensor
from ..trees import leaves, map_leaves
from . import masks
from .array import (
    CALLBACK_ADVICE,
    Form,
    TracedArray,
    as_form,
    constant_node,
    in_form,
    is_constant,
    is_traced,
    new_array,
    untraced,
    user_size,
)
from .views import Storage, View

_ONLY_ASKS = np.shape, np.ndim, np.size, np.result_type, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj
_ABOUT_MEMORY = np.shares_memory, np.may_share_memory, np.lib.stride_tricks.as_strided
INDEXED = {name: getattr(np, name) for name in ("r_", "c_", "mgrid", "ogrid")}
"""NumPy's objects that are indexed where others are called."""
_NEVER_COPYING = np.array, np.asarray, np.asanyarray, np.reshape
"""Where `copy=False` forbids a copy. Elsewhere it only avoids one."""


def name_of(function: NumPyFunction) -> str:
    owner, name = getattr(function, "__self__", None), function.__name__
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{name}"
    if name == "__getitem__":
        return next(f"np.{alias}" for alias, value in INDEXED.items() if value is owner)
    if getattr(np, name, None) is function:
        return f"np.{name}"
    module = (getattr(function, "__module__", None) or "").partition("._")[0]
    return f"{module.replace('numpy', 'np')}.{name}" if module else name


def call_numpy(function: NumPyFunction, args: Args, kwargs: dict[str, Any]) -> Any:
    trace = current_recorder.get()
    args, kwargs = map_leaves(untraced, (args, kwargs))
    if trace is None or not (trace.symbolic or any(map(is_traced, leaves((args, kwargs))))):
        return function(*args, **kwargs)
    if function in _ONLY_ASKS:
        return _asked(function, args, kwargs)
    if function not in IMPLEMENTATIONS:
        register_imported()
    args, kwargs = named(function, args, kwargs)
    tensors: list[Any] = [*filter(is_tensor, leaves((args, kwargs)))]
    if tensors and keeps_gradients(trace, function, args, kwargs):
        return tensors[0].__array_function__(function, (), args, kwargs)
    with trace.step():
        if function in _ABOUT_MEMORY:
            raise TraceError(f"{name_of(function)} cannot be traced, since it looks at memory; use slices")
        if function in (np.round, np.around) and (same := _left_unrounded(function, args, kwargs)) is not None:
            return same
        if (result := masks.applied(call_numpy, function, args, kwargs)) is not None:
            return result
        out = kwargs.pop("out", None)
        # Without `out`, what `where` leaves out may hold anything.
        outer = _ufunc_of(function) and function.__name__ == "outer"
        elementwise = isinstance(function, np.ufunc) or function is np.clip or outer
        where = kwargs.pop("where", True) if elementwise else True
        if out is None:
            return _result(trace, function, args, kwargs)
        result = _result(trace, function, *_accumulating_in(leaves(out)[0], function, args, kwargs))
        return _written_to(out, result, where, kwargs.get("casting", "same_kind"))


def _left_unrounded(function: NumPyFunction, args: Args, kwargs: Keywords) -> TracedArray | None:
    """The argument of `np.round`, if NumPy returns that very array."""
    options = IMPLEMENTATIONS[function].options(args, kwargs)
    if releases.ROUND_RETURNS_ITS_INTEGERS and is_traced(x := options.get("a")) and options["out"] is None:
        return x if x.ndim and x.dtype.kind in "iu" and options["decimals"] >= 0 else None
    return None


def _ufunc_of(method: NumPyFunction) -> np.ufunc | None:
    return owner if isinstance(owner := getattr(method, "__self__", None), np.ufunc) else None


def named(function: NumPyFunction, args: Args, kwargs: Keywords) -> Call:
    """The same call, spelled in one way: `out`, for one, is there by name or not at all."""
    if isinstance(function, np.ufunc) and (outs := args[function.nin :]):
        args, kwargs = args[: function.nin], kwargs | {"out": outs + (None,) * (function.nout - len(outs))}
    if isinstance(kwargs.get("like"), np.ndarray):
        kwargs = kwargs | {"like": None}
    return IMPLEMENTATIONS[function].named(args, kwargs) if function in IMPLEMENTATIONS else (args, kwargs)


def _accumulating_in(out: object, function: NumPyFunction, args: Args, kwargs: Keywords) -> Call:
    """A sum or a product is taken in the dtype of `out`, if that is a wider float."""
    entry = IMPLEMENTATIONS.get(function)
    if not entry or "casting" in entry.parameters or entry.options(args, kwargs).get("dtype", ...) is not None:
        return args, kwargs
    if not (args and isinstance(args[0], np.ndarray) and isinstance(out, np.ndarray) and out.dtype.kind in "fc"):
        return args, kwargs
    if (ufunc := _ufunc_of(function)) and "dd->d" not in ufunc.types:
        return args, kwargs
    wide = np.promote_types(args[0].dtype, out.dtype)
    return args[:1], dict(zip(entry.positional[1:], args[1:])) | kwargs | {"dtype": wide}


def keeps_gradients(active: Recorder | None, function: NumPyFunction, args: Args, kwargs: Keywords) -> bool:
    """While gradients are recorded, NumPy's functions give Tensors for Tensors. Otherwise they see plain arrays."""
    implementation = None if isinstance(function, np.ufunc) or "out" in kwargs else IMPLEMENTATIONS.get(function)
    if not (active and active.differentiators and implementation):
        return False
    return implementation.aliasing_of(args, kwargs) not in WRITING


def _operand(trace: Recorder, value: object) -> object:
    """Untraced, NumPy reads a Tensor as a plain array, through which no gradient flows."""
    node = trace.operand(value)
    return ops.stop_gradient(node) if is_tensor(value) else node


def _result(trace: Recorder, function: NumPyFunction, args: Args, kwargs: Keywords) -> Any:
    given = leaves((args, kwargs))
    traced = [value for value in given if type(value) is TracedArray]
    function = np.nonzero if function is np.where and len(args) == 1 else function
    implementation = IMPLEMENTATIONS.get(function)
    if implementation is None or (implementation.prefers_values and all(_can_be_known(trace, x) for x in given)):
        return _computed_now(trace, function, args, kwargs)
    if implementation.settles and trace.is_settled([as_node(trace.operand(x)) for x in filter(_has_node, given)]):
        return _computed_now(trace, function, args, kwargs)
    aliasing, options = implementation.aliasing_of(args, kwargs), implementation.options(args, kwargs)
    operands = [*args, *map(kwargs.get, implementation.parameters)]
    operands = operands[function is np.einsum and type(operands[0]) is str :]
    first = operands[0] if operands and type(operands[0]) is TracedArray else None
    shares = aliasing not in ALLOCATING and (first is not None or (aliasing is Aliasing.VIEW_OF_EACH and bool(traced)))
    if function is np.real and first is not None and first.dtype.kind != "c":
        return first
    if function in (np.real, np.imag) and first is not None and first._form is not Form.ARRAY:
        return new_array(trace, implementation.function(first._view.read()), first._form)
    if not shares and all(map(is_constant, traced)) and not any(map(is_tensor, given)):
        return _computed_now(trace, function, args, kwargs)

    try:
        nodes = _recorded(function, implementation, *map_leaves(partial(_operand, trace), (args, kwargs)))
    except (DTypeError, TraceError, UnsupportedError) as error:
        # NumPy also orders complex numbers, and SciPy takes more arguments. They can do so for captured state.
        is_complex = isinstance(error, DTypeError) and not shares and any(x.dtype.kind == "c" for x in traced)
        if not (is_complex or implementation.settles) or not all(_can_be_known(trace, x) for x in given):
            raise
        return _computed_now(trace, function, args, kwargs)
    if aliasing in WRITING:
        written = _followed(first)
        written._write(nodes)
        return None if aliasing is Aliasing.IN_PLACE else written if written.shape else written[()]
    layout = "K" if "order" in implementation.parameters else (options.get("order") or "K").upper()
    ordered = layout == "C" or (layout != "F" and implementation.keeps_order and all(map(_is_ordered, given)))
    by_method = implementation.aliasing in (Aliasing.VIEW, Aliasing.RESHAPED) or function is np.astype
    scalars = aliasing is Aliasing.NEW or (by_method and first is not None and first._form is Form.NUMPY_SCALAR)

    def wrap(source: object, node: object) -> object:
        if isinstance(node, ops.Weak):
            return new_array(trace, node.node, Form.PYTHON_SCALAR)
        if not isinstance(node, Node):
            return user_size(trace, node) if isinstance(node, Size) else node
        if not shares or type(source) is not TracedArray or source._form is not Form.ARRAY:
            return new_array(trace, node, Form.NUMPY_SCALAR if scalars and not node.shape else Form.ARRAY, ordered)
        view = _sharing(source._view, node, aliasing, ordered, layout)
        if function in _NEVER_COPYING and options.get("copy") is False and view.storage is not source._view.storage:
            raise ShapeError(f"{name_of(function)} may need a copy here, which copy=False forbids")
        return source if view is source._view else TracedArray(trace, view)

    if aliasing is Aliasing.VIEW_OF_EACH and type(nodes) is tuple:
        return tuple(map(wrap, args, nodes))
    result = map_leaves(partial(wrap, first), nodes)
    if function is np.count_nonzero and releases.COUNT_IS_A_PYTHON_INT:
        return result if options["axis"] is not None or options["keepdims"] else as_form(result, Form.PYTHON_SCALAR)
    if function is np.einsum and releases.OPTIMIZED_EINSUM_GIVES_ARRAYS and "optimize" in kwargs:
        return result
    return result[()] if function in (np.einsum, np.flip) and not result.shape else result


def _is_ordered(value: object) -> bool:
    if type(value) is TracedArray:
        return value._view.ordered
    return value.flags.c_contiguous if type(value) is np.ndarray else not is_tensor(value)


def _sharing(view: View, node: Node, aliasing: Aliasing, ordered: bool, layout: str) -> View:
    if aliasing in (Aliasing.RESHAPED, Aliasing.CONTIGUOUS):
        return view.reshaped(node, needs_contiguity=aliasing is Aliasing.CONTIGUOUS)
    if aliasing is not Aliasing.SAME:
        return view.through(node, writeable=aliasing is not Aliasing.READ_ONLY_VIEW)
    if node is not view.read():  # converted, or given more axes by `ndmin`
        if node.op is not ops.reshape or node.operands[0] is not view.read():
            return View(Storage.new(node, ordered))
        view = view.through(node)
    return view.laid_out(layout) if layout in ("C", "F") else view


def _has_node(value: object) -> bool:
    return is_traced(value) or is_tensor(value)


def _can_be_known(trace: Recorder, value: object) -> bool:
    return not _has_node(value) or try_concrete(as_node(trace.operand(value))) is not None


def _asked(function: NumPyFunction, args: Args, kwargs: Keywords) -> object:
    """The answer for real values of the same types, which take no memory. Only a question of size needs the sizes."""
    if function in (np.shape, np.size) and args and is_traced(x := args[0]):
        axis: Any = args[1] if len(args) > 1 else kwargs.get("axis")
        if function is np.shape or axis is None:
            return x.shape if function is np.shape else x.size
        return math.prod([x.shape[one] for one in ops.axes_in(axis, x.ndim)])

    def placeholder(value: object) -> object:
        if type(value) is not TracedArray:
            return value
        shape = (1,) * value.ndim if any(value is arg for arg in args) else value.shape
        return in_form(np.broadcast_to(np.zeros((), value.dtype), shape), value._form)

    blank_args, blank_kwargs = map_leaves(placeholder, (args, kwargs))
    return function(*blank_args, **blank_kwargs)


def _recorded(function: NumPyFunction, implementation: Implementation, args: Args, kwargs: Keywords) -> Any:
    try:
        return implementation.function(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(implementation.function).bind(*args, **kwargs)
        except TypeError as error:
            raise TraceError(f"{name_of(function)} cannot be traced with these arguments: {error}") from None
        raise


def _computed_now(trace: Recorder, function: NumPyFunction, args: Args, kwargs: Keywords) -> Any:
    """NumPy itself computes what follows from constants and captured state. The result is a constant."""
    purpose = f"go through {name_of(function)}, which graphc does not support; {CALLBACK_ADVICE}"
    sources: list[tuple[TracedArray, Array]] = []

    def real(value: object) -> object:
        if type(value) is TracedArray:
            sources.append((value, value._value(purpose)))
            return sources[-1][1]
        if is_tensor(value) or (type(value) is np.ndarray and value.dtype.name in ALL_DTYPE_NAMES):
            return trace.concrete(trace.operand(value), purpose)
        return value

    def constant(value: object) -> object:
        if type(value) is not np.ndarray or value.dtype.name not in ALL_DTYPE_NAMES:
            return value
        contents = np.zeros_like(value) if function in (np.empty, np.ndarray) and value.base is None else value
        result = TracedArray(trace, View(Storage(constant_node(contents), ordered=value.flags.c_contiguous)))
        for source, array in sources:
            if np.may_share_memory(value, array):
                source._view.storage.note_may_alias(result._view.storage)
        return result

    args, kwargs = map_leaves(real, (args, kwargs))
    try:
        return map_leaves(constant, function(*args, **kwargs))
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise TraceError(
            f"{name_of(function)} writes to an array in a way that cannot be traced; use x[...] ="
        ) from None


def _followed(array: object) -> TracedArray:
    if type(array) is not TracedArray:
        raise TraceError(
            "a traced value cannot be written into an array that the trace does not follow; write a = a + b"
        )
    return array


def _written_to(out: object, result: Any, where: Any, casting: Any) -> Any:
    if type(out) is tuple and len(out) > 1:
        return tuple(_written_to(o, r, where, casting) for o, r in zip(out, result))
    if (out := leaves(out)[0]) is None:
        return result
    if not np.can_cast(result.dtype, _followed(out).dtype, casting):
        raise DTypeError(f"cannot write {result.dtype.name} results into a {out.dtype.name} array in place")
    out[...] = result if where is True else np.where(where, result.astype(out.dtype), out)
    return out
