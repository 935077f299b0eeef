"""Matrix products."""

import math

import numpy as np

from graphc.errors import ShapeError
from graphc.ir import Array, Kind, Node, Op, Precision, TensorType, working_dtype
from graphc.ir.sizes import require

from .elementwise import COMPLEX, NUMBERS, broadcast_shapes, shared_dtype
from .reductions import sum_to
from .views import expand_dims, move_axis, reshape_to, squeeze


def _matmul_type(a: TensorType, b: TensorType) -> TensorType:
    if a.ndim < 2 or b.ndim < 2:
        raise ShapeError(f"matmul needs two axes or more on each side, not {a} and {b}")
    if not require(a.shape[-1] == b.shape[-2]):
        raise ShapeError(f"matmul cannot multiply {a} by {b}: {a.shape[-1]} != {b.shape[-2]}")
    batch = broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
    return TensorType(shared_dtype("matmul", (a, b), NUMBERS + COMPLEX), (*batch, a.shape[-2], b.shape[-1]))


def _matmul(a: Array, b: Array) -> Array:
    working = working_dtype(a.dtype)
    return np.matmul(a.astype(working, copy=False), b.astype(working, copy=False)).astype(a.dtype, copy=False)


def matrix_transpose(x: Node) -> Node:
    return move_axis(x, -1, -2)


def _matmul_vjp(dy: Node, node: Node) -> list[Node]:
    a, b = node.operands
    of_a = sum_to(dy @ matrix_transpose(b), a.shape)
    if b.ndim == 2:
        # One product over all rows, in place of a product for each batch and a sum.
        rows = math.prod(a.shape[:-1])
        a, dy = reshape_to(a, (rows, a.shape[-1])), reshape_to(dy, (rows, dy.shape[-1]))
    return [of_a, matrix_transpose(a) @ dy]


matmul = Op("matmul", _matmul_type, _matmul, kind=Kind.CONTRACTION, vjp=_matmul_vjp, precision=Precision.LOW)
"""Over the last two axes; the axes in front broadcast."""


def matmul_any_rank(a: Node, b: Node) -> Node:
    """NumPy's matmul, which also takes a vector on either side."""
    product = matmul(expand_dims(a, 0) if a.ndim == 1 else a, expand_dims(b, 1) if b.ndim == 1 else b)
    return squeeze(product, [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1))
