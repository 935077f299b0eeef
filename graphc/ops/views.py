"""Ops that rearrange elements without computing any. In native code they are index arithmetic."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphc.errors import ShapeError
from graphc.ir import INT64, AxisMap, DType, Format, Kind, Node, Op, Shape, TensorType
from graphc.ir.sizes import is_open, quotient, require, require_same, same

from .elementwise import broadcast_shapes, follows_broadcast
from .sources import axes_in, axis_in, const, iota


def _reshape_type(x: TensorType, *, shape: Shape) -> TensorType:
    if not require(math.prod(shape) == x.size):
        raise ShapeError(f"cannot reshape {x} into {list(shape)}")
    return TensorType(x.dtype, shape)


def _resolve_unknown_size(operands: Sequence[Node], attrs: dict[str, Sequence[int]]) -> Sequence[Node]:
    shape = tuple(attrs["shape"])
    if shape.count(-1) == 1 and require((known := -math.prod(shape)) > 0):
        total = operands[0].size
        if is_open(total, known) or total % known == 0:
            attrs["shape"] = tuple(quotient(total, known) if size == -1 else size for size in shape)
    return operands


def _follows_reshape(node: Node) -> list[AxisMap]:
    """An axis survives when the result has one of its size with as many elements in front."""

    def places(shape: Shape) -> list[tuple[int, int]]:
        return [(math.prod(shape[:axis]), size) for axis, size in enumerate(shape)]

    result_axes = {place: axis for axis, place in enumerate(places(node.shape))}
    return [tuple(map(result_axes.get, places(node.operands[0].shape)))]


reshape: Op = Op(
    "reshape",
    _reshape_type,
    lambda x, *, shape: x.reshape(shape),
    kind=Kind.VIEW,
    prepare=_resolve_unknown_size,
    vjp=lambda dy, node: [reshape(dy, shape=node.operands[0].shape)],
    follows=_follows_reshape,
    cost=0,
)
"""The same elements in C order, in another shape."""


def _transpose_type(x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    if sorted(axes) != list(range(x.ndim)):
        raise ShapeError(f"axes {list(axes)} are no permutation of the axes of {x}")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in axes))


def _canonical_permutation(operands: Sequence[Node], attrs: dict[str, Sequence[int]]) -> Sequence[Node]:
    attrs["axes"] = axes_in(attrs["axes"], operands[0].ndim)
    return operands


def inverse_permutation(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


transpose: Op = Op(
    "transpose",
    _transpose_type,
    lambda x, *, axes: x.transpose(axes),
    kind=Kind.VIEW,
    prepare=_canonical_permutation,
    vjp=lambda dy, node: [transpose(dy, axes=inverse_permutation(node.attrs.axes))],
    follows=lambda node: [inverse_permutation(node.attrs.axes)],
    cost=0,
)
"""The same elements, with the axes in another order."""


def _broadcast_type(x: TensorType, *, shape: Shape) -> TensorType:
    stretched = broadcast_shapes("broadcast", x.shape, shape)
    if not require_same(stretched, shape) or any(is_open(a) and b == 1 for a, b in zip(stretched, shape)):
        raise ShapeError(f"cannot broadcast {x} to {list(shape)}")
    return x.with_shape(shape)


broadcast = Op(
    "broadcast",
    _broadcast_type,
    lambda x, *, shape: np.broadcast_to(x, shape),
    kind=Kind.VIEW,
    vjp=lambda dy, node: [dy],
    follows=follows_broadcast,
    cost=0,
)
"""NumPy's `broadcast_to`."""


def _reformat_type(x: TensorType, *, format: str) -> TensorType:
    if format not in tuple(Format):
        raise ShapeError(f"unknown format {format!r}; use one of {', '.join(Format)}")
    return x.with_format(Format(format))


reformat = Op(
    "reformat",
    _reformat_type,
    lambda x, *, format: x,
    kind=Kind.ELEMENTWISE,
    vjp=lambda dy, node: [dy],
    follows=follows_broadcast,
    cost=0,
    ulps=0,
)
"""Stores the same values in another format."""


def in_format(x: Node, format: Format) -> Node:
    return x if x.format is format else reformat(x, format=format.value)


def beneath_views(node: Node) -> Node:
    """The nearest node that is no view, whose elements `node` only rearranges."""
    while node.op.kind is Kind.VIEW:
        node = node.operands[0]
    return node


def reshape_to(x: Node, shape: Sequence[int]) -> Node:
    return x if same(x.shape, shape) else reshape(x, shape=shape)


def broadcast_to(x: Node, shape: Sequence[int]) -> Node:
    return x if same(x.shape, shape) else broadcast(x, shape=shape)


def expand_dims(x: Node, axes: int | Sequence[int]) -> Node:
    """`axes` are positions in the result."""
    rank = x.ndim + (len(axes) if isinstance(axes, Sequence) else 1)
    added, sizes = axes_in(axes, rank), iter(x.shape)
    return reshape_to(x, [1 if axis in added else next(sizes) for axis in range(rank)])


def squeeze(x: Node, axes: int | Sequence[int] | None = None) -> Node:
    dropped = [axis for axis in axes_in(axes, x.ndim) if axes is not None or x.shape[axis] == 1]
    if not all(require(x.shape[axis] == 1) for axis in dropped):
        raise ShapeError(f"cannot squeeze axes {dropped} of {x.type}: their size is not 1")
    return reshape_to(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def move_axis(x: Node, source: int, destination: int) -> Node:
    axes = list(range(x.ndim))
    axes.insert(axes_in(destination, x.ndim)[0], axes.pop(axes_in(source, x.ndim)[0]))
    return x if axes == sorted(axes) else transpose(x, axes=axes)


def swap_axes(x: Node, first: int, second: int) -> Node:
    first, second = axis_in(first, x.ndim), axis_in(second, x.ndim)
    return transpose(x, axes=[{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def repeat(x: Node, count: int, axis: int) -> Node:
    """Each element `count` times in a row."""
    axis = axis_in(axis, x.ndim)
    before, (size, *after) = x.shape[:axis], x.shape[axis:]
    copies = broadcast_to(expand_dims(x, axis + 1), (*before, size, count, *after))
    return reshape_to(copies, (*before, size * count, *after))


def tile(x: Node, counts: Sequence[int]) -> Node:
    """The whole of `x`, as many times along each axis as `counts` says."""
    pairs = list(zip(counts, x.shape, strict=True))
    copies = broadcast_to(expand_dims(x, range(0, 2 * x.ndim, 2)), [size for pair in pairs for size in pair])
    return reshape_to(copies, [count * size for count, size in pairs])


def along_axis(vector: Node, axis: int, rank: int) -> Node:
    """A vector shaped to broadcast along `axis` of an array of `rank` axes."""
    return reshape_to(vector, [vector.size if a == axis else 1 for a in range(rank)])


def positions(shape: Shape, axis: int, dtype: DType = INT64) -> Node:
    """Each element's index along `axis`, shaped to broadcast against `shape`."""
    return along_axis(iota(size=shape[axis], dtype=dtype), axis, len(shape))


def diagonal_offsets(shape: Shape) -> Node:
    """How far above the main diagonal each element of a matrix lies."""
    return positions(shape, 1) - positions(shape, 0)


def full(shape: Sequence[int], value: ArrayLike, dtype: DTypeLike) -> Node:
    return broadcast_to(const(value, dtype), shape)


def zeros_like(x: Node) -> Node:
    return full(x.shape, 0, x.dtype)


def or_zeros(gradient: Node | None, value: Node) -> Node:
    return zeros_like(value) if gradient is None else gradient
