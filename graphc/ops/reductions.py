"""Reductions over any set of axes. The result keeps the operand's dtype."""

import builtins
from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np

from graphc.errors import ShapeError
from graphc.ir import Array, AxisMap, Kind, Node, Op, Precision, Shape, TensorType, Trait, is_float, working_dtype
from graphc.ir.node import OpProperties
from graphc.ir.sizes import require, same

from .arithmetic import add, maximum, minimum, mul
from .casts import astype
from .elementwise import ANY, COMPLEX, NUMBERS, shared_dtype
from .logic import equal, where
from .sources import ALL_AXES, canonical_axes
from .views import broadcast_to, reshape_to

UFUNCS: dict[Op, np.ufunc] = {add: np.add, mul: np.multiply, maximum: np.maximum, minimum: np.minimum}
"""NumPy's counterpart of each combiner."""


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes)


def _follows(node: Node) -> list[AxisMap]:
    axes, rank = node.attrs.axes, node.operands[0].ndim
    kept = [axis for axis in range(rank) if node.attrs.keepdims or axis not in axes]
    return [tuple(node.ndim + axes.index(axis) if axis in axes else kept.index(axis) for axis in range(rank))]


def _reduction(name: str, combiner: Op, kinds: str, vjp: Callable[..., Node], **properties: Unpack[OpProperties]) -> Op:
    """`vjp(dy, x, y, axes)` sees dy and y with their reduced axes kept."""
    ufunc = UFUNCS[combiner]

    def infer(x: TensorType, *, axes: Shape = ALL_AXES, keepdims: bool = False) -> TensorType:
        shared_dtype(name, [x], kinds)
        if ufunc.identity is None and not all(require(x.shape[axis] > 0) for axis in axes):
            raise ShapeError(f"{name} over an empty axis of {x} has no value")
        return x.with_shape(reduced_shape(x.shape, axes, keepdims))

    def evaluate(x: Array, *, axes: tuple[int, ...], keepdims: bool) -> Array:
        accumulator = np.float64 if is_float(x.dtype) else x.dtype
        return np.asarray(ufunc.reduce(x, axes, accumulator, keepdims=keepdims)).astype(x.dtype)

    def gradient(dy: Node, node: Node) -> list[Node]:
        x, axes = node.operands[0], node.attrs.axes
        kept = reduced_shape(x.shape, axes, keepdims=True)
        return [vjp(reshape_to(dy, kept), x, reshape_to(node, kept), axes)]

    return Op(
        name,
        infer,
        evaluate,
        kind=Kind.REDUCTION,
        prepare=canonical_axes,
        vjp=gradient,
        follows=_follows,
        combiner=combiner,
        window=lambda node: tuple(node.operands[0].shape[axis] for axis in node.attrs.axes),
        **properties,
    )


def shared_among_ties(dy: Node, x: Node, y: Node, axes: Shape) -> Node:
    hit = equal(x, y)
    ties = sum(astype(hit, working_dtype(x.dtype)), axes=axes, keepdims=True)
    return where(hit, dy / astype(ties, x.dtype), 0)


def _product_of_the_others(dy: Node, x: Node, y: Node, axes: Shape) -> Node:
    zero = equal(x, 0)
    nonzero = where(zero, 1, x)
    counted = astype(zero, working_dtype(x.dtype))
    other_zeros = sum(counted, axes=axes, keepdims=True) - counted
    # With one other zero this factor is that zero itself, which keeps second derivatives right.
    zeros = where(zero, x, 0)
    factor = where(equal(other_zeros, 1), sum(zeros, axes=axes, keepdims=True) - zeros, 0)
    return dy * prod(nonzero, axes=axes, keepdims=True) / nonzero * where(equal(other_zeros, 0), 1, factor)


sum = _reduction(
    "sum", add, NUMBERS + COMPLEX, lambda dy, x, y, _: broadcast_to(dy, x.shape), precision=Precision.FLOAT32
)
"""The sum over the axes."""
prod = _reduction(
    "prod", mul, NUMBERS + COMPLEX, _product_of_the_others, precision=Precision.FLOAT32, traits=Trait.UNBOUNDED
)
"""The product over the axes."""
max = _reduction("max", maximum, ANY, shared_among_ties)
"""The greatest element over the axes."""
min = _reduction("min", minimum, ANY, shared_among_ties)
"""The least element over the axes."""


def sum_to(x: Node, shape: Shape) -> Node:
    """Undoes a broadcast from `shape` by summing."""
    padded = (1,) * builtins.max(x.ndim - len(shape), 0) + shape
    axes = [axis for axis, size in enumerate(padded) if same(size, 1) and not same(x.shape[axis], 1)]
    return reshape_to(sum(x, axes=axes, keepdims=True) if axes else x, shape)
