"""Splits composites into primitives."""

from graphc import ops
from graphc.ir import Graph, Node
from graphc.rewrite import EXACT, expand_composites, fire, graph_pass, within_control_flow

KERNELS = (
    *(ops.matmul_integer, ops.conv_integer, ops.matmul_blocks),
    *(ops.sorted_values, ops.order_statistics, ops.walk_forests),
)
"""These have a definition only for the back ends that lack them."""


@graph_pass(numerics=EXACT)
def decompose(graph: Graph) -> Graph:
    """Replaces batch norm, softmax, subgraphs and every other composite by its definition."""

    def expand(body: Graph) -> Graph:
        return expand_composites(body, _splits)

    # A definition may bring loops of its own, with more composites inside.
    return within_control_flow(expand(graph), expand)


def _splits(node: Node, result: Node) -> bool:
    return node.op not in KERNELS and fire(f"decompose_{node.op.name}", node, result)
