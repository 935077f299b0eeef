"""Views and changes of shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Node, Shape
from graphc.ir.sizes import as_dim

from ..recorder import recorder
from ..trees import map_leaves
from .nodes import Axes, Ints, Sizes, flat, unstacked
from .registry import Aliasing, implements, sized, unsupported


def _operand(size: object) -> object:
    return recorder().operand(size) if hasattr(type(size), "_operand") else size


def as_shape(shape: object) -> Shape:
    sizes = sized(map_leaves(_operand, shape))
    return tuple(map(as_dim, sizes if isinstance(sizes, Sequence) or np.ndim(sizes) else [sizes]))


@implements(np.reshape, aliasing=Aliasing.RESHAPED)
def reshape(a: Node, shape: Sizes, order: str | None = "C") -> Node:
    if _is_fortran(order):
        return transpose(ops.reshape(transpose(a), shape=as_shape(shape)[::-1]))
    return ops.reshape(a, shape=as_shape(shape))


@implements(np.ravel, aliasing=Aliasing.CONTIGUOUS)
def ravel(a: Node, order: str | None = "C") -> Node:
    return flat(transpose(a) if _is_fortran(order) else a)


def _is_fortran(order: str | None) -> bool:
    if order not in ("C", "F", None):
        raise unsupported(f"reshaping with order={order!r}, which depends on strides,", "give 'C' or 'F'")
    return order == "F"


@implements(np.transpose, aliasing=Aliasing.VIEW)
def transpose(a: Node, axes: Axes = None) -> Node:
    return ops.transpose(a, axes=range(a.ndim)[::-1] if axes is None else axes)


@implements(np.swapaxes, aliasing=Aliasing.VIEW)
def swapaxes(a: Node, axis1: int, axis2: int) -> Node:
    return ops.swap_axes(a, axis1, axis2)


@implements(np.matrix_transpose, np.linalg.matrix_transpose, aliasing=Aliasing.VIEW)
def matrix_transpose(x: Node) -> Node:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis, aliasing=Aliasing.VIEW)
def moveaxis(a: Node, source: Ints, destination: Ints) -> Node:
    sources, destinations = ops.axes_in(source, a.ndim), ops.axes_in(destination, a.ndim)
    axes = [axis for axis in range(a.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        axes.insert(place, axis)
    return transpose(a, axes)


@implements(np.expand_dims, aliasing=Aliasing.VIEW)
def expand_dims(a: Node, axis: Ints) -> Node:
    return ops.expand_dims(a, axis)


@implements(np.squeeze, aliasing=Aliasing.VIEW)
def squeeze(a: Node, axis: Axes = None) -> Node:
    return ops.squeeze(a, axis)


def _one_or_all(results: list[Node]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.atleast_1d, aliasing=Aliasing.VIEW_OF_EACH)
def atleast_1d(*arys: Node) -> Any:
    return _one_or_all([with_rank(x, 1) for x in arys])


@implements(np.atleast_2d, aliasing=Aliasing.VIEW_OF_EACH)
def atleast_2d(*arys: Node) -> Any:
    return _one_or_all([with_rank(x, 2) for x in arys])


@implements(np.atleast_3d, aliasing=Aliasing.VIEW_OF_EACH)
def atleast_3d(*arys: Node) -> Any:
    return _one_or_all([x if x.ndim > 2 else ops.expand_dims(with_rank(x, 2), 2) for x in arys])


def with_rank(x: Node, rank: int) -> Node:
    """`x` with axes of size 1 in front, up to `rank` axes."""
    return ops.reshape_to(x, (1,) * (rank - x.ndim) + x.shape)


@implements(np.broadcast_to, aliasing=Aliasing.READ_ONLY_VIEW)
def broadcast_to(array: Node, shape: Sizes) -> Node:
    return ops.broadcast(array, shape=as_shape(shape))


@implements(np.flip, aliasing=Aliasing.VIEW)
def flip(m: Node, axis: Axes = None) -> Node:
    return ops.flip(m, axis)


@implements(np.flipud, aliasing=Aliasing.VIEW)
def flipud(m: Node) -> Node:
    return flip(m, 0)


@implements(np.fliplr, aliasing=Aliasing.VIEW)
def fliplr(m: Node) -> Node:
    return flip(m, 1)


@implements(np.rot90, aliasing=Aliasing.VIEW)
def rot90(m: Node, k: int = 1, axes: Axes = (0, 1)) -> Node:
    first, second = ops.axes_in(axes, m.ndim)
    for _ in range(k % 4):
        m = swapaxes(flip(m, second), first, second)
    return m


@implements(np.array_split, aliasing=Aliasing.VIEW)
def array_split(ary: Node, indices_or_sections: Sizes, axis: int = 0) -> list[Node]:
    cuts: Any = indices_or_sections
    return ops.split_into(ary, list(cuts) if isinstance(cuts, Sequence) else int(cuts), axis)


@implements(np.split, aliasing=Aliasing.VIEW)
def split(ary: Node, indices_or_sections: Sizes, axis: int = 0) -> list[Node]:
    parts = array_split(ary, indices_or_sections, axis)
    if not isinstance(indices_or_sections, Sequence) and parts[0].shape != parts[-1].shape:
        raise ShapeError("array split does not result in an equal division")
    return parts


@implements(np.vsplit, aliasing=Aliasing.VIEW)
def vsplit(ary: Node, indices_or_sections: Ints) -> list[Node]:
    return split(ary, indices_or_sections, 0)


@implements(np.hsplit, aliasing=Aliasing.VIEW)
def hsplit(ary: Node, indices_or_sections: Ints) -> list[Node]:
    return split(ary, indices_or_sections, int(ary.ndim > 1))


@implements(np.dsplit, aliasing=Aliasing.VIEW)
def dsplit(ary: Node, indices_or_sections: Ints) -> list[Node]:
    return split(ary, indices_or_sections, 2)


@implements(np.unstack, aliasing=Aliasing.VIEW)
def unstack(x: Node, *, axis: int = 0) -> tuple[Node, ...]:
    return tuple(unstacked(x, axis))
