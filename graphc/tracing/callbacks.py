"""`pure_callback`: one call of Python from compiled code."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, GraphcError, Origin, ShapeError
from graphc.ir import Array, DType, Shape, TensorType, as_dtype, is_complex, real_dtype
from graphc.ir.origins import user_origin
from graphc.ir.sizes import as_dim, require
from graphc.ops import callbacks

from .arrays.array import as_size, is_traced, new_array, untraced
from .capture.keeping import Keeper
from .numpy.nodes import as_node
from .recorder import current_recorder, is_tensor, recorder
from .tensor import wrap
from .trace import Trace
from .trees import children_of, leaves, map_leaves

__all__ = ["ShapeDtypeStruct", "pure_callback"]


@dataclass(frozen=True, init=False)
class ShapeDtypeStruct:
    """What is known of an array that is still to be computed."""

    shape: Shape
    dtype: DType

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        object.__setattr__(self, "shape", tuple(shape))
        object.__setattr__(self, "dtype", as_dtype(dtype))


def pure_callback(
    callback: Callable[..., object],
    result_shape_dtypes: object,
    *args: object,
    sharding: None = None,
    vmap_method: str | None = None,
    **kwargs: object,
) -> Any:
    """`callback(*args, **kwargs)` on NumPy arrays, also from compiled code, which runs it in Python at each call.

    `result_shape_dtypes` has the structure of the result, with anything that has `shape` and `dtype` for each array.
    The callback must be pure: a call whose result is not used may be dropped. `vmap_method` is as in JAX.
    """
    if not callable(callback):
        raise DTypeError(f"pure_callback takes a function first, not {type(callback).__name__}")
    active, arguments = recorder(), map_leaves(untraced, (args, kwargs))
    given = [leaf for leaf in leaves(arguments) if _is_numeric(leaf)]
    with active.step():
        keeper = Keeper(active.captures, active.assigned) if isinstance(active, Trace) else None
        keep = keeper.kept if keeper else lambda value: value
        operands = [as_node(active.operand(leaf)) for leaf in given]
        types = [_type_of(leaf) for leaf in leaves(result_shape_dtypes) if leaf is not None]
        slots = (_Slot(x.dtype) for x in operands), (_Slot(type.dtype) for type in types)
        answer = _Answer(
            keep(callback),
            map_leaves(lambda leaf: next(slots[0]) if _is_numeric(leaf) else keep(leaf), arguments),
            map_leaves(lambda leaf: leaf if leaf is None else next(slots[1]), result_shape_dtypes),
            user_origin(),
        )
        if keeper:
            keeper.check_state()
        node = callbacks.pure_callback(
            *(ops.as_pairs(x) if is_complex(x.dtype) else x for x in operands),
            function=callbacks.Callback(answer.name, answer),
            results=[TensorType(real_dtype(t.dtype), (*t.shape, *[2] * is_complex(t.dtype))) for t in types],
            vmap_method=vmap_method,
        )
        nodes = (ops.from_pairs(y) if is_complex(type.dtype) else y for y, type in zip(ops.unpack(node), types))
        if any(map(is_tensor, given)):
            return _filled(answer.results, (wrap(active, y) for y in nodes))
        if active.symbolic:
            return _filled(answer.results, (new_array(active, y) for y in nodes))
        values = active.concrete(node, "")
        return _filled(answer.results, map(_Slot.unpacked, _slots(answer.results), values))


def _is_numeric(value: Any) -> bool:
    if is_traced(value) or is_tensor(value) or ops.is_weak(value):
        return True
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSU"


def _type_of(like: Any) -> TensorType:
    if not (hasattr(like, "shape") and hasattr(like, "dtype")) or isinstance(like, type):
        raise DTypeError(
            f"result_shape_dtypes must hold what has a shape and a dtype, as graphc.ShapeDtypeStruct does, not {like!r}"
        )
    shape = tuple(as_dim(as_size(size)) for size in like.shape)
    if not all(require(size >= 0) for size in shape):
        raise ShapeError(f"result_shape_dtypes cannot have the shape {list(shape)}")
    return TensorType(as_dtype(like.dtype), shape)


@dataclass(frozen=True)
class _Slot:
    """The place of an array in a tree. The op knows a complex one as pairs."""

    dtype: DType

    def unpacked(self, stored: Array) -> Array:
        stored = stored.astype(real_dtype(self.dtype), copy=False)
        return stored.view(self.dtype)[..., 0] if is_complex(self.dtype) else stored


def _slots(tree: object) -> list[_Slot]:
    return [leaf for leaf in leaves(tree) if type(leaf) is _Slot]


def _filled(tree: object, values: Iterator[object]) -> Any:
    return map_leaves(lambda leaf: next(values) if type(leaf) is _Slot else leaf, tree)


@dataclass(frozen=True)
class _Answer:
    """The user's function, between the op's flat arrays and its own trees."""

    function: Callable[..., object]
    arguments: object
    results: object
    origin: Origin | None

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __call__(self, arrays: list[Array], types: Sequence[TensorType]) -> list[Array]:
        args, kwargs = _filled(self.arguments, map(_Slot.unpacked, _slots(self.arguments), arrays))
        token = current_recorder.set(None)
        try:
            result = self.function(*args, **kwargs)
        finally:
            current_recorder.reset(token)
        return list(self._checked(result, self.results, iter(types), "the result"))

    def _checked(self, value: Any, expected: Any, types: Iterator[TensorType], path: str) -> Iterator[Array]:
        if type(expected) is _Slot:
            array, shape = np.asarray(value), next(types).shape[: -1 if is_complex(expected.dtype) else None]
            if (array.dtype, array.shape) != (expected.dtype, shape):
                kind = ShapeError if array.dtype == expected.dtype else DTypeError
                found = f"{array.dtype.name}{list(array.shape)}" if array.dtype != object else type(value).__name__
                raise self._error(kind, path, found, f"{expected.dtype.name}{list(shape)}")
            yield np.stack([array.real, array.imag], -1) if is_complex(array.dtype) else array
            return
        ours, theirs = children_of(expected), children_of(value)
        if expected is None and value is None:
            return
        if ours is None or theirs is None or theirs.keys() != ours.keys():
            raise self._error(ShapeError, path, _outline(value, theirs), _outline(expected, ours))
        for key in ours:
            yield from self._checked(theirs[key], ours[key], types, f"{path}[{key!r}]")

    def _error(self, kind: type[GraphcError], path: str, found: str, expected: str) -> GraphcError:
        error = kind(f"in pure_callback, {path} of {self.name} is {found}, but result_shape_dtypes says {expected}")
        error.origin = self.origin
        return error


def _outline(value: object, children: dict[object, object] | None) -> str:
    if children is None:
        return "None" if value is None else "one array"
    return f"a {type(value).__name__} of {list(children) if isinstance(value, dict) else len(children)}"
