"""Ways to make one graph out of another, for testing: retyped throughout, or cut out around a node."""

from collections.abc import Callable, Iterator

from graphc import ops
from graphc.ir import Graph, Node, TensorType, ancestors, nested_graphs
from graphc.ir.signature import assumptions_of, counter_of, in_body_of
from graphc.ir.sizes import assuming, current_assumptions

_DEPTHS = 1, 2, 3, 4, 6, 8, 12, 16


def mapped(
    graph: Graph,
    build: Callable[[Node, list[Node], dict[str, Graph]], Node],
    retype: Callable[[TensorType], TensorType] = lambda type: type,
) -> Graph:
    """Gives inputs new types, and makes each node anew by `build(node, its new operands, its new nested graphs)`."""
    built = {node: node.with_operands([], {"type": retype(node.tensor_type)}) for node in graph.inputs}
    for node in graph.nodes:
        bodies = {name: mapped(body, build, retype) for name, body in nested_graphs(node).items()}
        with node.site():
            built[node] = build(node, [built[operand] for operand in node.operands], bodies)
    return graph.with_outputs([built[node] for node in graph.outputs], [built[node] for node in graph.inputs])


def piece(root: Node, depth: int) -> tuple[Graph, list[Node]]:
    """The nodes less than `depth` steps above `root`, as a graph; and the node that each of its inputs stands for."""
    inside, level = {root}, {root}
    for _ in range(depth - 1):
        level = {operand for node in level for operand in node.operands if operand.op is not ops.input} - inside
        inside |= level
    pending, border = list(inside), set()
    while pending:
        for operand in set(pending.pop().operands) - inside:
            if _is_constant(operand) or not isinstance(operand.type, TensorType):
                inside.add(operand)
                pending.append(operand)
            else:
                border.add(operand)
    cut = sorted(border, key=lambda node: node.order)
    inputs = [
        ops.input(type=node.type, name=f"x{i}", stable=node.op is ops.input and node.attrs.stable)
        for i, node in enumerate(cut)
    ]
    return Graph(inputs, Graph(cut, ops.unpack(root)).inline(inputs), name="piece"), cut


def pieces(root: Node) -> Iterator[tuple[Graph, list[Node]]]:
    """Ever larger pieces that end in `root`."""
    for depth in _DEPTHS if root.op is not ops.input else ():
        graph, cut = piece(root, depth)
        yield graph, cut
        if all(node.op is ops.input for node in cut):
            return


def kernels(optimized: Graph) -> Iterator[tuple[Node, Graph, list[Node]]]:
    """Each node that computes, as a graph of its own, and the nodes that stand behind that graph's inputs."""
    for node in optimized.nodes:
        if node.operands and node.op is not ops.item:
            yield node, *piece(node, 1)


def work_of(graph: Graph) -> int:
    """The number of elements that a run reads and computes; with open sizes, for their hints."""
    with assuming(assumptions_of(graph)) as assumptions:
        return assumptions.hint(sum(node.size for node in graph.inputs)) + _work_within(graph)


def _work_within(graph: Graph) -> int:
    """A loop with a counter counts as it would unrolled."""
    hint = current_assumptions().hint
    total = hint(sum(node.size for node in graph.nodes if isinstance(node.type, TensorType)))
    for node in filter(nested_graphs, graph.nodes):
        steps = 1 if counter_of(node) is None else hint(node.attrs.length)
        with in_body_of(node):
            total += steps * sum(map(_work_within, nested_graphs(node).values()))
    return total


def evaluations_of(graph: Graph) -> int:
    """How many ops the interpreter evaluates in a run, which is what a long loop costs. A while loop counts once."""
    with assuming(assumptions_of(graph)):
        return _evaluations_within(graph)


def _evaluations_within(graph: Graph) -> int:
    total = len(graph.nodes)
    for node in filter(nested_graphs, graph.nodes):
        steps = current_assumptions().hint(node.attrs.length) if node.op is ops.scan else 1
        with in_body_of(node):
            total += steps * sum(map(_evaluations_within, nested_graphs(node).values()))
    return total


def depends_only_on_inputs(graph: Graph, nodes: list[Node]) -> bool:
    """False for nodes of a loop's or a branch's body, which have no one value."""
    return all(node.op is not ops.input for node in ancestors(nodes, stop=set(graph.inputs)))


def _is_constant(node: Node) -> bool:
    return ops.beneath_views(node).op in (ops.constant, ops.iota)
