"""The walk that every pass is built on."""

from collections.abc import Callable, Sequence

from graphc import ops
from graphc.ir import Graph, Node, TupleType, nested_graphs
from graphc.ir.signature import in_body_of

from .expansion import expansion


def rebuild(graph: Graph, visit: Callable[[Node, Node], Node]) -> Graph:
    """Replaces each node by `visit(node on its new operands, node as it was)`. Outputs keep their formats."""
    built = {node: node for node in graph.inputs}
    for original in graph.nodes:
        with original.site():
            built[original] = visit(original.with_operands(tuple(map(built.__getitem__, original.operands))), original)
    outputs = []
    for original in graph.outputs:
        with original.site():
            outputs.append(ops.in_format(built[original], original.format))
    return graph if tuple(outputs) == graph.outputs else graph.with_outputs(outputs)


def replace_tuples(graph: Graph, replacement: Callable[[Node], Sequence[Node] | None]) -> Graph:
    """For nodes with several results, such as loops. `replacement` gives a node for each, or None to keep them."""
    replaced: dict[Node, Sequence[Node]] = {}

    def visit(node: Node, original: Node) -> Node:
        if node.op is ops.item and node.operands[0] in replaced:
            return replaced[node.operands[0]][node.attrs.index]
        if isinstance(node.type, TupleType) and (results := replacement(node)) is not None:
            replaced[node] = results
        return node

    return rebuild(graph, visit) if any(node.op is ops.item for node in graph.nodes) else graph


def within_control_flow(graph: Graph, transform: Callable[[Graph], Graph]) -> Graph:
    """Applies `transform` to the bodies of the graph's loops and branches, and then to the graph."""

    def bodies(node: Node) -> dict[str, Graph]:
        return {} if node.op is ops.fused or node.op.expand else nested_graphs(node)

    def visit(node: Node, original: Node) -> Node:
        with in_body_of(node):
            transformed = {name: within_control_flow(body, transform) for name, body in bodies(node).items()}
        return node if transformed == bodies(node) else node.with_operands(node.operands, transformed)

    return transform(rebuild(graph, visit) if any(map(bodies, graph.nodes)) else graph)


def expand_composites(graph: Graph, announce: Callable[[Node, Node], bool] = lambda node, result: True) -> Graph:
    """Replaces every composite by its definition. `announce(node, first result)` may veto each one."""
    expanded: dict[Node, Sequence[Node]] = {}

    def visit(node: Node, original: Node) -> Node:
        if node.op is ops.item and node.operands[0] in expanded:
            return expanded[node.operands[0]][node.attrs.index]
        if node.op.expand is None:
            return node
        results = expansion(node)
        if not results or not announce(node, results[0]):
            return node
        if isinstance(node.type, TupleType):
            expanded[node] = results
            return node
        return results[0]

    while any(node.op.expand for node in graph.nodes) and (result := rebuild(graph, visit)) is not graph:
        graph = result
    return graph
