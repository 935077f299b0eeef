"""Matrix products are associative, and their order can change the work by a factor of a matrix's side."""

from graphc import ops
from graphc.ir import Node, working_dtype
from graphc.ir.sizes import hint, is_open
from graphc.rewrite import ROUNDING, Outcome, Refusal, is_weight, rule, rule_pass, uses

_SAVING = 2
_LEAST_WORK = 4096  # multiplications


@rule(ops.matmul, numerics=ROUNDING)
def reassociate(node: Node) -> Outcome:
    """`(a @ b) @ v` is `a @ (b @ v)`, or the other way, where that takes at most half of the work."""
    left, right = node.operands
    if node.dtype != working_dtype(node.dtype):
        return None
    for inner in (left, right):
        if inner.op is not ops.matmul or inner.dtype != node.dtype or is_weight(inner):
            continue
        a, b, c = (*left.operands, right) if inner is left else (left, *right.operands)
        if any(x.dtype != node.dtype for x in (a, b, c)) or inner.attrs != node.attrs:
            continue
        first, second = _work(a, b, c, from_left=True), _work(a, b, c, from_left=False)
        now, then = (first, second) if inner is left else (second, first)
        if now < _LEAST_WORK or then * _SAVING > now:
            continue
        if any(is_open(*x.shape) for x in (a, b, c)) and then * _SAVING**4 > now:
            return Refusal("the saving depends on open sizes")
        if uses(inner) > 1:
            return Refusal("something else reads the inner product")
        if inner is left:
            return node.with_operands([a, inner.with_operands([b, c])])
        return node.with_operands([inner.with_operands([a, b]), c])
    return None


def _work(a: Node, b: Node, c: Node, *, from_left: bool) -> int:
    m, k, n, p = (hint(size) for size in (a.shape[-2], *b.shape[-2:], c.shape[-1]))
    if from_left:
        return _stacked(a, b) * m * k * n + _stacked(a, b, c) * m * n * p
    return _stacked(b, c) * k * n * p + _stacked(a, b, c) * m * k * p


def _stacked(*factors: Node) -> int:
    """How many products their leading axes broadcast to."""
    count = 1
    for axis in range(3, max(x.ndim for x in factors) + 1):
        count *= max(hint(x.shape[-axis]) for x in factors if x.ndim >= axis)
    return count


reorder_products = rule_pass(
    "reorder_products", "Multiplies a chain of matrices in an order that takes far less work.", [reassociate]
)
