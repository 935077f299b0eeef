"""Splits composites into primitives."""

from graphc import ops
from graphc.ir import Graph, Node
from graphc.rewrite import EXACT, expand_composites, fire, graph_pass, within_control_flow


@graph_pass(numerics=EXACT)
def decompose(graph: Graph) -> Graph:
    """Replaces batch norm, softmax, subgraphs and every other composite by its definition."""

    def expand(body: Graph) -> Graph:
        return expand_composites(body, _splits)

    # A definition may bring loops of its own, with more composites inside.
    return within_control_flow(expand(graph), expand)


def _splits(node: Node, result: Node) -> bool:
    """A product of narrow integers has a definition only for the back ends that lack it."""
    is_kernel = node.op in (ops.matmul_integer, ops.conv_integer, ops.matmul_blocks)
    return not is_kernel and fire(f"decompose_{node.op.name}", node, result)
