"""Buffers, and the strided regions of them that hold values."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from graphc.ir import DType, Shape, TensorType, dense_strides
from graphc.ir.sizes import is_open, proved

from ..loops.index import Index, combine, indices, variables

Padding: TypeAlias = tuple[tuple[int, int], ...]

REGISTER_BYTES = 128
"""Inside a loop, a temporary up to this size is a local variable, and needs no memory."""


class Space(Enum):
    ARGUMENT = auto()  # an input or an output, by `number`
    CONSTANT = auto()  # an entry of the table of constants, by `number`
    ARENA = auto()
    LOCAL = auto()  # on a kernel's stack, for the row that it is working on
    SLIDING = auto()  # a part of another buffer, which may move with a loop


@dataclass(eq=False)
class Buffer:
    space: Space
    nbytes: int
    number: int = 0
    parent: "Buffer | None" = None
    start: Index | None = None
    """Of a sliding buffer: its place in the parent, in bytes."""
    most: int | None = None
    """If its size depends on a loop's counter: the greatest."""

    @property
    def room(self) -> int:
        return self.nbytes if self.most is None else self.most

    @property
    def fits_registers(self) -> bool:
        return not is_open(self.nbytes) and self.nbytes <= REGISTER_BYTES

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
    halo: Padding = ()
    """Of an image: how many zeros lie before and after it in the buffer, on each spatial axis."""

    @staticmethod
    def of(type: TensorType, space: Space = Space.ARENA, number: int = 0) -> "Region":
        return Region(Buffer(space, type.nbytes, number), type.dtype, type.shape, type.strides)

    @staticmethod
    def with_halo(image: TensorType, halo: Padding) -> "Region":
        (top, bottom), (left, right) = halo
        batch, channels, height, width = image.shape
        whole = Region.of(image.with_shape((batch, channels, top + height + bottom, left + width + right)))
        return whole._replace(shape=image.shape, offset=top * whole.strides[2] + left * whole.strides[3], halo=halo)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def is_dense(self) -> bool:
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense_strides(self.shape)))

    def is_laid_out_as(self, other: "Region") -> bool:
        """Whether each element has the same place in its buffer."""
        strides = zip(self.shape, self.strides, other.strides)
        return (self.shape, self.offset) == (other.shape, other.offset) and all(n == 1 or a == b for n, a, b in strides)

    def sliced(self, starts: Shape, sizes: Shape, steps: Shape) -> "Region":
        offset = self.offset + sum(map(operator.mul, starts, self.strides))
        return Region(self.buffer, self.dtype, sizes, tuple(map(operator.mul, steps, self.strides)), offset)

    def sliding(self, shift: Index) -> "Region":
        """Moved by `shift` elements, in a buffer that starts at its lowest one, so that no kernel knows its place."""
        every, itemsize = combine(indices(variables(self.shape)), self.strides), self.dtype.itemsize
        start = (shift + (self.offset + every.low)) * itemsize
        buffer = Buffer(Space.SLIDING, (every.high - every.low + 1) * itemsize, parent=self.buffer, start=start)
        return Region(buffer, self.dtype, self.shape, self.strides, -every.low)

    def has_halo(self, padding: Padding) -> bool:
        return bool(self.halo) and all(
            proved(a <= b) for wanted, own in zip(padding, self.halo) for a, b in zip(wanted, own)
        )

    def padded(self, padding: Padding) -> "Region":
        """The image together with that much of its halo."""
        shape = (*self.shape[:2], *(size + sum(pair) for size, pair in zip(self.shape[2:], padding)))
        offset = self.offset - sum(before * stride for (before, _), stride in zip(padding, self.strides[2:]))
        return Region(self.buffer, self.dtype, shape, self.strides, offset)

    def locate(self, position: Sequence[Index]) -> Index:
        return combine(position, self.strides, self.offset)
