"""A sum of products of rows with columns is a matmul, as three nested loops come to be once they are vectorized."""

import math

from graphc import ops
from graphc.ir import Node, is_float, working_dtype
from graphc.ir.sizes import hint
from graphc.rewrite import ROUNDING, Outcome, rule, rule_pass, uses

_SHORTEST_SIDE = 16


@rule(ops.sum, numerics=ROUNDING)
def sum_as_product(node: Node) -> Outcome:
    """`sum(a[:, None, :] * b[None], axis=2)` is `a @ b.T`, which reuses what it loads."""
    (terms,), depth = node.operands, list(node.attrs.axes)
    if (
        terms.op is not ops.mul
        or uses(terms) > 1
        or not is_float(node.dtype)
        or node.dtype != working_dtype(node.dtype)
    ):
        return None
    a, b = (ops.expand_dims(x, range(terms.ndim - x.ndim)) for x in terms.operands)
    kept = [axis for axis in range(terms.ndim) if axis not in depth]
    rows = [axis for axis in kept if b.shape[axis] == 1]
    columns = [axis for axis in kept if a.shape[axis] == 1 and axis not in rows]
    batch = [axis for axis in kept if axis not in (*rows, *columns)]

    def size(axes: list[int]) -> int:
        return math.prod(terms.shape[axis] for axis in axes)

    if min(hint(size(axes)) for axes in (rows, columns, depth)) < _SHORTEST_SIDE:
        return None
    if any(a.shape[axis] != b.shape[axis] for axis in depth):
        return None
    stack = [terms.shape[axis] for axis in batch]
    left = ops.reshape_to(ops.transpose(a, axes=[*batch, *rows, *depth, *columns]), (*stack, size(rows), size(depth)))
    right = ops.transpose(b, axes=[*batch, *depth, *columns, *rows])
    order = [*batch, *rows, *columns]
    product = left @ ops.reshape_to(right, (*stack, size(depth), size(columns)))
    product = ops.reshape_to(product, [terms.shape[axis] for axis in order])
    return ops.reshape_to(ops.transpose(product, axes=[order.index(axis) for axis in kept]), node.shape)


summed_products = rule_pass("summed_products", "Turns a sum of broadcast products into a matmul.", [sum_as_product])
