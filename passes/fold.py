"""Constant folding."""

from graphc import ops
from graphc.errors import GraphcError
from graphc.ir import Kind, Node, TensorType, ancestors, evaluate, nested_graphs
from graphc.ir.graph import symbols_in
from graphc.rewrite import EXACT, Outcome, Refusal, rule, rule_pass

_ALWAYS_SMALL = 1024


def beneath_layout(node: Node) -> Node:
    """As `ops.beneath_views`, but past reformats too."""
    while node.op.kind is Kind.VIEW or node.op is ops.reformat:
        node = node.operands[0]
    return node


@rule(numerics=EXACT)
def fold_constants(node: Node) -> Outcome:
    """An op on constants is a constant."""
    if node.op is ops.size and not symbols_in(node.attrs):
        return ops.const(node.attrs.value, node.dtype)
    if not node.operands or node.op.effect or not isinstance(node.type, TensorType):
        return None
    sources = [beneath_layout(operand) for operand in node.operands]
    if not all(source.op in (ops.constant, ops.iota) for source in sources) or nested_graphs(node):
        return None
    if any(symbols_in(part.attrs) for part in ancestors([node])):
        return None
    if node.op in (ops.broadcast, ops.reformat) or (
        node.op.kind is Kind.VIEW and node.operands[0].op is not ops.constant
    ):
        return None  # as they are, these take no room and cost nothing
    if _widens_a_weight(node):
        return Refusal("a weight that is stored narrow stays so")
    stored = sum(source.size for source in sources if source.op is ops.constant)
    if node.size > max(stored, _ALWAYS_SMALL):
        return Refusal(f"it would turn {stored} stored elements into {node.size}")
    try:
        return ops.constant(value=evaluate([node])[0])
    except GraphcError:
        return Refusal("it fails, which is for a call to report")


def _widens_a_weight(node: Node) -> bool:
    if node.op is ops.cast and node.attrs.inserted:
        return node.size > _ALWAYS_SMALL and node.dtype.itemsize > node.operands[0].dtype.itemsize
    return node.op is ops.dequantize and node.ndim > 1


fold = rule_pass("fold", "Computes what depends on constants alone.", [fold_constants])
