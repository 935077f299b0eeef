"""Strength reduction: cheaper ops that round a little differently."""

from graphc import ops
from graphc.ir import FLOAT32, FLOAT64, Node
from graphc.ir.sizes import hint
from graphc.rewrite import ROUNDING, Outcome, rule, rule_pass, scalar_of

_MIN_SHARED_DIVISIONS = 16
_EXPONENT_RANGE = {FLOAT32: 126, FLOAT64: 1022}


@rule(ops.div, numerics=ROUNDING)
def share_reciprocal(node: Node) -> Outcome:
    """Many exponentials divided by one value are multiplied by its reciprocal."""
    x, divisor = node.operands
    # Only numerators that are approximate already: people rely on 6 / 3 being 2, and on x / x.max() reaching 1.
    if x.op is not ops.exp:
        return None
    if node.dtype not in _EXPONENT_RANGE or hint(node.size) < _MIN_SHARED_DIVISIONS * max(hint(divisor.size), 1):
        return None
    # Scaling both sides by a power of two is exact, and keeps the reciprocal of an extreme divisor a normal number.
    limit, magnitude = 2.0 ** (_EXPONENT_RANGE[node.dtype] - 1), ops.abs(divisor)
    scale = ops.where(magnitude < 1 / limit, ops.const(2.0**60, node.dtype), 1)
    scale = ops.where(magnitude > limit, 2.0**-4, scale)
    return x * scale * (1 / (divisor * scale))


@rule(ops.pow, numerics=ROUNDING)
def small_power(node: Node) -> Outcome:
    """x ** 3 and x ** 4 are products."""
    x, exponent = node.operands[0], scalar_of(node.operands[1])
    if exponent not in (3, 4) or node.dtype not in _EXPONENT_RANGE:
        return None
    squared = x * x
    return ops.broadcast_to(squared * (x if exponent == 3 else squared), node.shape)


strength = rule_pass("strength", "Replaces divisions and small powers by products.", [share_reciprocal, small_power])
