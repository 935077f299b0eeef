"""Where values are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from graphc.ir import DType, Shape, TensorType, dense_strides

from .index import Index, combine


class Space(Enum):
    ARGUMENT = auto()  # an input or an output, by `number`
    CONSTANT = auto()  # an entry of the table of constants, by `number`
    ARENA = auto()
    LOCAL = auto()  # on a kernel's stack, for the row that it is working on
    SLIDING = auto()  # a part of another buffer that moves with a loop


@dataclass(eq=False)
class Buffer:
    space: Space
    nbytes: int
    number: int = 0
    parent: "Buffer | None" = None
    start: Index | None = None
    """Of a sliding buffer: its place in the parent, in bytes."""

    @property
    def root(self) -> "Buffer":
        return self.parent.root if self.parent else self


class Region(NamedTuple):
    """A strided tensor in a buffer. Strides and offset count elements."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def of(type: TensorType, space: Space = Space.ARENA, number: int = 0) -> "Region":
        return Region(Buffer(space, type.nbytes, number), type.dtype, type.shape, type.strides)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def is_dense(self) -> bool:
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense_strides(self.shape)))

    def locate(self, position: Sequence[Index]) -> Index:
        return combine(position, self.strides, self.offset)
