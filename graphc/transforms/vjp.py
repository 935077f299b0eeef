"""Reverse-mode differentiation from nodes to nodes. Eager and traced code both use it."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from graphc import ops
from graphc.analysis.updates import has_reads_in_parts, is_read_in_parts, is_update, small_reads
from graphc.errors import UnsupportedError
from graphc.ir import Graph, Kind, Node, Op, TupleType, ancestors, building_at, is_inexact, nested_graphs, working_dtype
from graphc.ir.graph import symbols_in
from graphc.ir.signature import bound_by
from graphc.ir.sizes import assuming, is_open, proved, structurally
from graphc.ops import checks
from graphc.ops.casts import on_wide_operands
from graphc.ops.control import sections
from graphc.ops.statistics import widened
from graphc.ops.views import or_zeros

_Gradient = Node | tuple[Node | None, ...] | None
"""A node with several results has a tuple."""

_LONG_PRODUCT = 16
_PASS_TOTALS_ON = ops.add, ops.sub, ops.identity, ops.update_slice
"""Like views, these hand a gradient on without reading their operands, so a sum may go on through them."""


def backpropagate(
    outputs: Sequence[Node], seeds: Sequence[Node | None], wrt: Sequence[Node], constants: Sequence[Node] = ()
) -> list[Node | None]:
    """The gradient of `sum(output * seed)` for each node of `wrt`, or None where no output depends on it.

    The walk does not enter `constants`. Nothing is computed here, so a gradient that goes unused costs nothing.
    """
    return list(map(_rounded, _gradient_totals(outputs, seeds, wrt, constants), wrt))


@structurally()
def _gradient_totals(
    outputs: Sequence[Node], seeds: Sequence[Node | None], wrt: Sequence[Node], constants: Sequence[Node] = ()
) -> list[Node | None]:
    """As `backpropagate`, but a sum of half-precision gradients is left in float32, and a seed may be such a sum."""
    active = set(wrt)
    nodes = ancestors(outputs, stop=set(constants) - active)
    for node in nodes:
        if _carries_gradient(node) and not active.isdisjoint(node.operands):
            active.add(node)

    gradients: dict[Node, Any] = {}

    def accumulate(node: Node, gradient: _Gradient) -> None:
        if gradient is not None and node in active:
            gradients[node] = _total(gradients.get(node), _fitted(gradient, node))

    for output, seed in zip(outputs, seeds, strict=True):
        accumulate(output, seed)
    for node in reversed(nodes):
        if node in gradients and not active.isdisjoint(node.operands):
            with building_at(node.origin):
                if node.op in _ADDING_RULES:
                    so_far = [
                        gradients.pop(x, None) if _takes_total(node, at) else None for at, x in enumerate(node.operands)
                    ]
                    found: Sequence[_Gradient] = _ADDING_RULES[node.op](gradients[node], node, so_far)
                else:
                    found = pull_back(gradients[node], node)
                for operand, gradient in zip(node.operands, found, strict=True):
                    accumulate(operand, gradient)
    return [gradients.get(node) for node in wrt]


def _takes_total(node: Node, position: int) -> bool:
    """Whether a loop or a branch is to add to an operand's gradient so far, which then costs only what it reads."""
    if node.op is ops.scan and position < node.attrs.carries + node.attrs.sequences:
        return False
    operand = node.operands[position]
    return operand.dtype == working_dtype(operand.dtype) and is_read_in_parts(node, position)


def backward_graph(graph: Graph, wanted: Sequence[int] | None = None) -> Graph:
    """`(*inputs, *gradients of the float outputs) -> gradients of the wanted inputs`, all float ones by default."""
    inputs = [ops.input(type=node.type) for node in graph.inputs]
    outputs = floats_of(graph.inline(inputs))
    seeds = [ops.input(type=node.type) for node in outputs]
    wrt = floats_of(inputs) if wanted is None else [inputs[i] for i in wanted]
    found = backpropagate(outputs, seeds, wrt)
    return Graph(
        [*inputs, *seeds], map(or_zeros, found, wrt), name=f"{graph.name}_backward", conditions=graph.conditions
    )


def _partial_backward_graph(graph: Graph, seeded: Sequence[bool]) -> tuple[Graph, list[bool]]:
    """`(*inputs, *gradients of the seeded outputs) -> gradients of the inputs reached`, and which those are."""
    seeds = [
        ops.input(type=node.type) if has_seed else None for node, has_seed in zip(graph.outputs, seeded, strict=True)
    ]
    found = backpropagate(graph.outputs, seeds, graph.inputs)
    parameters = [*graph.inputs, *(seed for seed in seeds if seed is not None)]
    backward = Graph(parameters, [node for node in found if node is not None], name=f"{graph.name}_backward")
    return backward, [node is not None for node in found]


def _carries_gradient(node: Node) -> bool:
    return isinstance(node.type, TupleType) or is_inexact(node.dtype)


def pull_back(gradient: Any, node: Node) -> Sequence[_Gradient]:
    if (node.op in _PASS_TOTALS_ON or node.op.kind is Kind.VIEW) and gradient.dtype != node.dtype:
        node = on_wide_operands(node)
    gradient = _rounded(gradient, node)
    if node.op in _ADDING_RULES:
        return _ADDING_RULES[node.op](gradient, node, [None] * len(node.operands))
    if rule := node.op.vjp or _RULES.get(node.op):
        return rule(gradient, node)
    if not node.op.expand:
        raise UnsupportedError(f"{node.op.name} has no gradient")
    return _pull_back_expansion(gradient, node)


def definition_of(node: Node) -> Graph:
    """A composite in other ops."""
    assert node.op.expand
    inputs = [ops.input(type=x.type) for x in node.operands]
    with assuming(None):
        results = node.op.expand(*inputs, **node.attrs)
    return Graph(inputs, [results] if isinstance(results, Node) else results, name=node.op.name)


def _pull_back_expansion(gradient: Any, node: Node) -> list[Node | None]:
    """The gradients of a composite's operands, found by differentiating its definition."""
    seeds = [gradient] if isinstance(gradient, Node) else gradient
    backward, reached = _partial_backward_graph(definition_of(node), [seed is not None for seed in seeds])
    found = iter(backward.inline([*node.operands, *(seed for seed in seeds if seed is not None)]))
    return [next(found) if has_gradient else None for has_gradient in reached]


def _fitted(gradient: _Gradient, node: Node) -> _Gradient:
    """A rule may leave a gradient in the shape that its operand was broadcast to."""
    return ops.sum_to(gradient, node.shape) if isinstance(gradient, Node) else gradient


def _rounded(total: Any, node: Node) -> Any:
    """In the dtype of its node."""
    if isinstance(total, tuple) and isinstance(node.type, TupleType):
        return tuple(x if x is None else ops.astype(x, type.dtype) for x, type in zip(total, node.type.items))
    return total if total is None else ops.astype(total, node.dtype)


def _total(old: Any, new: Any) -> Any:
    if old is None or new is None:
        return new if old is None else old
    if not isinstance(new, Node):
        return tuple(map(_total, old, new))
    for dense, sparse in ((old, new), (new, old)):
        if scatters := _scatters_into_zeros(sparse):  # they can go straight into the other, which costs only their size
            total = widened(dense)
            for node in scatters:
                total = node.copy_onto([total, widened(node.operands[1]), *node.operands[2:]])
            return total
    for dense, sparse in ((old, new), (new, old)):
        if sparse.op is ops.update_slice and is_open(*sparse.attrs.starts) and _is_zero(sparse.operands[0]):
            total, piece = widened(dense), widened(sparse.operands[1])
            return sparse.copy_onto([total, ops.slice(total, sizes=piece.shape, **sparse.attrs) + piece])
    return widened(old) + widened(new)


def _scatters_into_zeros(node: Node) -> list[Node]:
    """The scatter-adds that make `node` from zeros, as in the gradient of a gather, first to last; else none."""
    scatters = []
    while node.op is ops.scatter and node.attrs.mode == "add":
        scatters.append(node)
        node = node.operands[0]
    return scatters[::-1] if _is_zero(node) else []


def _is_zero(node: Node) -> bool:
    value = ops.value_of(ops.beneath_views(node))
    return value is not None and value.size == 1 and not value.any()


def floats_of(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if is_inexact(node.dtype)]


def _float_seeds(gradients: Sequence[Node | None], results: Sequence[Node]) -> list[Node]:
    """A gradient for each float result, as a backward graph takes them."""
    return [or_zeros(gradient, node) for gradient, node in zip(gradients, results) if is_inexact(node.dtype)]


def _among_floats(gradients: Sequence[Node], operands: Sequence[Node]) -> list[Node | None]:
    """A backward graph's results, lined up with all the operands."""
    remaining = iter(gradients)
    return [next(remaining) if is_inexact(operand.dtype) else None for operand in operands]


_derived_backward = lru_cache(maxsize=256)(_partial_backward_graph)
"""Eager code compiles each graph once, so it has to meet the same one again."""


def _call_vjp(gradients: Sequence[Node | None], node: Node) -> list[Node | None]:
    if custom := node.attrs.backward:
        results = ops.call(
            *node.operands, *_float_seeds(gradients, ops.unpack(node)), body=custom, level=node.attrs.level
        )
        return _among_floats(ops.unpack(results), node.operands)
    backward, reached = _derived_backward(node.attrs.body, tuple(seed is not None for seed in gradients))
    seeds = [seed for seed in gradients if seed is not None]
    found = iter(ops.unpack(ops.call(*node.operands, *seeds, body=backward, level=node.attrs.level)))
    return [next(found) if has_gradient else None for has_gradient in reached]


def _fused_vjp(gradient: Node | Sequence[Node | None], node: Node) -> list[Node | None]:
    gradients = [gradient] if isinstance(gradient, Node) else gradient
    return _pull_back_expansion(gradients, ops.call(*node.operands, body=node.attrs.body))


def _once_vjp(gradients: Sequence[Node | None], node: Node, so_far: Sequence[Node | None]) -> list[Node | None]:
    """For an op that runs one of its graphs once. A total so far is the seed of an input that is also a result."""
    graphs = nested_graphs(node)
    if not set(bound_by(node)).isdisjoint(symbols_in(tuple(x.type for g in graphs.values() for x in g.outputs))):
        raise UnsupportedError("a result whose size depends on values has no gradient here; reduce it first")
    totals = {position - len(so_far): total for position, total in enumerate(so_far) if total is not None}
    backward = {
        name: backward_graph(
            Graph(g.inputs, [*g.outputs, *(g.inputs[at] for at in totals)], name=g.name, conditions=g.conditions)
        )
        for name, g in graphs.items()
    }
    seeds = _float_seeds(gradients, ops.unpack(node))
    results = node.op(*node.operands, *seeds, *totals.values(), **{**node.attrs, **backward})
    return _among_floats(ops.unpack(results), node.operands)


def _remat_vjp(gradients: Sequence[Node | None], node: Node) -> list[Node | None]:
    event = next(gradient for gradient in gradients if gradient is not None)
    operands = [x if _outlives_the_call(x) else ops.after(x, event) for x in node.operands]
    return pull_back_graph(node.attrs.body, operands, gradients)


def _outlives_the_call(node: Node) -> bool:
    """A weight does, and is not worth a copy."""
    while node.op.kind is Kind.VIEW or node.op is ops.identity:
        node = node.operands[0]
    return not node.operands


def _custom_jvp_vjp(gradients: Sequence[Node | None], node: Node) -> list[Node | None]:
    """The rule is linear in the tangents, so its gradient in them, taken anywhere, is the transpose."""
    rule = transposable(node.attrs.rule, count := len(node.operands))
    seeds = [seed for seed, result in zip(gradients, node.attrs.body.outputs) if is_inexact(result.dtype)]
    tangents = [ops.identity(ops.zeros_like(tangent)) for tangent in rule.inputs[count:]]
    found = pull_back_graph(rule, [*node.operands, *tangents], seeds, range(count, len(rule.inputs)))[count:]
    if _plainly_read(
        tangents, [x for x in found if x is not None], {x for x in (*node.operands, *seeds) if x is not None}
    ):
        raise UnsupportedError(
            f"{node.attrs.body.name} has no gradient, since its jvp rule is not linear in the tangents; use custom_vjp"
        )
    floats = [position for position, x in enumerate(node.operands) if is_inexact(x.dtype)]
    others = derived_or_failing(node.attrs.body, node.operands, gradients, floats[len(found) :])
    return [dict(zip(floats, found)).get(position, other) for position, other in enumerate(others)]


def transposable(rule: Graph, first_seed: int) -> Graph:
    """The rule, with the bodies of the functions that it calls on its seeds. A linear function's rule calls itself."""
    linear, built = set(rule.inputs[first_seed:]), dict[Node, Any]()
    for node in rule.nodes:
        operands = [built.get(x, x) for x in node.operands]
        if not linear.isdisjoint(node.operands):
            linear.add(node)
        if node.op is ops.item and isinstance(operands[0], list):
            built[node] = operands[0][node.attrs.index]
        elif node in linear and node.op in (ops.call, ops.custom_jvp):
            built[node] = list(node.attrs.body.inline(operands))
        else:
            built[node] = node.with_operands(operands)
    return Graph(rule.inputs, [built.get(x, x) for x in rule.outputs], name=rule.name)


def _plainly_read(nodes: Sequence[Node], outputs: Sequence[Node], stop: set[Node]) -> bool:
    """Whether the outputs read any of the nodes, other than through a loop or a call, which may ignore an operand."""
    read = set(outputs)
    for node in reversed(ancestors(outputs, stop=stop)):
        if node in read and not isinstance(node.type, TupleType):
            read.update(node.operands)
    return not read.isdisjoint(nodes)


def pull_back_graph(
    graph: Graph, operands: Sequence[Node], seeds: Sequence[Node | None], wanted: Sequence[int] | None = None
) -> list[Node | None]:
    """The gradient of each operand, or of those `wanted`, through a copy of the graph on them."""
    own = [ops.identity(x) for x in operands]
    positions = range(len(own)) if wanted is None else wanted
    found = dict(
        zip(positions, backpropagate(graph.inline(own), seeds, [own[i] for i in positions], constants=operands))
    )
    return [found.get(position) if is_inexact(x.dtype) else None for position, x in enumerate(operands)]


def derived_or_failing(
    graph: Graph, operands: Sequence[Node], seeds: Sequence[Node | None], wanted: Sequence[int]
) -> list[Node | None]:
    """For what a function with a rule of its own closes over. Most such gradients go unused, and need not exist."""
    try:
        return pull_back_graph(graph, operands, seeds, wanted)
    except UnsupportedError as error:
        message = f"{graph.name} closes over a value that its rule does not cover, and {error.args[0]}"
        given = [seed for seed in seeds if seed is not None]
        return [failing(x, given, message) if is_inexact(x.dtype) else None for x in operands]


def failing(like: Node, seeds: Sequence[Node], message: str) -> Node:
    """A derivative that fails the call, if it is used. It is linear in the seeds, so that its transpose fails too."""
    total = sum((ops.astype(ops.sum(seed), like.dtype) for seed in floats_of(seeds)), ops.const(0, like.dtype))
    unknown = ops.full(like.shape, math.nan, like.dtype)  # a check that chooses between zeros would be folded away
    return checks.require(unknown, ops.const(False), message) * total


def _while_vjp(gradients: Sequence[Node | None], node: Node) -> list[Node | None]:
    raise UnsupportedError(
        "a `while` or a while_loop has no gradient, since its length is not known; use `for` with `break`, or scan"
    )


def _scan_vjp(gradients: Sequence[Node | None], node: Node, so_far: Sequence[Node | None]) -> list[Node | None]:
    """Keeps the carry and the products of every step, then scans the other way, computing the rest of each again.

    Of a carry that a step only updates and reads in small parts, it keeps what was read. What is summed over the
    steps is carried in float32 or wider.
    """
    body, carries, sequences = node.attrs.body, node.attrs.carries, node.attrs.sequences
    _, stacked, constants = sections(node.operands, carries, sequences)
    step, saved = _backward_step(body, carries, sequences)
    keeping = Graph(body.inputs, [*body.outputs[:carries], *saved], name=body.name)
    history = ops.unpack(node.with_operands(node.operands, {"body": keeping}))[carries:]

    results = ops.unpack(node)
    carry_seeds = list(map(widened, _float_seeds(gradients[:carries], results[:carries])))
    stacked_seeds = _float_seeds(gradients[carries:], results[carries:])
    totals = [
        ops.full(constant.shape, 0, working_dtype(constant.dtype)) if total is None else total
        for constant, total in zip(constants, so_far[carries + sequences :])
        if is_inexact(constant.dtype)
    ]
    found = ops.unpack(
        ops.scan(
            *(*carry_seeds, *totals),
            *(*history, *stacked, *stacked_seeds),
            *constants,
            body=step,
            length=node.attrs.length,
            carries=len(carry_seeds) + len(totals),
            sequences=len(history) + len(stacked) + len(stacked_seeds),
            reverse=not node.attrs.reverse,
            counter=node.attrs.get("counter"),
        )
    )
    of_carry, of_constants, of_stacked = sections(found, len(carry_seeds), len(totals))
    rounded = [
        ops.astype(total, x.dtype)
        for total, x in zip([*of_carry, *of_stacked, *of_constants], floats_of(node.operands))
    ]
    return _among_floats(rounded, node.operands)


def _backward_step(body: Graph, carries: int, sequences: int) -> tuple[Graph, list[Node]]:
    """With the nodes of `body` whose values it needs from each step."""

    def like(nodes: Sequence[Node]) -> list[Node]:
        return [ops.input(type=node.type) for node in nodes]

    def totals_like(nodes: Sequence[Node]) -> list[Node]:
        return like([widened(node) for node in floats_of(nodes)])

    carry, xs, constants = sections(inputs := like(body.inputs), carries, sequences)
    carry_seeds, y_seeds = totals_like(body.outputs[:carries]), like(floats_of(body.outputs[carries:]))
    totals, wrt = totals_like(constants), floats_of(inputs)
    reads = [*small_reads(body, _updated_versions(body, carries)), *_costly_values(body, carries + sequences)]
    built = Graph(body.inputs, [*body.outputs, *reads]).inline(inputs)
    in_parts = {x for x, own in zip(inputs, body.inputs) if x in constants and has_reads_in_parts(body, own)}
    seeded = {x: total for x, total in zip(floats_of(constants), totals) if x in in_parts}
    results = [*floats_of(built[: len(body.outputs)]), *seeded]
    found = _gradient_totals(results, [*carry_seeds, *y_seeds, *seeded.values()], wrt)
    of_carry, of_xs, of_constants = sections(list(map(or_zeros, found, wrt)), len(carry_seeds), len(floats_of(xs)))
    outputs = [
        *map(widened, of_carry),
        *(new if x in seeded else _total(old, new) for x, old, new in zip(floats_of(constants), totals, of_constants)),
        *(ops.astype(gradient, x.dtype) for gradient, x in zip(of_xs, floats_of(xs))),
    ]
    known = dict(zip([*carry, *built[len(body.outputs) :]], [*body.inputs[:carries], *reads]))
    needed = {*outputs, *(operand for node in ancestors(outputs, stop=known) for operand in node.operands)}
    saved = [node for node in known if node in needed]
    parameters = [*carry_seeds, *totals, *saved, *xs, *y_seeds, *constants]
    results = Graph(parameters, outputs).inline(parameters := like(parameters))
    return Graph(parameters, results, name=f"{body.name}_backward"), [known[node] for node in saved]


def _costly_values(body: Graph, varying_inputs: int) -> list[Node]:
    """The long products that differ from step to step, and their sums with a bias, which are kept in their place."""
    varying, costly = set(body.inputs[:varying_inputs]), dict[Node, None]()
    for node in (node for node in body.nodes if not varying.isdisjoint(node.operands)):
        varying.add(node)
        if node.op.kind is Kind.CONTRACTION:
            if node.op is not ops.matmul or not proved(node.operands[0].shape[-1] < _LONG_PRODUCT):
                costly[node] = None
        elif node.op in (ops.add, ops.bias_add) and any(x in costly and x.type == node.type for x in node.operands):
            costly[node] = None
    return list(costly)


def _updated_versions(body: Graph, carries: int) -> set[Node]:
    """The carries that the body updates, before and after each update."""
    versions = set(body.inputs[:carries])
    for node in body.nodes:
        if (is_update(node) or node.op is ops.reshape) and node.operands[0] in versions:
            versions.add(node)
    return {version for node in versions if is_update(node) for version in (node, node.operands[0])}


_RULES: dict[Op, Callable[[Any, Node], Sequence[Node | None]]] = {
    ops.call: _call_vjp,
    ops.fused: _fused_vjp,
    ops.remat: _remat_vjp,
    ops.custom_jvp: _custom_jvp_vjp,
    ops.while_loop: _while_vjp,
}
"""The ops that hold graphs, whose gradients need this whole module. Any other op declares its own `vjp`."""

_ADDING_RULES = {ops.cond: _once_vjp, ops.with_sizes: _once_vjp, ops.scan: _scan_vjp}
"""These take the operands' gradients so far, or None, and give them back with their own added."""
