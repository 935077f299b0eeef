"""Splits composites into primitives."""

from graphc.ir import Graph
from graphc.rewrite import EXACT, expand_composites, fire, graph_pass, within_control_flow


@graph_pass(numerics=EXACT)
def decompose(graph: Graph) -> Graph:
    """Replaces batch norm, softmax, subgraphs and every other composite by its definition."""

    def expand(body: Graph) -> Graph:
        return expand_composites(body, lambda node, result: fire(f"decompose_{node.op.name}", node, result))

    # A definition may bring loops of its own, with more composites inside.
    return within_control_flow(expand(graph), expand)
