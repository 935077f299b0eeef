"""Fusion: wraps the ops that will share loops in one `fused` node."""

from graphc import ops
from graphc.analysis import Nest, find_nests
from graphc.analysis.updates import kept_from_fusion
from graphc.ir import Graph, Node, ancestors, building_at
from graphc.rewrite import EXACT, explain, fire, graph_pass
from graphc.target import current_tuning


@graph_pass(numerics=EXACT)
def fuse(graph: Graph) -> Graph:
    """Groups ops into kernels, so that values between them stay in registers or in cache."""
    nests = find_nests(
        graph, lambda node, reason: explain("fuse", node, reason), current_tuning(), kept_from_fusion(graph)
    )
    home = {node: nest for nest in nests for node in nest.stages}
    needed = _needed_outside(graph, nests, home)
    built = {node: node for node in graph.inputs}

    def build(root: Node) -> Node:
        """Rebuilds what lies between nests, all of which that it reads are built already."""
        for node in ancestors([root], stop=built):
            built[node] = node.with_operands([built[operand] for operand in node.operands])
        return built[root]

    for nest in nests:
        members = sorted(set(nest.members), key=lambda node: node.order)
        results = [node for node in nest.stages if node in needed]
        if sum(bool(node.operands) for node in members) > 1:
            operands = _operands(nest)
            with building_at(
                (results[-1] if nest.contraction is None else nest.contraction).origin, results[0].order[0]
            ):
                group = ops.fused(*map(build, operands), body=_body(operands, members, results))
                if fire("fuse", results[-1], group):
                    built.update(zip(results, ops.unpack(group)))
        for node in results:
            build(node)
    outputs = [ops.in_format(build(node), node.format) for node in graph.outputs]
    return graph.with_outputs(outputs)


def _operands(nest: Nest) -> list[Node]:
    members = dict.fromkeys(nest.members)
    return list(dict.fromkeys(operand for node in members for operand in node.operands if operand not in members))


def _needed_outside(graph: Graph, nests: list[Nest], home: dict[Node, Nest]) -> set[Node]:
    pending = [*graph.outputs, *(operand for nest in nests for operand in _operands(nest))]
    needed = set(pending)
    while pending:
        if (node := pending.pop()) not in home:
            pending += [operand for operand in node.operands if operand not in needed]
            needed.update(node.operands)
    return needed


def _body(operands: list[Node], members: list[Node], results: list[Node]) -> Graph:
    inputs = [ops.input(type=operand.type) for operand in operands]
    copies = dict(zip(operands, inputs))
    for node in members:
        copies[node] = node.copy_onto([copies[operand] for operand in node.operands])
    return Graph(inputs, [copies[node] for node in results], name="kernel")
