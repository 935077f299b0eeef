"""The types of values: tensors, whose sizes may be open, and tuples of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from graphc.errors import ShapeError

from .dtypes import Array, DType, as_dtype
from .sizes import Dim, Size, is_open, require, same

Shape: TypeAlias = tuple[Dim, ...]

_CHANNELS_LAST = {3: (0, 2, 1), 4: (0, 2, 3, 1), 5: (0, 1, 3, 4, 2)}


class Format(StrEnum):
    """The order in which a tensor is stored. Shapes and axes are logical, whatever the format."""

    DEFAULT = "default"
    NHWC = "nhwc"

    def fits(self, rank: int) -> bool:
        return self is Format.DEFAULT or rank in _CHANNELS_LAST

    def order(self, rank: int) -> tuple[int, ...]:
        """The logical axes, from the outermost in memory to the innermost."""
        return _CHANNELS_LAST[rank] if self is Format.NHWC else tuple(range(rank))


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Strides in elements for storage without gaps, with the axes nested as in `order`."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis] if type(shape[axis]) is Size else max(shape[axis], 1)
    return tuple(strides)


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Shape
    format: Format = Format.DEFAULT

    def __post_init__(self) -> None:
        if not all(size >= 0 if type(size) is int else require(size >= 0) for size in self.shape):
            raise ShapeError(f"a shape cannot hold a negative size: {list(self.shape)}")
        if not self.format.fits(len(self.shape)):
            raise ShapeError(f"the {self.format} format needs rank 3, 4 or 5, not shape {list(self.shape)}")

    @staticmethod
    def of(array: Any) -> "TensorType":
        return TensorType(as_dtype(array.dtype), array.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_open(self) -> bool:
        """Whether any of its sizes is known only at run time."""
        return is_open(*self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def order(self) -> tuple[int, ...]:
        return self.format.order(self.ndim)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements, by logical axis."""
        return dense_strides(self.shape, self.order)

    def with_dtype(self, dtype: DType) -> "TensorType":
        return TensorType(dtype, self.shape, self.format)

    def with_shape(self, shape: Sequence[int]) -> "TensorType":
        """The format carries over as long as the rank does."""
        return TensorType(self.dtype, tuple(shape), self.format if len(shape) == self.ndim else Format.DEFAULT)

    def with_format(self, format: Format) -> "TensorType":
        return TensorType(self.dtype, self.shape, format)

    def store(self, values: ArrayLike, *, copy: bool = False) -> Array:
        """`values` as an array of logical shape whose memory is in this type's format."""
        stored = np.array(np.transpose(values, self.order), self.dtype, order="C", copy=copy or None)
        return stored if self.format is Format.DEFAULT else stored.transpose(np.argsort(self.order))

    def __str__(self) -> str:
        suffix = "" if self.format is Format.DEFAULT else f"{{{self.format}}}"
        return f"{self.dtype.name}[{','.join(map(str, self.shape))}]{suffix}"


@dataclass(frozen=True, slots=True)
class TupleType:
    items: tuple[TensorType, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


Type: TypeAlias = TensorType | TupleType


def interchangeable(a: Type, b: Type) -> bool:
    """Whether the types differ in format at most. A format never changes a value."""
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return a.dtype == b.dtype and same(a.shape, b.shape)
    if isinstance(a, TupleType) and isinstance(b, TupleType):
        return len(a.items) == len(b.items) and all(map(interchangeable, a.items, b.items))
    return False
