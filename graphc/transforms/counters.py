"""Takes the counters out of a graph's scans, for whatever needs fixed sizes.

A counter that only moves slices about becomes a sequence of positions, and those slices become gathers and scatters.
A scan in which it decides a shape is unrolled.
"""

from collections.abc import Sequence
from typing import Any

from graphc import ops
from graphc.ir import INT64, Graph, Node, TensorType, TupleType, nested_graphs
from graphc.ir.graph import symbols_in
from graphc.ir.signature import assumptions_of, counter_of, has_counters, in_body_of, step_requirements
from graphc.ir.sizes import Dim, Symbol, assuming, is_open, same, symbols_of
from graphc.ir.specialize import with_distinct_bindings
from graphc.ops.control import body_at, sections
from graphc.ops.open_sizes import size_as_value

_POSITION = TensorType(INT64, ())
_PASS_OPERANDS_ON = ops.cond, ops.scan, ops.while_loop, ops.with_sizes
"""A new last operand of these is a new last input of each of their graphs."""


def without_counters(graph: Graph, unroll: bool = True) -> Graph:
    """A scan that would have to be unrolled keeps its counter if its length is open, or unless `unroll`."""
    if not has_counters(graph):
        return graph
    with assuming(assumptions_of(graph)):
        return with_distinct_bindings(_uncounted(with_distinct_bindings(graph), unroll))


def _uncounted(graph: Graph, unroll: bool) -> Graph:
    if not has_counters(graph):
        return graph
    built: dict[Node, Any] = {node: node for node in graph.inputs}
    for original in graph.nodes:
        operands = [built[operand] for operand in original.operands]
        with original.site():
            if original.op is ops.item and isinstance(operands[0], list):
                built[original] = operands[0][original.attrs.index]
            else:
                built[original] = _uncounted_node(original.with_operands(operands), unroll)
    return graph.with_outputs([ops.in_format(built[node], node.format) for node in graph.outputs])


def _uncounted_node(node: Node, unroll: bool) -> Node | list[Node]:
    if (counter := counter_of(node)) is not None:
        (name,) = symbols_of(counter)
        # A gather would wrap a negative position, which a slice refuses.
        if _only_moves(name, node.attrs.body) and all(name not in c.symbols for c in step_requirements(node)):
            node = _over_positions(node, name)
        elif unroll and not is_open(node.attrs.length):
            return _unrolled(node)
    with in_body_of(node):
        bodies = {key: _uncounted(body, unroll) for key, body in nested_graphs(node).items()}
    return node if bodies == nested_graphs(node) else node.with_operands(node.operands, bodies)


def _unrolled(scan: Node) -> list[Node]:
    attrs = scan.attrs
    carry, stacked, constants = sections(scan.operands, attrs.carries, attrs.sequences)
    if not attrs.length:
        return [*carry, *map(ops.zeros_like, ops.unpack(scan)[attrs.carries :])]
    rows: list[list[Node]] = [[] for _ in range(attrs.length)]
    for step in range(attrs.length)[:: -1 if attrs.reverse else 1]:
        given = (ops.reshape_to(ops.slice_axis(x, 0, step, step + 1), x.shape[1:]) for x in stacked)
        body = _uncounted(body_at(attrs.body, attrs.counter, step), unroll=True)
        results = body.inline([*carry, *given, *constants])
        carry, rows[step] = results[: attrs.carries], results[attrs.carries :]
    return [*carry, *map(ops.stack, zip(*rows))]


def _only_moves(name: Symbol, graph: Graph) -> bool:
    """Whether the symbol is in no shape, and in no attribute that a value could not stand in for."""

    def is_replaceable(node: Node, key: str, value: object) -> bool:
        if isinstance(value, Graph):
            return node.op in (*_PASS_OPERANDS_ON, ops.fused) and _only_moves(name, value)
        return node.op is ops.size or (key == "starts" and node.op in (ops.slice, ops.update_slice))

    return all(name not in condition.symbols for condition in graph.conditions) and all(
        is_replaceable(node, key, value)
        for node in (*graph.inputs, *graph.nodes)
        for key, value in node.attrs.items()
        if name in symbols_in(value)
    )


def _over_positions(scan: Node, name: Symbol) -> Node:
    body, place = _given_position(scan.attrs.body, name), scan.attrs.carries
    *inputs, position = body.inputs
    changes = {
        "body": body.with_outputs(body.outputs, [*inputs[:place], position, *inputs[place:]]),
        "sequences": scan.attrs.sequences + 1,
        "counter": None,
    }
    operands = *scan.operands[:place], ops.iota(size=scan.attrs.length), *scan.operands[place:]
    return ops.scan(*operands, **{**scan.attrs, **changes})


def _given_position(graph: Graph, name: Symbol) -> Graph:
    """With a last input in the place of the symbol."""
    free = (f"position{number}" for number in range(len(graph.inputs) + 1))
    position = ops.input(type=_POSITION, name=next(label for label in free if label not in graph.input_names))
    return graph.with_outputs(_Positioned(name, position).inline(graph, graph.inputs), [*graph.inputs, position])


class _Positioned:
    """Builds nodes again, with the value `position` for the symbol `name`."""

    def __init__(self, name: Symbol, position: Node) -> None:
        self._name, self._position = name, position

    def inline(self, graph: Graph, arguments: Sequence[Node]) -> list[Node]:
        built: dict[Node, Any] = dict(zip(graph.inputs, arguments, strict=True))
        for node in graph.nodes:
            with node.site():
                built[node] = self._node(node, [built[operand] for operand in node.operands])
        return [ops.in_format(built[node], node.format) for node in graph.outputs]

    def _node(self, node: Node, operands: list[Any]) -> Node | list[Node]:
        if node.op is ops.item and isinstance(operands[0], list):
            return operands[0][node.attrs.index]
        if self._name not in symbols_in(node.attrs):
            return node.with_operands(operands)
        match node.op:
            case ops.size:
                return size_as_value(node.attrs.value, self._name, self._position)
            case ops.slice:
                return self._slice(*operands, **node.attrs)
            case ops.update_slice:
                return self._update_slice(*operands, **node.attrs)
            case ops.fused:
                results = self.inline(node.attrs.body, operands)
                return results if isinstance(node.type, TupleType) else results[0]
        bodies = {key: _given_position(body, self._name) for key, body in nested_graphs(node).items()}
        return node.with_operands([*operands, self._position], bodies)

    def _slice(self, x: Node, *, starts: Sequence[Dim], sizes: Sequence[Dim], steps: Sequence[int]) -> Node:
        for axis, (start, size, step) in enumerate(zip(starts, sizes, steps)):
            if self._name in symbols_of(start):
                x = ops.gather(x, self._places(start, size, step), axis=axis)
        rest = [(0, 1) if self._name in symbols_of(start) else (start, step) for start, step in zip(starts, steps)]
        if same(sizes, x.shape) and all(step == 1 for _, step in rest):
            return x
        return ops.slice(x, starts=[start for start, _ in rest], sizes=sizes, steps=[step for _, step in rest])

    def _update_slice(self, x: Node, update: Node, *, starts: Sequence[Dim], steps: Sequence[int]) -> Node:
        spans = list(zip(starts, update.shape, steps))
        cut = [axis for axis, span in enumerate(spans) if not same(span, (0, x.shape[axis], 1))]
        spans = spans[cut[0] : cut[-1] + 1]
        places = (ops.along_axis(self._places(*span), axis, len(spans)) for axis, span in enumerate(spans))
        return ops.scatter(x, update, *places, axis=cut[0])

    def _places(self, start: Dim, size: Dim, step: int) -> Node:
        first = ops.reshape_to(size_as_value(start, self._name, self._position), (1,))
        return first if same(size, 1) else first + ops.iota(size=size) * step
