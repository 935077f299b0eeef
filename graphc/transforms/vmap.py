"""Batching from nodes to nodes. A batched value has the batch as its first axis, and a batched op is still one op.

An elementwise op needs no rule, nor does one of a single operand along `axis` or `axes`, nor a composite. Any other
op of a plug-in declares `vmap`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import Dim, Format, Graph, Kind, Node, Op, TensorType, TupleType, ancestors, building_at, is_inexact
from graphc.ir.sizes import structurally, symbols_of
from graphc.ir.specialize import with_counter_apart
from graphc.ops.control import sections
from graphc.ops.sources import canonical_axes, canonical_axis
from graphc.ops.views import or_zeros

from .batched_ops import BATCHED_OPS, Batch, Operand, elementwise, shifted_axes
from .vjp import definition_of, floats_of, pull_back

_Rule: TypeAlias = Callable[[Batch, Node, list[Operand]], Sequence[Operand]]


@structurally()
def vectorize(outputs: Sequence[Node], batched: Mapping[Node, Node], size: Dim) -> list[Operand]:
    """The outputs for a whole batch, where each node of `batched` stands for one row of its value."""
    batch = Batch(size)
    built: dict[Node, Any] = {row: Operand(ops.in_format(rows, Format.DEFAULT), True) for row, rows in batched.items()}
    for node in ancestors(outputs, stop=batched):
        if not any(x in built for x in node.operands):
            continue
        if node.op is ops.item:
            built[node] = built[node.operands[0]][node.attrs.index]
            continue
        with building_at(node.origin):
            results = _batched(batch, node, [built.get(x) or Operand(x, False) for x in node.operands])
        built[node] = results if isinstance(node.type, TupleType) else results[0]
    return [built.get(x) or Operand(x, False) for x in outputs]


def _batched(batch: Batch, node: Node, operands: list[Operand]) -> Sequence[Operand]:
    op = node.op
    if not any(x.is_batched for x in operands):
        return [Operand(result, False) for result in ops.unpack(node.copy_onto([x.node for x in operands]))]
    if op in _NESTED:
        return _NESTED[op](batch, node, operands)
    if op in BATCHED_OPS:
        result = BATCHED_OPS[op](batch, node, *operands)
    elif op.vmap:
        result = op.vmap(*map(batch.whole, operands), **node.attrs)
    elif not op.effect and (op.kind is Kind.ELEMENTWISE or _is_pointwise(node)):
        result = elementwise(batch, node, *operands)
    elif not op.effect and len(operands) == 1 and op.prepare in (canonical_axis, canonical_axes):
        result = shifted_axes(batch, node, *operands)
    elif op.expand:
        return _composite(batch, node, operands)
    else:
        raise UnsupportedError(f"vmap has no rule for {op.name}; use graphc.scan, or give the op a `vmap`")
    return [Operand(each, True) for each in ops.unpack(result)]


def _is_pointwise(node: Node) -> bool:
    """An activation is. A definition with other nodes may depend on its operand's shape, as that of `mean` does."""
    if not node.op.expand or len(node.operands) > 1 or isinstance(node.type, TupleType) or node.op.prepare:
        return False
    parts = definition_of(node).nodes
    return all(
        x.op.kind is Kind.ELEMENTWISE or (x.op is ops.constant and not x.ndim) or _is_pointwise(x) for x in parts
    )


def _composite(batch: Batch, node: Node, operands: list[Operand]) -> Sequence[Operand]:
    """One with a gradient of its own keeps that, in a `call`."""
    body = definition_of(node)
    if not node.op.vjp:
        return _inlined(batch, body, operands)
    results = ops.unpack(same := node.copy_onto(body.inputs))
    seeds = [ops.input(type=result.type) if is_inexact(result.dtype) else None for result in results]
    found = pull_back(tuple(seeds) if isinstance(node.type, TupleType) else seeds[0], same)
    gradients = [ops.sum_to(or_zeros(g, x), x.shape) for g, x in zip(found, body.inputs) if is_inexact(x.dtype)]  # type: ignore[arg-type]
    parameters = [*body.inputs, *(seed for seed in seeds if seed is not None)]
    backward = Graph(parameters, _spelled_out(gradients, node.op), name=f"{body.name}_backward")
    return _with_backward(batch, body, backward, operands)


def _spelled_out(outputs: Sequence[Node], op: Op) -> list[Node]:
    """A gradient may use its own op, whose batching would then never end."""
    built: dict[Node, Node] = {}
    for node in ancestors(outputs):
        operands = [built[x] for x in node.operands]
        if node.op is not op:
            built[node] = node.with_operands(operands)
        elif isinstance(node.type, TupleType):
            built[node] = ops.call(*operands, body=definition_of(node))
        else:
            (built[node],) = definition_of(node).inline(operands)
    return [built[x] for x in outputs]


def _inlined(batch: Batch, graph: Graph, operands: Sequence[Operand]) -> list[Operand]:
    rows = [ops.input(type=own.type) if x.is_batched else x.node for own, x in zip(graph.inputs, operands, strict=True)]
    return vectorize(graph.inline(rows), {row: x.node for row, x in zip(rows, operands) if x.is_batched}, batch.size)


class _Body(NamedTuple):
    """A copy of a graph, some of whose inputs are batched."""

    inputs: list[Operand]
    outputs: list[Operand]
    name: str

    @staticmethod
    def of(batch: Batch, graph: Graph, batched: Sequence[bool]) -> "_Body":
        types = (
            TensorType(x.dtype, (batch.size,) * is_batched + x.shape) for x, is_batched in zip(graph.inputs, batched)
        )
        inputs = [Operand(ops.input(type=type), is_batched) for type, is_batched in zip(types, batched)]
        return _Body(inputs, _inlined(batch, graph, inputs), graph.name)

    def graph(self, outputs: Sequence[Node]) -> Graph:
        return Graph([x.node for x in self.inputs], outputs, name=self.name)


def _flags(operands: Sequence[Operand]) -> list[bool]:
    return [x.is_batched for x in operands]


def _nodes(operands: Sequence[Operand]) -> list[Node]:
    return [x.node for x in operands]


def _as(batch: Batch, operands: Sequence[Operand], batched: Sequence[bool]) -> list[Node]:
    return [batch.whole(x) if wanted else x.node for x, wanted in zip(operands, batched, strict=True)]


def _all_batched(node: Node) -> list[Operand]:
    return [Operand(result, True) for result in ops.unpack(node)]


def _inside(batch: Batch, node: Node, operands: list[Operand]) -> Sequence[Operand]:
    """For an op that runs one of its graphs once, on its last operands."""
    graphs = {name: value for name, value in node.attrs.items() if isinstance(value, Graph)}
    first = len(operands) - len(next(iter(graphs.values())).inputs)
    if any(_flags(operands[:first])):
        if node.op is ops.cond:
            return _both_branches(batch, node, operands[0].node, operands[1:])
        raise UnsupportedError(
            "under vmap a size cannot depend on the values that are mapped; use np.where(mask, x, 0)"
        )
    bodies = {name: _Body.of(batch, graph, _flags(operands[first:])) for name, graph in graphs.items()}
    batched = [any(column) for column in zip(*(_flags(body.outputs) for body in bodies.values()))]
    graphs = {name: body.graph(_as(batch, body.outputs, batched)) for name, body in bodies.items()}
    return list(map(Operand, ops.unpack(node.op(*_nodes(operands), **{**node.attrs, **graphs})), batched))


def _call(batch: Batch, node: Node, operands: list[Operand]) -> Sequence[Operand]:
    if (backward := node.attrs.get("backward")) is None:
        return _inlined(batch, node.attrs.body, operands)
    return _with_backward(batch, node.attrs.body, backward, operands)


def _with_backward(batch: Batch, graph: Graph, backward: Graph, operands: list[Operand]) -> Sequence[Operand]:
    body = _Body.of(batch, graph, _flags(operands))
    rule = _Body.of(batch, backward, [*_flags(operands), *[True] * len(floats_of(graph.outputs))])
    floats = (x for x in operands if is_inexact(x.node.dtype))
    totals = [batch.whole(g) if x.is_batched else ops.sum(batch.whole(g), axes=0) for g, x in zip(rule.outputs, floats)]
    forward = body.graph(list(map(batch.whole, body.outputs)))
    return _all_batched(ops.call(*_nodes(operands), body=forward, backward=rule.graph(totals)))


def _custom_jvp(batch: Batch, node: Node, operands: list[Operand]) -> Sequence[Operand]:
    flags = [*_flags(operands), *(x.is_batched for x in operands if is_inexact(x.node.dtype))]
    bodies = {name: _Body.of(batch, graph, flags[: len(graph.inputs)]) for name, graph in node.attrs.items()}
    graphs = {name: body.graph(list(map(batch.whole, body.outputs))) for name, body in bodies.items()}
    return _all_batched(ops.custom_jvp(*_nodes(operands), **graphs))


def _after(batch: Batch, node: Node, operands: list[Operand]) -> Sequence[Operand]:
    return [Operand(ops.after(*_nodes(operands)), operands[0].is_batched)]


def _select(mask: Node, chosen: Node, other: Node) -> Node:
    return ops.where(ops.along_axis(mask, 0, chosen.ndim), chosen, other)


def _any(mask: Node) -> Node:
    return ops.sum(ops.astype(mask, "int32")) > 0


def _only_where(active: Node, operands: Sequence[Operand]) -> list[Operand]:
    """Idle rows repeat an active one. So they fail no check, end with it, and bring no NaN into a gradient."""
    first = ops.argmax(ops.pad(active, padding=[(0, 1)]), axis=0)
    return [
        Operand(_select(active, x.node, ops.gather(x.node, first, axis=0)), True) if x.is_batched else x
        for x in operands
    ]


def _both_branches(batch: Batch, node: Node, predicate: Node, operands: list[Operand]) -> Sequence[Operand]:
    """Each runs on the whole batch, unless no row takes it."""
    sides = []
    for graph, active in ((node.attrs.then, predicate), (node.attrs.otherwise, ~predicate)):
        mask, *inputs = (ops.input(type=x.type) for x in (active, *_nodes(operands)))
        results = list(
            map(batch.whole, _inlined(batch, graph, _only_where(mask, list(map(Operand, inputs, _flags(operands))))))
        )
        taken, idle = (
            Graph([mask, *inputs], nodes, name=graph.name) for nodes in (results, map(ops.zeros_like, results))
        )
        sides.append(ops.unpack(ops.cond(_any(active), active, *_nodes(operands), then=taken, otherwise=idle)))
    return [Operand(_select(predicate, *pair), True) for pair in zip(*sides)]


def _settled(batch: Batch, graph: Graph, batched: list[bool], carries: int) -> _Body:
    """A carry is batched from the start if any step makes it so."""
    while True:
        body = _Body.of(batch, graph, batched)
        grown = [a or b for a, b in zip(batched[:carries], _flags(body.outputs))]
        if grown == batched[:carries]:
            return body
        batched = [*grown, *batched[carries:]]


def _scan(batch: Batch, node: Node, operands: list[Operand]) -> Sequence[Operand]:
    node = with_counter_apart(node, symbols_of(batch.size))
    carries, sequences = node.attrs.carries, node.attrs.sequences
    body = _settled(batch, node.attrs.body, _flags(operands), carries)
    batched = [*_flags(body.inputs[:carries]), *_flags(body.outputs[carries:])]
    carry, stacked, constants = sections(operands, carries, sequences)
    scan = ops.scan(
        *_as(batch, carry, batched[:carries]),
        *(ops.move_axis(x.node, 0, 1) if x.is_batched else x.node for x in stacked),
        *_nodes(constants),
        **{**node.attrs, "body": body.graph(_as(batch, body.outputs, batched))},
    )
    return [
        Operand(ops.move_axis(result, 1, 0) if is_batched and position >= carries else result, is_batched)
        for position, (result, is_batched) in enumerate(zip(ops.unpack(scan), batched))
    ]


def _while_loop(batch: Batch, node: Node, operands: list[Operand]) -> Sequence[Operand]:
    """If rows end at different steps, it runs until the last does, and the others keep their carries."""
    carries = len(node.attrs.body.outputs)
    body = _settled(batch, node.attrs.body, _flags(operands), carries)
    if is_ragged := _Body.of(batch, node.attrs.condition, _flags(body.inputs)).outputs[0].is_batched:
        body = _Body.of(batch, node.attrs.body, [True] * carries + _flags(operands[carries:]))
    batched, (going,) = _flags(body.inputs), _inlined(batch, node.attrs.condition, body.inputs)
    if is_ragged:
        following = _inlined(batch, node.attrs.body, _only_where(going.node, body.inputs))
        outputs = [_select(going.node, batch.whole(new), old.node) for new, old in zip(following, body.inputs)]
    else:
        outputs = _as(batch, body.outputs, batched[:carries])
    condition = body.graph([_any(going.node) if is_ragged else going.node])
    loop = ops.while_loop(*_as(batch, operands, batched), condition=condition, body=body.graph(outputs))
    return list(map(Operand, ops.unpack(loop), batched))


_NESTED: dict[Op, _Rule] = {
    **dict.fromkeys([ops.call, ops.fused], _call),
    **dict.fromkeys([ops.cond, ops.with_sizes, ops.remat], _inside),
    ops.custom_jvp: _custom_jvp,
    ops.after: _after,
    ops.scan: _scan,
    ops.while_loop: _while_loop,
}
"""The ops of which some results may stay the same for the whole batch."""
