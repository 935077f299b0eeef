"""Finds the position of an extreme along a long axis in one pass over it, in place of two."""

from graphc import ops
from graphc.ir import BOOL, Format, Node
from graphc.ir.sizes import is_open, same
from graphc.ops.slicing import span_of
from graphc.rewrite import EXACT, Outcome, rule, rule_pass

_BLOCK = 1024
_LEAST_BLOCKS = 16


def _is_long(node: Node) -> bool:
    """Whether it searches a long axis that runs along memory."""
    (x,), axis = node.operands, node.attrs.axis
    is_last = x.format is Format.DEFAULT and all(same(size, 1) for size in x.shape[axis + 1 :])
    return is_last and not is_open(x.shape[axis]) and x.shape[axis] >= _LEAST_BLOCKS * _BLOCK


@rule(ops.argmax, numerics=EXACT)
def stop_at_first_true(node: Node) -> Outcome:
    """The search of a mask ends at its first true element."""
    (x,) = node.operands
    if x.dtype != BOOL or not _is_long(node) or not same(node.size, 1):
        return None
    return ops.reshape_to(ops.true_positions(ops.reshape_to(x, (x.size,)), size=1), node.shape)


@rule(ops.argmax, ops.argmin, numerics=EXACT)
def search_best_block(node: Node) -> Outcome:
    """The first extreme, or the first NaN, lies in the first block that has it."""
    if not _is_long(node):
        return None
    (x,), best = node.operands, ops.max if node.op is ops.argmax else ops.min
    rows = ops.reshape_to(x, (node.size, length := x.shape[node.attrs.axis]))
    count, rest = divmod(length, _BLOCK)
    extremes = best(ops.reshape_to(span_of(rows, 1, 0, count * _BLOCK), (node.size, count, _BLOCK)), axes=2)
    if rest:
        extremes = ops.concat(extremes, best(span_of(rows, 1, length - rest, rest), axes=1, keepdims=True), axis=1)
    # A short last block is filled from the one before, which has lost to it.
    start = ops.minimum(node.op(extremes, axis=1, keepdims=True) * _BLOCK, length - _BLOCK)
    block = ops.take_along_axis(rows, start + ops.along_axis(ops.iota(size=_BLOCK), 1, 2), 1)
    return ops.reshape_to(start + node.op(block, axis=1, keepdims=True), node.shape)


narrow_searches = rule_pass(
    "narrow_searches",
    "Finds an extreme's position along a long axis in one pass.",
    [stop_at_first_true, search_best_block],
)
