"""Products."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, INT64, Node
from graphc.ir.sizes import hint
from graphc.ops.chains import multiplied

from .nodes import Casting, DTypeLike, as_node, flat
from .registry import Aliasing, Nested, implements, static
from .shapes import as_shape, moveaxis, with_rank
from .ufuncs import generalized, in_one_dtype, matmul


@implements(np.tensordot, aliasing=Aliasing.NEW_ARRAY, keeps_order=True)
def tensordot(a: Node, b: Node, axes: Any = 2) -> Node:
    a, b = ops.promote(a, b)
    of_a, of_b = map(as_shape, axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes)))
    a, b = moveaxis(a, of_a, range(-len(of_a), 0)), moveaxis(b, of_b, range(len(of_b)))
    rows, inner, columns = a.shape[: a.ndim - len(of_a)], b.shape[: len(of_b)], b.shape[len(of_b) :]
    if a.shape[len(rows) :] != inner:
        raise ShapeError(f"cannot sum products over sizes {list(a.shape[len(rows) :])} and {list(inner)}")
    m, k, n = map(math.prod, (rows, inner, columns))
    return ops.reshape_to(matmul(ops.reshape_to(a, (m, k)), ops.reshape_to(b, (k, n))), rows + columns)


@implements(np.dot, keeps_order=True, signature=lambda a, b, out=None: None)
def dot(a: Node, b: Node) -> Node:
    if not a.ndim or not b.ndim:
        return ops.mul(*ops.promote(a, b))
    return matmul(*ops.promote(a, b)) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Node, b: Node) -> Node:
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else dot(a, b)


@implements(np.vdot)
def vdot(a: Node, b: Node) -> Node:
    return dot(ops.conjugate(flat(a)), flat(b))


@implements(np.linalg.vecdot)
def vecdot(x1: Node, x2: Node, *, axis: int = -1) -> Node:
    return generalized(np.vecdot, x1, x2, axis=axis)


@implements(np.outer, keeps_order=True)
def outer(a: Node, b: Node) -> Node:
    return ops.mul(*ops.promote(ops.reshape_to(a, (a.size, 1)), flat(b)))


@implements(np.kron)
def kron(a: Node, b: Node) -> Node:
    a, b = ops.promote(with_rank(a, b.ndim), with_rank(b, a.ndim))
    product = ops.expand_dims(a, range(1, 2 * a.ndim, 2)) * ops.expand_dims(b, range(0, 2 * a.ndim, 2))
    return ops.reshape_to(product, [m * n for m, n in zip(a.shape, b.shape)])


@implements(np.cross, aliasing=Aliasing.NEW_ARRAY)
def cross(a: Node, b: Node, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Node:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = ops.promote(ops.move_axis(a, axisa, -1), ops.move_axis(b, axisb, -1))
    if not {int(a.shape[-1]), int(b.shape[-1])} <= {2, 3}:
        raise ShapeError(f"a cross product needs vectors of 2 or 3 elements, not {a.type} and {b.type}")
    u, v = (ops.split(x, [1] * x.shape[-1], -1) for x in (a, b))

    def term(i: int, j: int) -> Node:
        return u[i] * v[j] if i < len(u) and j < len(v) else ops.const(0, a.dtype)

    parts = [term(i, j) - term(j, i) for i, j in ((1, 2), (2, 0), (0, 1))]
    if a.shape[-1] == b.shape[-1] == 2:
        return ops.squeeze(parts[2], -1)
    return ops.move_axis(ops.concat(*(ops.broadcast_to(part, parts[2].shape) for part in parts), axis=-1), -1, axisc)


def _letters(axes: Nested) -> str:
    return "".join(
        "..." if axis is ... else (string.ascii_uppercase + string.ascii_lowercase)[axis] for axis in static(axes)
    )


@implements(np.einsum, aliasing=Aliasing.VIEW)
def einsum(*operands: Nested, optimize: object = False, dtype: DTypeLike = None, casting: Casting = "safe") -> Node:
    subscripts, *arrays = operands
    if not isinstance(subscripts, str):  # each array is followed by a list of its axes, and the result's may come last
        arrays, subscripts = list(operands[:-1:2]), ",".join(map(_letters, operands[1::2]))
        subscripts += f"->{_letters(operands[-1])}" if len(operands) % 2 else ""
    nodes = in_one_dtype([as_node(array) for array in arrays], dtype, casting)
    if nodes[0].dtype != BOOL:
        return ops.linalg.einsum(subscripts, *nodes)
    counts = ops.linalg.einsum(subscripts, *(ops.astype(node, INT64) for node in nodes))
    only_rearranges = len(nodes) == 1 and ops.beneath_views(counts).op is ops.cast
    return ops.linalg.einsum(subscripts, *nodes) if only_rearranges else ops.astype(counts, BOOL)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Node]) -> Node:
    if len(arrays) < 2:
        raise ShapeError("np.linalg.multi_dot expects at least two arrays")
    first, *middle, last = arrays
    if not middle:
        return dot(first, last)
    if first.ndim not in (1, 2) or last.ndim not in (1, 2) or any(x.ndim != 2 for x in middle):
        raise ShapeError("np.linalg.multi_dot takes matrices, with a vector at either end at most")
    sizes = [math.prod(first.shape[:-1]), *(x.shape[0] for x in arrays[1:]), math.prod(last.shape[1:])]
    return multiplied(arrays, [hint(size) for size in sizes], dot)
