"""Algebra that holds for finite values, and ignores the sign of zero.

Comparisons are left alone, so `isnan`, `isfinite` and a loss scaler's overflow check still see what is there.
"""

from graphc import ops
from graphc.ir import Node, is_float
from graphc.rewrite import FINITE, Outcome, rule, rule_pass, scalar_of

_INVERSES = {ops.exp: ops.log, ops.log: ops.exp, ops.exp2: ops.log2, ops.log2: ops.exp2}
_INVERSES |= {ops.expm1: ops.log1p, ops.log1p: ops.expm1}


@rule(ops.mul, ops.div, numerics=FINITE)
def zero_product(node: Node) -> Outcome:
    """x * 0 and 0 / x are 0."""
    factors = node.operands if node.op is ops.mul else node.operands[:1]
    return ops.zeros_like(node) if is_float(node.dtype) and 0 in map(scalar_of, factors) else None


@rule(ops.add, ops.bias_add, ops.sub, numerics=FINITE)
def drop_any_zero(node: Node) -> Outcome:
    """x + 0 and x - 0 are x, whatever the sign of the zero."""
    a, b = node.operands
    if scalar_of(b) == 0:
        return ops.broadcast_to(a, node.shape)
    return ops.broadcast_to(b, node.shape) if node.op is not ops.sub and scalar_of(a) == 0 else None


@rule(ops.sub, numerics=FINITE)
def cancel_difference(node: Node) -> Outcome:
    """x - x is 0."""
    return ops.zeros_like(node) if node.operands[0] is node.operands[1] else None


@rule(*_INVERSES, numerics=FINITE)
def cancel_inverses(node: Node) -> Outcome:
    """log(exp(x)) and exp(log(x)) are x."""
    (inner,) = node.operands
    return inner.operands[0] if inner.op is _INVERSES[node.op] else None


@rule(ops.mul, ops.sqrt, numerics=FINITE)
def cancel_root(node: Node) -> Outcome:
    """sqrt(x) * sqrt(x) is x, and sqrt(x * x) is abs(x)."""
    match node:
        case Node(ops.mul, (Node(ops.sqrt, (x,)) as a, b)) if a is b:
            return x
        case Node(ops.sqrt, (Node(ops.mul, (a, b)),)) if a is b:
            return ops.abs(a)
    return None


finite_algebra = rule_pass(
    "finite_algebra",
    "Simplifies arithmetic as if no value were NaN or infinite.",
    [zero_product, drop_any_zero, cancel_difference, cancel_inverses, cancel_root],
)
