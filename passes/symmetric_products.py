"""`x @ x.T` is symmetric, as every covariance is, so little more than half of it has to be computed."""

import itertools

from graphc import ops
from graphc.ir import Node
from graphc.ir.sizes import is_open
from graphc.ops.slicing import span_of
from graphc.ops.views import diagonal_offsets
from graphc.rewrite import ROUNDING, Outcome, rule, rule_pass

_LEAST_DEPTH = 128
_LEAST_WIDTH, _MAX_STRIPS = 48, 6
"""Each strip is a kernel to compile. Its width is a multiple of the least, which register tiles divide."""


@rule(ops.matmul, numerics=ROUNDING)
def lower_triangle(node: Node) -> Outcome:
    """Strips of columns are computed from the diagonal down, and the rest is their mirror image."""
    a, b = node.operands
    if node.ndim != 2 or is_open(*a.shape) or not (_is_transpose(a, b) or _is_transpose(b, a)):
        return None
    size, depth = a.shape
    if size < 4 * _LEAST_WIDTH or depth < _LEAST_DEPTH:
        return None
    width = -(-size // (_MAX_STRIPS * _LEAST_WIDTH)) * _LEAST_WIDTH
    strips = []
    for start, stop in itertools.pairwise([*range(0, size - width // 2, width), size]):
        below = span_of(a, 0, start, size - start) @ span_of(b, 1, start, stop - start)
        strips.append(ops.pad(below, padding=[(start, 0), (0, 0)]))
    lower = ops.concat(*strips, axis=1)
    return ops.where(diagonal_offsets(node.shape) <= 0, lower, ops.matrix_transpose(lower))


def _is_transpose(x: Node, of: Node) -> bool:
    return x.op is ops.transpose and x.operands[0] is of and tuple(x.attrs.axes) == (1, 0)


symmetric_products = rule_pass("symmetric_products", "Computes half of a matrix times its transpose.", [lower_triangle])
