"""Forward-mode differentiation from nodes to nodes. No op has a rule for it: each follows from the op's `vjp`.

An elementwise op's Jacobian is diagonal, so its `vjp` serves as it is. An op that only moves or adds elements is
applied to the tangents, and a product to each in turn. For any other, `u -> vjp(u)` is linear, and its gradient is its
transpose: the forward derivative. For `y = softmax(x)`, `vjp(u) = y * (u - sum(u * y))` gives `y * t - y * sum(y * t)`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import Graph, Kind, Node, Op, TupleType, ancestors, building_at, is_complex, is_inexact
from graphc.ir.node import BUILT_IN_OPS
from graphc.ir.sizes import structurally
from graphc.ops.control import sections
from graphc.ops.views import or_zeros

from .vjp import backpropagate, definition_of, pull_back, transposable

Tangents: TypeAlias = list[Node | None]
"""None is a zero that nothing is computed from."""
_Rule: TypeAlias = Callable[[Node, Tangents], tuple[Sequence[Node], Tangents]]
"""Gives the node's results, which a loop computes along with their tangents, and those."""


@structurally()
def push_forward(outputs: Sequence[Node], seeds: Mapping[Node, Node]) -> tuple[list[Node], Tangents]:
    """The outputs, and how they change as each node of `seeds` changes by its tangent."""
    values: dict[Node, Any] = {}
    tangents: dict[Node, Any] = dict(seeds)
    for original in ancestors(outputs, stop=seeds):
        if original.op is ops.item and original.operands[0] in values:
            source, index = original.operands[0], original.attrs.index
            values[original], tangents[original] = values[source][index], tangents[source][index]
            continue
        node = original.with_operands([values.get(x, x) for x in original.operands])
        given = [tangents.get(x) for x in original.operands]
        is_tuple = isinstance(node.type, TupleType)
        if any(tangent is not None for tangent in given) and (is_tuple or is_inexact(node.dtype)):
            with building_at(node.origin):
                results, found = _RULES.get(node.op, _derived)(node, given)
            values[original], tangents[original] = (results, found) if is_tuple else (results[0], found[0])
        elif node is not original:
            values[original] = ops.unpack(node) if is_tuple else node
            tangents[original] = [None] * len(values[original]) if is_tuple else None
    return [values.get(x, x) for x in outputs], [tangents.get(x) for x in outputs]


def _derived(node: Node, tangents: Tangents) -> tuple[Sequence[Node], Tangents]:
    op = node.op
    if op.expand and not op.vjp:
        return ops.unpack(node), _through(definition_of(node), node.operands, tangents)[1]
    if op.kind is Kind.ELEMENTWISE and op.vjp and _is_own_transpose(node):
        terms = [op.vjp(ops.broadcast_to(t, node.shape), node)[i] for i, t in enumerate(tangents) if t is not None]
    elif op.kind is Kind.CONTRACTION and op in BUILT_IN_OPS:
        terms = [
            node.copy_onto([*node.operands[:i], t, *node.operands[i + 1 :]])
            for i, t in enumerate(tangents)
            if t is not None
        ]
    elif _is_linear(node):
        operands = [or_zeros(t, x) if is_inexact(x.dtype) else x for x, t in zip(node.operands, tangents)]
        terms = [op(*operands, **{**node.attrs, **({"value": 0} if op is ops.pad else {})})]
    else:
        return ops.unpack(node), _transposed(node, tangents)
    present = [term for term in terms if term is not None]
    return [node], [ops.broadcast_to(functools.reduce(ops.add, present), node.shape) if present else None]


def _is_own_transpose(node: Node) -> bool:
    """Whether an elementwise op only multiplies a tangent by its slope. One that is not holomorphic does more."""
    if node.op in (ops.abs, ops.sign):
        return not is_complex(node.operands[0].dtype)
    return node.op not in (ops.cast, ops.bitcast, ops.make_complex, ops.real, ops.imag)


def _is_linear(node: Node) -> bool:
    if node.op is ops.scatter:
        return node.attrs.mode in ("set", "add")
    moves = node.op.kind in (Kind.VIEW, Kind.ASSEMBLY) or node.op is ops.cast
    return node.op in BUILT_IN_OPS and (moves or node.op.combiner is ops.add)


def _transposed(node: Node, tangents: Tangents) -> Tangents:
    seeds = [ops.identity(ops.zeros_like(result)) if is_inexact(result.dtype) else None for result in ops.unpack(node)]
    present = [seed for seed in seeds if seed is not None]
    if not present:
        return [None] * len(seeds)
    gradients = pull_back(tuple(seeds) if isinstance(node.type, TupleType) else seeds[0], node)
    pairs = [(ops.sum_to(g, t.shape), t) for g, t in zip(gradients, tangents) if isinstance(g, Node) and t is not None]
    found = iter(backpropagate([g for g, _ in pairs], [t for _, t in pairs], present, constants=node.operands))
    return [None if seed is None else next(found) for seed in seeds]


def _through(graph: Graph, operands: Sequence[Node], tangents: Tangents) -> tuple[list[Node], Tangents]:
    own = [x if t is None else ops.identity(x) for x, t in zip(operands, tangents)]
    return push_forward(graph.inline(own), {x: t for x, t in zip(own, tangents) if t is not None})


def _joint(graph: Graph, tangents: Sequence[Node | None]) -> tuple[list[Node], list[Node], list[Node], list[Node]]:
    """A copy of the graph: its inputs, tangents for those that have one, its outputs, and tangents of the floats."""
    inputs = [ops.input(type=x.type) for x in graph.inputs]
    seeds = {x: ops.input(type=x.type) for x, t in zip(inputs, tangents) if t is not None}
    outputs, found = push_forward(graph.inline(inputs), seeds)
    of_floats = [or_zeros(t, y) for t, y in zip(found, outputs) if is_inexact(y.dtype)]
    return inputs, list(seeds.values()), outputs, of_floats


def _present(tangents: Sequence[Node | None]) -> list[Node]:
    return [tangent for tangent in tangents if tangent is not None]


def _beside(results: Sequence[Node], tangents: Sequence[Node]) -> tuple[Sequence[Node], Tangents]:
    remaining = iter(tangents)
    return results, [next(remaining) if is_inexact(result.dtype) else None for result in results]


def _for_every_float(operands: Sequence[Node], tangents: Tangents) -> Tangents:
    """A carry may come to have a tangent, even if it starts with none."""
    return [or_zeros(t, x) if is_inexact(x.dtype) else None for x, t in zip(operands, tangents)]


def _inside(node: Node, tangents: Tangents) -> tuple[Sequence[Node], Tangents]:
    """For an op that runs its graphs once, on its last operands."""
    graphs, count = (
        {name: value for name, value in node.attrs.items() if isinstance(value, Graph)},
        len(ops.unpack(node)),
    )
    for name, graph in graphs.items():
        inputs, seeds, outputs, found = _joint(graph, tangents[len(tangents) - len(graph.inputs) :])
        graphs[name] = Graph([*inputs, *seeds], [*outputs, *found], name=f"{graph.name}_jvp")
    results = ops.unpack(node.op(*node.operands, *_present(tangents), **{**node.attrs, **graphs}))
    return _beside(results[:count], results[count:])


def _call(node: Node, tangents: Tangents) -> tuple[Sequence[Node], Tangents]:
    if (backward := node.attrs.get("backward")) is None:
        return _through(node.attrs.body, node.operands, tangents)
    results = ops.unpack(node)
    seeds = [ops.input(type=result.type) for result in results if is_inexact(result.dtype)]
    gradients = transposable(backward, len(node.operands)).inline([*node.operands, *seeds])
    given = [t for x, t in zip(node.operands, tangents) if is_inexact(x.dtype)]
    pairs = [(g, t) for g, t in zip(gradients, given) if t is not None]
    found = backpropagate([g for g, _ in pairs], [t for _, t in pairs], seeds, constants=node.operands)
    # A linear rule has a transpose that does not read the seeds. One such as `sign` reads them, yet has none.
    if not set(seeds).isdisjoint(ancestors(_present(found) or [g for g, _ in pairs], stop=set(node.operands))):
        raise UnsupportedError(
            f"{node.attrs.body.name} has no forward derivative, since its own gradient is not plainly linear; "
            "use custom_jvp, or reverse mode"
        )
    return _beside(results, list(map(or_zeros, found, seeds)))


def _custom(node: Node, tangents: Tangents) -> tuple[Sequence[Node], Tangents]:
    rule, results = node.attrs.rule, ops.unpack(node)
    covered = [i for i, x in enumerate(node.operands) if is_inexact(x.dtype)][: len(rule.inputs) - len(node.operands)]
    _, found = _beside(
        results, rule.inline([*node.operands, *(or_zeros(tangents[i], node.operands[i]) for i in covered)])
    )
    if _present(rest := [None if i in covered else t for i, t in enumerate(tangents)]):
        more = _through(node.attrs.body, node.operands, rest)[1]
        found = [a if a is None or b is None else a + b for a, b in zip(found, more)]
    return results, found


def _scan(node: Node, tangents: Tangents) -> tuple[Sequence[Node], Tangents]:
    carries, sequences = node.attrs.carries, node.attrs.sequences
    tangents = [*_for_every_float(node.operands[:carries], tangents), *tangents[carries:]]
    given = [_present(part) for part in sections(tangents, carries, sequences)]
    inputs, seeds, outputs, found = _joint(node.attrs.body, tangents)
    more_carries, more_sequences = len(given[0]), len(given[1])

    def woven(values: Sequence[Node], more: Sequence[Node]) -> list[Node]:
        parts = zip(sections(values, carries, sequences), sections(more, more_carries, more_sequences))
        return [node for own, theirs in parts for node in (*own, *theirs)]

    returned = [*outputs[:carries], *found[:more_carries], *outputs[carries:], *found[more_carries:]]
    body = Graph(woven(inputs, seeds), returned, name=f"{node.attrs.body.name}_jvp")
    counts = {"carries": carries + more_carries, "sequences": sequences + more_sequences}
    results = ops.unpack(ops.scan(*woven(node.operands, _present(tangents)), **{**node.attrs, **counts, "body": body}))
    last, of_last, rest = sections(results, carries, more_carries)
    stacked = len(outputs) - carries
    return _beside([*last, *rest[:stacked]], [*of_last, *rest[stacked:]])


def _while_loop(node: Node, tangents: Tangents) -> tuple[Sequence[Node], Tangents]:
    carries = len(node.attrs.body.outputs)
    tangents = [*_for_every_float(node.operands[:carries], tangents), *tangents[carries:]]
    inputs, seeds, outputs, found = _joint(node.attrs.body, tangents)

    def woven(values: Sequence[Node], more: Sequence[Node]) -> list[Node]:
        return [*values[:carries], *more[: len(found)], *values[carries:], *more[len(found) :]]

    body = Graph(woven(inputs, seeds), [*outputs, *found], name=f"{node.attrs.body.name}_jvp")
    condition = Graph(body.inputs, node.attrs.condition.inline(inputs), name=node.attrs.condition.name)
    results = ops.unpack(ops.while_loop(*woven(node.operands, _present(tangents)), condition=condition, body=body))
    return _beside(results[:carries], results[carries:])


_RULES: dict[Op, _Rule] = {
    **dict.fromkeys([ops.call, ops.fused], _call),
    **dict.fromkeys([ops.cond, ops.with_sizes, ops.remat], _inside),
    ops.custom_jvp: _custom,
    ops.scan: _scan,
    ops.while_loop: _while_loop,
}
"""The ops that hold graphs."""
