"""Common subexpression elimination."""

from collections.abc import Hashable

from graphc.ir import Graph, Node
from graphc.rewrite import EXACT, fire, graph_pass, rebuild


@graph_pass(numerics=EXACT)
def cse(graph: Graph) -> Graph:
    """Computes equal nodes once."""
    seen: dict[Hashable, Node] = {}

    def visit(node: Node, original: Node) -> Node:
        operands = frozenset(node.operands) if node.op.commutative else node.operands
        first = node if node.op.effect else seen.setdefault((node.op, operands, node.attrs), node)
        return first if first is not node and fire("cse", node, first) else node

    return rebuild(graph, visit)
