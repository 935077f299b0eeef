"""The state of a random graph while it grows: the nodes so far, and ways to draw operands from them."""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from graphc import ops
from graphc.ir import BOOL, Array, DType, Format, Node, Shape, TensorType, as_dtype, is_float, kind_of
from graphc.ir.sizes import Dim

from .inputs import random_array

_SIZES = (1, 2, 3) * 5 + (4, 5, 7, 8) * 3 + (9, 15, 16, 17, 31, 33, 64, 70, 0)
_MAX_ELEMENTS = 3000
_FLOAT_SCALARS = 0.0, -0.0, 1.0, 1.0, 2.0, 2.0, 3.0, 4.0, -1.0, 0.5, 1 / 3


class Builder:
    def __init__(
        self,
        rng: Random,
        dtypes: Sequence[str],
        *,
        reuse: float,
        given: Sequence[Node] | None = None,
        numbers: Sequence[float] = (),
    ) -> None:
        """`reuse` is the chance that an operand is an earlier node. With `given` inputs, no others are made.

        If there are `numbers`, they are the float scalars that operands are drawn from, and more often.
        """
        self.rng = rng
        self.dtypes = dtypes
        self.inputs = list(given or ())
        self.nodes = list(self.inputs)
        self._reuse = reuse
        self._numbers = numbers
        self._closed = given is not None

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def dtype(self, kinds: str) -> DType:
        """One of this builder's dtypes, unless none is of these kinds."""
        fitting = [dtype for dtype in map(as_dtype, self.dtypes) if kind_of(dtype) in kinds]
        return self.rng.choice(fitting) if fitting else as_dtype({"b": "bool", "f": "float32"}.get(kinds, "int32"))

    def example(self, size: Dim) -> int:
        """A value that the size can have."""
        return size

    def size(self) -> Dim:
        return self.rng.choice(_SIZES)

    def shape(self, rank: int) -> Shape:
        shape = [self.size() for _ in range(rank)]
        while math.prod(examples := [max(self.example(size), 1) for size in shape]) > _MAX_ELEMENTS:
            shape[examples.index(max(examples))] //= 2
        return tuple(shape)

    def span(self, size: Dim) -> slice:
        if size == 0 or self.chance(0.5):
            return slice(None)
        stop = None if self.chance(0.7) else self.rng.randint(0, size)
        return slice(self.rng.randrange(size), stop, self.rng.choice([1, 1, 1, 2, 3, -1, -2]))

    def broadcastable(self, shape: Shape) -> Shape:
        """Often `shape` itself; otherwise with axes dropped, shrunk to 1, or grown from 1."""
        if self.chance(0.5):
            return shape
        kept = shape[self.rng.randint(0, len(shape)) if self.chance(0.5) else 0 :]
        return tuple(size if self.chance(0.6) else 3 if size == 1 else 1 for size in kept)

    def axis(self, x: Node) -> int:
        return self.rng.randrange(x.ndim)

    def axes(self, x: Node) -> list[int]:
        return [axis for axis in range(x.ndim) if self.chance(0.5)] or list(range(x.ndim))

    def some(self, kinds: str, least_rank: int = 0, greatest_rank: int = 4) -> Node:
        """An operand of any shape, most often a recent node, so that chains form."""
        fitting = [node for node in self.nodes if least_rank <= node.ndim <= greatest_rank]
        if not fitting or not self.chance(self._reuse):
            return self._new(self.dtype(kinds), self.shape(self.rng.randint(least_rank, greatest_rank)))
        node = fitting[-1] if self.chance(0.6) else self.rng.choice(fitting)
        return node if kind_of(node.dtype) in kinds else ops.cast(node, dtype=self.dtype(kinds))

    def exactly(self, dtype: DType, shape: Sequence[int]) -> Node:
        """An operand of this type: an earlier node, cast and reshaped as needed, a constant or a new input."""
        fitting = [node for node in self.nodes if node.size == math.prod(shape)]
        if fitting and self.chance(self._reuse * 0.7):
            return ops.reshape_to(ops.astype(self.rng.choice(fitting), dtype), shape)
        if self.chance(self._reuse * 0.3):
            return self.constant(dtype, shape)
        return self._new(dtype, tuple(shape))

    def operand_for(self, x: Node, dtype: DType) -> Node:
        """One that broadcasts with `x`. Some are the scalars that algebra looks for."""
        if self.chance(self._reuse * (0.5 if self._numbers else 0.25)):
            scalars = (self._numbers or _FLOAT_SCALARS) if is_float(dtype) else range(2 if dtype == BOOL else 4)
            return ops.full(x.shape if self.chance(0.2) else (), self.rng.choice(scalars), dtype)
        return self.exactly(dtype, self.broadcastable(x.shape))

    def indices(self, size: int, shape: Shape) -> Node:
        """Indices that are in bounds for an axis of `size`, whatever the inputs hold. Some are negative."""
        drawn = self.exactly(as_dtype(self.rng.choice(["int64", "int32", "uint8"])), shape)
        inside = drawn % min(size, 255)
        return inside - size if drawn.dtype.kind == "i" and self.chance(0.4) else inside

    def constant(self, dtype: DType, shape: Sequence[int]) -> Node:
        return ops.constant(value=self.array(dtype, shape))

    def array(self, dtype: DType, shape: Sequence[int]) -> Array:
        return random_array(TensorType(dtype, tuple(shape)), np.random.default_rng(self.rng.getrandbits(16)))

    def closed(self, outputs: Sequence[Node]) -> list[Node]:
        """The outputs of the finished graph."""
        return list(outputs)

    def _new(self, dtype: DType, shape: Shape) -> Node:
        if self._closed:
            return self.constant(dtype, shape)
        format = Format.NHWC if Format.NHWC.fits(len(shape)) and self.chance(0.1) else Format.DEFAULT
        self.inputs.append(node := ops.input(type=TensorType(dtype, shape, format), name=f"x{len(self.inputs)}"))
        return node
