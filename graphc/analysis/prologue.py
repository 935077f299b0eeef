"""What is known before a call.

A *weight* follows from constants and stable inputs alone. The *prologue* is those weights that are cheap enough to
work out with NumPy, and no larger than what they are made from; they are kept from one call to the next.
"""

from collections.abc import Callable

from graphc import ops
from graphc.ir import Graph, Kind, Node
from graphc.ir.graph import symbols_in
from graphc.ops.casts import is_optional_cast


def follows_from_weights(node: Node, is_weight: Callable[[Node], bool]) -> bool:
    if node.op is ops.input:
        return node.attrs.stable
    return not node.op.effect and all(map(is_weight, node.operands)) and not symbols_in(node.attrs)


def prologue_nodes(graph: Graph) -> set[Node]:
    """Constants and stable inputs, views of them, and arithmetic on stable inputs and their concatenation."""
    varying = {node for node in graph.inputs if node.attrs.stable}
    prologue, outputs = set(varying), set(graph.outputs)
    for node in graph.nodes:
        if node.op is ops.constant:
            prologue.add(node)
        elif node.operands and node not in outputs and follows_from_weights(node, prologue.__contains__):
            depends = not varying.isdisjoint(node.operands)
            light = node.op.kind in (Kind.ELEMENTWISE, Kind.VIEW) and (
                depends or node.op.cost == 0 or is_optional_cast(node)
            )
            joins = node.op is ops.concat and depends and len(set(node.operands)) == len(node.operands)
            if joins or (light and node.size <= max(operand.size for operand in node.operands)):
                prologue.add(node)
                if depends:
                    varying.add(node)
    return prologue
