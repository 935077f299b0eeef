"""Ops without operands, and the making of operands out of plain values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from graphc.dlpack import as_array
from graphc.errors import DTypeError, ShapeError
from graphc.ir import (
    BOOL,
    FLOAT64,
    INT64,
    OPS,
    Array,
    DType,
    Kind,
    Literal,
    Node,
    Op,
    TensorType,
    as_dtype,
    complex_dtype,
    is_inexact,
    value_range,
)
from graphc.ir.graph import INPUT
from graphc.ir.sizes import Dim, Size, require

input = INPUT

ALL_AXES: Any = None
"""The default of an `axes` attribute. `canonical_axes` replaces it before a rule sees it."""


def _constant_type(*, value: Literal) -> TensorType:
    return TensorType.of(value.array)


constant = Op("constant", _constant_type, lambda *, value: value.array, kind=Kind.SOURCE, cost=0)
"""A fixed array."""


def _iota_type(*, size: Dim, dtype: DType = INT64) -> TensorType:
    return TensorType(as_dtype(dtype), (size,))


iota = Op("iota", _iota_type, lambda *, size, dtype: np.arange(size).astype(dtype), kind=Kind.SOURCE, cost=0)
"""0, 1, ..., size - 1."""


def _size_type(*, value: Dim) -> TensorType:
    return TensorType(INT64, ())


size = Op("size", _size_type, lambda *, value: np.int64(value), kind=Kind.SOURCE, cost=0)
"""The value of an open size. Arithmetic on a node and a Size makes one."""


def const(value: object, dtype: DTypeLike | None = None) -> Node:
    """A constant node holding a copy of `value`."""
    try:
        with np.errstate(all="ignore"):
            return constant(value=np.array(as_array(value, None if dtype is None else as_dtype(dtype))))
    except OverflowError as error:
        raise DTypeError(str(error)) from None


def value_of(node: Node) -> Array | None:
    """The array of a constant node; None for any other node."""
    return node.attrs.value.array if node.op is constant else None


class Weak(NamedTuple):
    """A Python scalar whose value is known only at run time. Like any other, it adapts to the dtype it meets."""

    node: Node


def is_weak(value: object) -> bool:
    return type(value) in (bool, int, float, complex, Weak, Size)


def weak_as(scalar: complex | Weak, dtype: DType) -> Node:
    if type(scalar) is Size:
        least, greatest = value_range(dtype)
        if dtype.kind in "iu" and dtype != INT64 and not (require(scalar >= least) and require(scalar <= greatest)):
            raise DTypeError(f"Python integer {scalar} out of bounds for {dtype.name}")
        scalar = Weak(size(value=scalar))
    if not isinstance(scalar, Weak):
        return const(scalar, dtype)
    return scalar.node if scalar.node.dtype == dtype else OPS["cast"](scalar.node, dtype=dtype)


def size_in(value: object) -> Size | None:
    """The open size that a run-time Python int stands for, if it does."""
    return value.node.attrs.value if type(value) is Weak and value.node.op is size else None


def as_number(value: Dim, dtype: DType) -> Any:
    """For arithmetic with Python's floats: an int as it is, and an open size as a node."""
    return weak_as(value, dtype) if type(value) is Size else value


def weak_dtype(scalar: complex | Weak, other: DType) -> DType:
    """The dtype of arithmetic between a Python scalar and an array of `other`, by NumPy 2's rules."""
    if isinstance(scalar, Weak):
        scalar = scalar.node.dtype.type(0).item()
    if isinstance(scalar, complex):
        return complex_dtype(other)
    if isinstance(scalar, float):
        return other if is_inexact(other) else FLOAT64
    return INT64 if other == BOOL and not isinstance(scalar, bool) else other


def as_nodes(values: Sequence[object]) -> list[Node]:
    """Python scalars take the dtype of the nodes among `values`; arrays become constants."""
    dtype = next((value.dtype for value in values if isinstance(value, Node)), None)
    return [value if isinstance(value, Node) else _as_constant(value, dtype) for value in values]


def _as_constant(value: Any, dtype: DType | None) -> Node:
    if dtype is None or not is_weak(value):
        return weak_as(value, INT64) if type(value) is Size else value.node if isinstance(value, Weak) else const(value)
    if weak_dtype(value, dtype) != dtype:
        raise DTypeError(f"{value!r} cannot stand for a {dtype.name}; cast the other operand")
    return weak_as(value, dtype)


def axis_in(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    axis = int(axis) if type(axis) is Size else axis
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of bounds for an array of dimension {rank}")
    return int(axis) % rank


def axes_in(axes: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Axes counted from the front, in the order given. None means all of them."""
    if axes is None:
        return tuple(range(rank))
    result = tuple(axis_in(axis, rank) for axis in (axes if isinstance(axes, Sequence) else [axes]))
    if len(set(result)) != len(result):
        raise ShapeError(f"axes {axes} name one axis twice")
    return result


def canonical_axis(operands: Sequence[Node], attrs: dict[str, int]) -> Sequence[Node]:
    """The `prepare` of an op with an `axis` attribute."""
    attrs["axis"] = axis_in(attrs["axis"], operands[0].ndim)
    return operands


def canonical_axes(operands: Sequence[Node], attrs: dict[str, int | Sequence[int] | None]) -> Sequence[Node]:
    """The `prepare` of an op with an `axes` attribute whose order does not matter."""
    attrs["axes"] = tuple(sorted(axes_in(attrs["axes"], operands[0].ndim)))
    return operands
