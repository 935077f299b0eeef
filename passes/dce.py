"""Dead code elimination. A graph never holds an unused node, so what is left to find is inside branches and loops."""

from collections import defaultdict
from collections.abc import Sequence

from graphc import ops
from graphc.ir import Graph, Node, ancestors, nested_graphs
from graphc.rewrite import EXACT, fire, graph_pass, rebuild


@graph_pass(numerics=EXACT)
def dce(graph: Graph) -> Graph:
    """Drops the results of a branch or a loop that nothing reads, and the operands that only they needed."""
    read: dict[Node, set[int]] = defaultdict(set)
    for node in graph.nodes:
        if node.op is ops.item:
            read[node.operands[0]].add(node.attrs.index)
    pruned: dict[Node, tuple[Node, list[int]]] = {}

    def visit(node: Node, original: Node) -> Node:
        if node.op is ops.item and node.operands[0] in pruned:
            smaller, kept = pruned[node.operands[0]]
            return ops.item(smaller, index=kept.index(node.attrs.index))
        if node.op in (ops.cond, ops.scan, ops.while_loop):
            smaller, kept = _pruned(node, read[original])
            if (len(smaller.operands), smaller.type) != (len(node.operands), node.type) and fire("dce", node, smaller):
                pruned[node] = smaller, kept
        return node

    return rebuild(graph, visit)


def _pruned(node: Node, read: set[int]) -> tuple[Node, list[int]]:
    """The node with only what it needs, and the old positions of its results."""
    graphs = nested_graphs(node)
    carries = node.attrs.carries if node.op is ops.scan else len(graphs["body"].outputs) if "body" in graphs else 0
    results = set(read)
    while True:
        needed = {i for i in results if i < carries}
        for name, graph in graphs.items():
            reached = set(ancestors(_outputs(name, graph, sorted(results))))
            needed |= {i for i, parameter in enumerate(graph.inputs) if parameter in reached}
        if results >= (carried := {i for i in needed if i < carries}):
            break
        results |= carried

    kept, passed = sorted(results), sorted(needed)
    attrs: dict[str, object] = {
        name: Graph([graph.inputs[i] for i in passed], _outputs(name, graph, kept), name=graph.name)
        for name, graph in graphs.items()
    }
    if node.op is ops.scan:
        attrs["carries"] = sum(i < carries for i in passed)
        attrs["sequences"] = sum(carries <= i < carries + node.attrs.sequences for i in passed)
    predicate = node.operands[: node.op is ops.cond]
    return node.with_operands([*predicate, *(node.operands[len(predicate) + i] for i in passed)], attrs), kept


def _outputs(name: str, graph: Graph, kept: Sequence[int]) -> Sequence[Node]:
    return graph.outputs if name == "condition" else [graph.outputs[i] for i in kept]
