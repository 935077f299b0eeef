"""Brings each weight into view: a constant, in the graph of the layer that reads it, on the layer's right."""

from graphc import ops
from graphc.ir import Graph, Node, is_float, nested_graphs
from graphc.rewrite import EXACT, FINITE, Outcome, expand_composites, optimize, rebuild, rule, scalar_of

LAYERS = ops.matmul, ops.conv, ops.conv_transpose, ops.gather
SMALLEST_WEIGHT = 256
"""In elements. Below it, there is no memory or time to save."""

_CALLS = ops.call, ops.remat, ops.custom_jvp


def is_large_constant(node: Node) -> bool:
    return node.op is ops.constant and is_float(node.dtype) and node.ndim > 1 and node.size >= SMALLEST_WEIGHT


def with_weights_in_view(graph: Graph) -> Graph:
    while True:
        graph = optimize(graph, passes=[_open_calls, "O1,recognize,fold_batch_norm,fold", *_NORMAL_FORMS, "O1"])
        sunk = optimize(graph, passes=[_sink_weights])
        if sunk.outputs == graph.outputs:
            return graph
        graph = sunk


def _open_calls(graph: Graph) -> Graph:
    """Others stay whole, so that an export can write them as they came."""

    def hides_work(node: Node, result: Node) -> bool:
        if node.op not in _CALLS:
            return False
        inside = list(node.attrs.body.walk())
        if {ops.maximum, ops.minimum} <= {part.op for part in inside} <= {ops.maximum, ops.minimum, ops.constant}:
            return True  # a Clip, which an activation's range can absorb
        weights = (ops.beneath_views(part) for part in (*node.operands, *inside))
        return any(part.op in LAYERS for part in inside) and any(map(is_large_constant, weights))

    return expand_composites(graph, hides_work)


@rule(ops.matmul, numerics=EXACT)
def weight_on_the_right(node: Node) -> Outcome:
    """w @ x is (x.T @ w.T).T."""
    weight, x = node.operands
    if not is_large_constant(weight) or x.op is ops.constant:
        return None
    return ops.matrix_transpose(ops.matrix_transpose(x) @ ops.matrix_transpose(weight))


@rule(ops.where, numerics=FINITE)
def selection_as_clamp(node: Node) -> Outcome:
    """where(6 <= x, 6, relu(x)), as relu6 is written for its gradient, is minimum(relu(x), 6)."""
    condition, bound, rest = node.operands
    if condition.op not in (ops.less, ops.less_equal) or (value := scalar_of(bound)) is None:
        return None
    smaller, larger = condition.operands
    is_same = rest is larger or (rest.op is ops.relu and rest.operands[0] is larger and value >= 0)
    return ops.minimum(rest, bound) if is_same and scalar_of(smaller) == value and rest.shape == node.shape else None


_NORMAL_FORMS = weight_on_the_right, selection_as_clamp


def _sink_weights(graph: Graph) -> Graph:
    """Moves the weights that a loop or a branch takes as operands into its graphs."""

    def visit(node: Node, original: Node) -> Node:
        bodies = {} if node.op.expand or node.op is ops.fused else nested_graphs(node)
        if not bodies:
            return node
        # Counted from the end, an operand and its input have the same position.
        sunk = {place for place in range(-_invariant_operands(node), 0) if is_large_constant(node.operands[place])}
        if not sunk:
            return node

        def closed(body: Graph) -> Graph:
            inputs = dict(enumerate(body.inputs, -len(body.inputs)))
            outputs = body.inline([node.operands[place] if place in sunk else x for place, x in inputs.items()])
            return body.with_outputs(outputs, [x for place, x in inputs.items() if place not in sunk])

        operands = [x for place, x in enumerate(node.operands, -len(node.operands)) if place not in sunk]
        return node.with_operands(operands, {name: closed(body) for name, body in bodies.items()})

    return rebuild(graph, visit)


def _invariant_operands(node: Node) -> int:
    """How many, at the end, reach its graphs as they are."""
    if node.op is ops.scan:
        return len(node.operands) - node.attrs.carries - node.attrs.sequences
    if node.op is ops.while_loop:
        return len(node.operands) - len(node.attrs.body.outputs)
    if node.op is ops.cond:
        return len(node.operands) - 1
    return len(node.attrs.body.inputs) if node.op is ops.with_sizes else 0
