"""Records the body of a loop or a branch as a graph of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import ops
from graphc.errors import TraceError
from graphc.ir import DType, Graph, Kind, Node, Shape, TensorType, ancestors, nested_graphs
from graphc.ir.graph import symbols_in
from graphc.ir.signature import bound_by
from graphc.ir.sizes import Size, require_same, symbols_of
from graphc.ops.callbacks import pure_callback
from graphc.ops.open_sizes import with_bound_sizes

from ..arrays.array import Form, is_traced, new_array, untraced
from ..capture.changes import first_change
from ..capture.places import literal
from ..capture.pruning import used_places
from ..capture.walk import Captures
from ..numpy.nodes import as_node
from ..recorder import is_tensor
from ..tensor import wrap
from ..trees import children_of, leaves, map_leaves, with_leaves

if TYPE_CHECKING:
    from ..trace import Trace

_MAX_COPIED_CONSTANT = 64


@dataclass(frozen=True)
class Leaf:
    """A number, an array or a Tensor in a tree that goes into a body or comes out of one."""

    node: Node
    form: Form | None
    """None for a Tensor."""

    def row(self) -> Leaf:
        node = ops.input(type=TensorType(self.node.dtype, self.node.shape[1:]))
        return Leaf(node, Form.NUMPY_SCALAR if self.form and not node.shape else self.form)

    def stacked(self) -> Leaf:
        return Leaf(self.node, self.form and Form.ARRAY)

    def joined(self, other: Leaf) -> Leaf:
        """This value in the type that it shares with `other`. Only a Python scalar adapts."""
        if self.form is not Form.PYTHON_SCALAR:
            return self
        weak = other.form is Form.PYTHON_SCALAR
        node, _ = ops.promote(ops.Weak(self.node), ops.Weak(other.node) if weak else other.node)
        return Leaf(node, other.form)


def as_leaf(trace: Trace, value: object) -> object:
    """A `Leaf` for a number, an array or a Tensor. Anything else passes through."""
    kind = type(value := untraced(value))
    if is_traced(value) or is_tensor(value):
        return Leaf(as_node(trace.operand(value)), value._form if is_traced(value) else None)
    if ops.is_weak(value):
        return Leaf(ops.const(value), Form.PYTHON_SCALAR)
    if issubclass(kind, np.ndarray | np.generic):
        return Leaf(as_node(trace.operand(value)), Form.ARRAY if kind is np.ndarray else Form.NUMPY_SCALAR)
    return value


def map_traced(function: Callable[[Leaf], object], tree: object) -> Any:
    return map_leaves(lambda leaf: function(leaf) if type(leaf) is Leaf else leaf, tree)


def nodes_of(tree: object) -> list[Node]:
    return [leaf.node for leaf in leaves(tree) if type(leaf) is Leaf]


def wrapped(trace: Trace, tree: object, nodes: Iterable[Node]) -> Any:
    """The tree as user code sees it, with `nodes` in the places of its values."""
    remaining = iter(nodes)

    def wrap_next(leaf: Leaf) -> object:
        return wrap(trace, next(remaining)) if leaf.form is None else new_array(trace, next(remaining), leaf.form)

    return map_traced(wrap_next, tree)


@dataclass
class OpenGraph:
    """A recorded body, whose nodes still read those of the trace around it."""

    name: str
    inputs: list[Node]
    result: Any
    """A tree of leaves."""
    outputs: list[Node]
    first_serial: int
    """Nodes from this number on were made by the body."""
    first_binding: int | None = None
    """Likewise the sizes that depend on values, if all that it made are to be bound inside it."""
    counter: Size | None = None

    def set_result(self, result: object) -> None:
        self.result, self.outputs = result, nodes_of(result)

    def unify(self, other: OpenGraph, what: str) -> object:
        """Gives both bodies the same type of result, and returns it."""
        ours = _joined(self.result, other.result, what)
        theirs = _joined(self.result, other.result, what, lambda first, second: second.joined(first))
        _check_types(ours, theirs, what)
        self.set_result(ours)
        other.set_result(theirs)
        return ours


def record(trace: Trace, name: str, function: Callable[..., object], *arguments: object) -> OpenGraph:
    """Calls `function` on stand-ins for the values among `arguments`."""
    first_serial = ops.const(0).order[1]
    inputs = [ops.input(type=node.type) for node in nodes_of(arguments)]
    state = Captures(None)
    state.capture(function, [literal(leaf, "an operand") for leaf in leaves(arguments) if type(leaf) is not Leaf])
    with trace.inside(name), trace.monitor.telling(state.follow), trace.flow.own_checks() as checked:
        result = function(*wrapped(trace, arguments, inputs))
    used = used_places(state.places, trace.monitor) if state.iterators else []
    if changed := first_change(state, trace.captures) or next((p.name for p in used if p in state.iterators), None):
        raise TraceError(
            f"the body of a {name} changes {changed}, but is traced only once; return the new value instead"
        )
    body = OpenGraph(name, inputs, None, [], first_serial)
    result = map_leaves(functools.partial(as_leaf, trace), result)
    body.set_result(map_traced(lambda leaf: Leaf(checked(leaf.node), leaf.form), result))
    return body


def record_to_fixed_point(
    trace: Trace,
    name: str,
    function: Callable[..., object],
    init: object,
    carry_of: Callable[[object], object],
    *more: object,
) -> tuple[object, OpenGraph]:
    """The first carry and the body of a loop, which is recorded again for as long as a Python scalar changes type."""
    what = f"the body of a {name} must take and return a carry"
    carry = map_leaves(functools.partial(as_leaf, trace), init)
    while True:
        body = record(trace, name, function, carry, *more)
        widened = _joined(carry, carry_of(body.result), what)
        if _types(widened) == _types(carry):
            break
        carry = widened
    returned = _joined(carry, carry_of(body.result), what, lambda first, last: last.joined(first))
    _check_types(carry, returned, what)
    body.set_result((returned, body.result[1]) if more else returned)
    return carry, body


def _joined(a: object, b: object, what: str, join: Callable[[Leaf, Leaf], Leaf] = Leaf.joined) -> object:
    """The tree `a`, with `join` applied to each of its values and the one in that place of `b`."""
    if type(a) is Leaf and type(b) is Leaf:
        return join(a, b)
    ours, theirs = children_of(a) or {}, children_of(b) or {}
    if type(a) is not type(b) or set(ours) != set(theirs) or (not ours and a != b):
        raise TraceError(f"{what} of one structure, not {_described(a)} and {_described(b)}")
    parts = [leaf for key in ours for leaf in leaves(_joined(ours[key], theirs[key], what, join))]
    return with_leaves(a, parts) if ours else a


def _types(tree: object) -> list[tuple[DType, Shape, Form | None]]:
    return [(leaf.node.dtype, leaf.node.shape, leaf.form) for leaf in leaves(tree) if type(leaf) is Leaf]


def _check_types(a: object, b: object, what: str) -> None:
    def compare(ours: Leaf, theirs: Leaf) -> Leaf:
        is_alike = (ours.node.dtype, not ours.form) == (theirs.node.dtype, not theirs.form)
        if not (is_alike and require_same(ours.node.shape, theirs.node.shape)):
            raise TraceError(f"{what} of one type, not {_described(ours)} and {_described(theirs)}")
        return ours

    _joined(a, b, what, compare)


def _described(tree: object) -> str:
    return str(map_traced(lambda leaf: f"{'' if leaf.form else 'Tensor '}{leaf.node.type}", tree)).replace("'", "")


def closure_convert(
    bodies: Sequence[OpenGraph], hoist: bool | Callable[[Node], bool]
) -> tuple[list[Graph], list[Node]]:
    """Graphs that each take their own inputs and then all that any of them closes over, and those outer nodes.

    With `hoist`, work that is the same at every step is done once, outside. A function says which may be.
    """
    for body in bodies:
        body.outputs = _with_own_sizes(body)
    for body in bodies if hoist else ():
        body.outputs = _without_repeats(body)
    insides = [_inside(body, hoist) for body in bodies]
    outer: dict[Node, None] = {}
    for body, inside in zip(bodies, insides):
        own = {*body.inputs, *inside}
        read = [*(operand for node in inside for operand in node.operands), *body.outputs]
        outer |= dict.fromkeys(node for node in read if node not in own)
    graphs = []
    for body, inside in zip(bodies, insides):
        built = {node: ops.input(type=node.type) for node in (*body.inputs, *outer)}
        inputs = list(built.values())
        for node in inside:
            built[node] = node.copy_onto([built[operand] for operand in node.operands])
        graphs.append(Graph(inputs, [built[node] for node in body.outputs], name=body.name))
    return graphs, list(outer)


def _with_own_sizes(body: OpenGraph) -> list[Node]:
    varying = set(body.inputs) if body.first_binding is None else None
    outputs = with_bound_sizes(body.outputs, body.first_binding or 0, varying)
    own = {name for node in ancestors(outputs, stop=_Outside(body.first_serial)) for name in bound_by(node)}
    if not own.isdisjoint(symbols_in(tuple(node.type for node in outputs))):
        raise TraceError(f"the body of a {body.name} cannot give an array whose size depends on the values in it")
    return outputs


class _Outside:
    """The nodes at which the walk up from a body's results stops. Those that cost nothing to repeat are not."""

    def __init__(self, serial: int) -> None:
        self._serial = serial

    def __contains__(self, node: Any) -> bool:
        return node.op is ops.input or (node.order[1] < self._serial and not _is_free(node))


def _is_free(node: Node) -> bool:
    return node.op in (ops.broadcast, ops.iota, ops.size) or (
        node.op is ops.constant and node.size <= _MAX_COPIED_CONSTANT
    )


def _without_repeats(body: OpenGraph) -> list[Node]:
    """The outputs with equal nodes merged. Each that is moved out becomes an operand, with a gradient to carry."""
    merged: dict[Node, Node] = {}
    first: dict[object, Node] = {}
    for node in ancestors(body.outputs, stop=_Outside(body.first_serial)):
        new = node.with_operands([merged.get(operand, operand) for operand in node.operands])
        merged[node] = new if node.op.effect else first.setdefault((new.op, new.operands, new.attrs), new)
    return [merged.get(node, node) for node in body.outputs]


def _inside(body: OpenGraph, hoist: bool | Callable[[Node], bool]) -> list[Node]:
    nodes = ancestors(body.outputs, stop=_Outside(body.first_serial))
    if not hoist:
        return nodes
    varying, counted = set(body.inputs), symbols_of(0 if body.counter is None else body.counter)
    for node in nodes:
        stays = node.op.effect or not (hoist is True or hoist(node)) or (counted and counted & symbols_in(node.attrs))
        if stays or not varying.isdisjoint(node.operands) or any(map(_has_effect, nested_graphs(node).values())):
            varying.add(node)
    needed = set(body.outputs)
    inside = []
    for node in reversed(nodes):
        if node in needed and (node in varying or _is_free(node)):
            inside.append(node)
            needed.update(node.operands)
    return inside[::-1]


def _has_effect(graph: Graph) -> bool:
    return any(node.op.effect for node in graph.walk())


def is_unrepeatable(node: Node) -> bool:
    """Such as a collective, which every rank must reach exactly once."""
    return node.op.effect and node.op is not pure_callback


def can_fail(node: Node) -> bool:
    return node.op.index_operands is not None or (node.op.kind is Kind.OPAQUE and node.op is not ops.item)


def is_constant(nodes: Sequence[Node]) -> bool:
    """It stops at the first input, which is seldom far."""
    pending, seen = list(nodes), set(nodes)
    while pending:
        if (node := pending.pop()).op is ops.input or node.op.effect or symbols_in(node.attrs):
            return False
        pending += (new := [operand for operand in node.operands if operand not in seen])
        seen.update(new)
    return True
