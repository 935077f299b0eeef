"""The elementwise family: operands of one dtype, broadcast as in NumPy."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from graphc.errors import DTypeError, ShapeError
from graphc.ir import (
    Array,
    AxisMap,
    DType,
    Format,
    Kind,
    Node,
    Op,
    Precision,
    Shape,
    TensorType,
    is_half,
    kind_of,
    working_dtype,
)
from graphc.ir.node import OpProperties
from graphc.ir.sizes import Size, require, simplest

from .sources import as_nodes

ANY, NUMBERS, INTEGERS, BITS, FLOATS, COMPLEX = "biuf", "iuf", "iu", "biu", "f", "c"

_Gradient = Callable[..., Node | tuple[Node | None, ...] | None]


class _Options(OpProperties, total=False):
    result: DType | Callable[[DType], DType] | None
    vjp: _Gradient | None
    expand: Callable[..., Node] | None
    widens: bool


def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    """An open size never stretches: it is required to equal the others."""
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if type(other := result[axis]) is not Size and other == 1:
                result[axis] = size
            elif size is not other and (type(size) is Size or size != 1):
                if not require(size == other):
                    listed = " with ".join(str(list(shape)) for shape in shapes)
                    raise ShapeError(f"{name} cannot broadcast {listed}: {other} != {size}")
                result[axis] = simplest(size, other) if type(other) is Size else other
    return tuple(result)


def broadcast_type(name: str, dtype: DType, types: Sequence[TensorType]) -> TensorType:
    """The result is nhwc when an operand of its rank is."""
    shape = broadcast_shapes(name, *(t.shape for t in types))
    channels_last = any(t.format is Format.NHWC and t.ndim == len(shape) for t in types)
    return TensorType(dtype, shape, Format.NHWC if channels_last else Format.DEFAULT)


def broadcast_axes(shape: Shape, onto: Shape) -> AxisMap:
    first = len(onto) - len(shape)
    return tuple(axis if size != 1 or onto[axis] == 1 else None for axis, size in enumerate(shape, first))


def follows_broadcast(node: Node) -> list[AxisMap]:
    return [broadcast_axes(operand.shape, node.shape) for operand in node.operands]


def shared_dtype(name: str, types: Sequence[TensorType], kinds: str = ANY + COMPLEX) -> DType:
    dtype = types[0].dtype
    if any(t.dtype != dtype for t in types):
        raise DTypeError(f"{name} needs operands of one dtype, not {' and '.join(map(str, types))}; cast first")
    if kind_of(dtype) not in kinds:
        raise DTypeError(f"{name} does not take {dtype.name}")
    return dtype


def elementwise(
    name: str,
    arity: int,
    compute: Callable[..., ArrayLike],
    kinds: str = FLOATS,
    *,
    result: DType | Callable[[DType], DType] | None = None,
    vjp: _Gradient | None = None,
    expand: Callable[..., Node] | None = None,
    widens: bool = True,
    **properties: Unpack[OpProperties],
) -> Op:
    """`kinds` are NumPy's letters for the dtypes taken. `vjp(dy, *operands, y)` may leave gradients broadcast.

    If it `widens`, `compute` is given half precision as float32.
    """

    def result_of(dtype: DType) -> DType:
        return dtype if result is None else result(dtype) if callable(result) else result

    def infer(*types: TensorType) -> TensorType:
        if len(types) != arity:
            raise ShapeError(f"{name} takes {arity} operands, not {len(types)}")
        dtype = shared_dtype(name, types, kinds)
        return broadcast_type(name, result_of(dtype), types)

    def evaluate(*arrays: Array) -> Array:
        dtype = arrays[0].dtype
        if widens and is_half(dtype):
            arrays = tuple(array.astype(working_dtype(dtype)) for array in arrays)
        return np.asarray(compute(*arrays)).astype(result_of(dtype), copy=False)

    def gradients(dy: Node, node: Node) -> Sequence[Node | None]:
        found = vjp(dy, *node.operands, node) if vjp else (None,) * arity
        return found if isinstance(found, tuple) else (found,)

    names = "x" if arity == 1 else "abc"[:arity]
    infer.__signature__ = Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in names])  # type: ignore[attr-defined]
    evaluate.__doc__ = f"NumPy's `{compute.__name__}`." if isinstance(compute, np.ufunc) else None
    properties.setdefault("precision", Precision.AS_INPUT if arity == 1 else Precision.WIDEST)
    return Op(
        name,
        infer,
        evaluate,
        kind=Kind.ELEMENTWISE,
        prepare=lambda operands, attrs: as_nodes(operands),
        vjp=gradients,
        expand=expand,
        follows=follows_broadcast,
        **properties,
    )


def unary(name: str, compute: Callable[..., ArrayLike], kinds: str = FLOATS, **properties: Unpack[_Options]) -> Op:
    return elementwise(name, 1, compute, kinds, **properties)


def binary(name: str, compute: Callable[..., ArrayLike], kinds: str = FLOATS, **properties: Unpack[_Options]) -> Op:
    return elementwise(name, 2, compute, kinds, **properties)
