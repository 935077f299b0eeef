"""Contracts a product and a sum into one instruction."""

from graphc import ops
from graphc.ir import FLOAT32, FLOAT64, Node
from graphc.ir.sizes import hint
from graphc.rewrite import ROUNDING, Outcome, Refusal, rule, rule_pass, uses


@rule(ops.add, ops.sub, numerics=ROUNDING)
def contract(node: Node) -> Outcome:
    """a * b + c is one multiply-add."""
    left, right = node.operands
    if node.dtype not in (FLOAT32, FLOAT64) or ops.mul not in (left.op, right.op):
        return None
    if left.op is right.op:
        return Refusal("rounding one product but not the other would keep equal products from cancelling")
    product, other = (left, right) if left.op is ops.mul else (right, left)
    if uses(product) > 1 or hint(product.size) < hint(node.size):
        return Refusal("the product is needed more than once")
    a, b = sorted(product.operands, key=lambda factor: hint(factor.size))
    if node.op is ops.add:
        return ops.fma(a, b, other)
    return ops.fma(a, b, -other) if product is left else ops.fma(-a, b, other)


multiply_add = rule_pass("multiply_add", "Contracts a * b + c into one instruction.", [contract])
