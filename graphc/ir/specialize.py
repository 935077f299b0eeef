"""Gives a graph's open sizes values, or other expressions."""

from collections.abc import Callable, Iterable, Mapping, Set
from functools import partial
from typing import Any

import numpy as np

from graphc.errors import ShapeError

from .graph import Graph, nested_graphs, symbols_in
from .node import OPS, Node
from .signature import (
    binding_axes,
    bound_by,
    bound_within,
    check_conditions,
    counter_of,
    has_counters,
    requirements,
    sizes_of_call,
)
from .sizes import Assumptions, Condition, Dim, Size, Symbol, assuming, same, substitute, symbol, symbols_of
from .sizes.polynomial import of_atom, terms_of
from .types import Shape, TensorType


def specialize(graph: Graph, values: Mapping[Any, Dim]) -> Graph:
    """The graph with symbols, which may be given by name, replaced. With ints for all of them it is static."""
    named = {name: values[key] for name in graph.symbols for key in (name, name.name) if key in values}
    with assuming(None):
        return _substituted(graph, named)


def for_shapes(graph: Graph, shapes: Iterable[Shape]) -> Graph:
    """The graph for inputs of just these shapes."""
    values = sizes_of_call(graph, list(shapes))
    check_conditions(graph, graph.conditions, values)
    try:
        return specialize(graph, values)
    except ShapeError:
        check_conditions(graph, requirements(graph), values)  # it can name the input
        raise


def _replaced(value: object, values: Mapping[Symbol, Dim], in_graph: Callable[..., Graph]) -> object:
    match value:
        case Size():
            return substitute(value, values)
        case tuple():
            return tuple(_replaced(item, values, in_graph) for item in value)
        case TensorType():
            return value.with_shape([substitute(size, values) for size in value.shape])
    return in_graph(value, values) if isinstance(value, Graph) else value


def _substituted(graph: Graph, values: Mapping[Symbol, Dim]) -> Graph:
    if graph.symbols.isdisjoint(values):
        return graph
    built: dict[Node, Node] = {}
    for node in (*graph.inputs, *graph.nodes):
        inner = dict(values)
        if (counter := counter_of(node)) is not None:
            inner = {name: values[name] for name in symbols_in(node.attrs) if name in values}
            if not same(renamed := _counter_apart(node, symbols_of(*inner.values())), counter):
                inner |= dict.fromkeys(symbols_of(counter), renamed)
        never_runs = counter is not None and same(substitute(node.attrs.length, values), 0)
        in_graph = partial(_idle_body, carries=node.attrs.carries) if never_runs else _substituted
        attrs = {name: _replaced(value, inner, in_graph) for name, value in node.attrs.items() if symbols_in(value)}
        built[node] = node.with_operands([built[operand] for operand in node.operands], attrs)
    left = [condition.substituted(values) for condition in graph.conditions]
    for before, after in zip(graph.conditions, left):
        if after is False:
            given = " and ".join(f"{name} is {values[name]}" for name in sorted(before.symbols))
            raise ShapeError(f"{graph.name} needs {before}, but {given}")
    result = graph.with_outputs([built[node] for node in graph.outputs], [built[node] for node in graph.inputs])
    hints = {name: value for name, value in graph.hints.items() if name not in values}
    return result.with_conditions([condition for condition in left if condition is not True], hints)


def _idle_body(body: Graph, values: Mapping[Symbol, Dim], carries: int) -> Graph:
    """For a loop of no steps, whose own body may index an axis that is now empty."""
    inputs = [x.with_operands([], {"type": _replaced(x.type, values, _substituted)}) for x in body.inputs]
    rows = (
        OPS["broadcast"](OPS["constant"](value=np.zeros((), y.dtype)), shape=_replaced(y.shape, values, _substituted))
        for y in body.outputs[carries:]
    )
    return Graph(inputs, [*inputs[:carries], *rows], name=body.name)


def _counter_apart(loop: Node, taken: Set[Symbol]) -> Size:
    """Its own counter, unless that name is taken."""
    (name,) = symbols_of(loop.attrs.counter)
    if name in taken:
        taken = taken | symbols_in((*loop.attrs.values(), *(operand.type for operand in loop.operands)))
        while name in taken:
            (name,) = symbols_of(symbol(f"{name.name}_"))
    return of_atom(name)


def with_counter_apart(node: Node, taken: Set[Symbol]) -> Node:
    """The node, with another name for its counter if that would hide one of the `taken` symbols."""
    if (counter := counter_of(node)) is None or taken.isdisjoint(symbols_of(counter)):
        return node
    renamed = _counter_apart(node, taken)
    body = specialize(node.attrs.body, dict.fromkeys(symbols_of(counter), renamed))
    with assuming(None):
        return node.with_operands(node.operands, {"body": body, "counter": renamed})


def _with_distinct_counters(graph: Graph, outer: Set[Symbol]) -> Graph:
    built = {node: node for node in graph.inputs}
    for original in graph.nodes:
        node = with_counter_apart(original, outer)
        inner = {*outer, *symbols_of(counter_of(node))}
        bodies = {key: _with_distinct_counters(body, inner) for key, body in nested_graphs(node).items()}
        changes = {} if bodies == nested_graphs(node) else bodies
        built[original] = node.with_operands([built[operand] for operand in node.operands], changes)
    outputs = tuple(built[node] for node in graph.outputs)
    return graph if outputs == graph.outputs else graph.with_outputs(outputs)


def with_distinct_bindings(graph: Graph) -> Graph:
    """Gives each node that binds a size a name of its own, as it may not have where one graph is inlined twice.

    Loops that follow one another may share a counter's name, but none hides a name from around it.
    """
    if has_counters(graph):
        with assuming(None):
            graph = _with_distinct_counters(graph, graph.symbols)
    if len(bound := bound_within(graph)) == len(set(bound)):
        return graph
    counters = symbols_of(*(node.attrs.get("counter") for node in graph.walk()))
    taken, seen = {*graph.symbols, *counters}, set[Symbol]()

    def distinct(name: Symbol) -> Dim:
        own = name
        while own in (seen if own is name else taken):
            (own,) = symbols_of(symbol(f"{own.name}_"))
        seen.add(own)
        taken.add(own)
        return of_atom(own)

    def renamed(graph: Graph, outer: Mapping[Symbol, Dim]) -> Graph:
        built, names = dict[Node, Node](), dict(outer)
        for node in (*graph.inputs, *graph.nodes):
            before = dict(names)
            names |= {name: distinct(name) for name in bound_by(node)}
            attrs = {
                key: _replaced(value, before if key == "bounds" else names, renamed)
                for key, value in node.attrs.items()
                if symbols_in(value)
            }
            built[node] = node.with_operands([built[operand] for operand in node.operands], attrs)
        return graph.with_outputs([built[node] for node in graph.outputs], [built[node] for node in graph.inputs])

    with assuming(None):
        return renamed(graph, {})


def under_assumptions(graph: Graph, assumptions: Assumptions) -> Graph:
    """A graph that was built under these assumptions, with them as its conditions.

    A symbol that they equate to another size gives way to it. Conditions that the ops imply are not listed again.
    """
    if not graph.symbols:
        return graph
    outer = [condition for condition in assumptions.conditions if condition.symbols <= binding_axes(graph).keys()]
    graph = graph.with_conditions(outer, assumptions.hints)
    while solution := _solution(graph):
        graph = specialize(graph, solution)
    implied = Assumptions(requirements(graph.with_conditions([])))
    count = len(implied.conditions)
    for condition in graph.conditions:
        implied.add(condition)
    return graph.with_conditions(
        implied.conditions[count:], {s: n for s, n in graph.hints.items() if s in graph.symbols}
    )


def _solution(graph: Graph) -> dict[Symbol, Dim]:
    """A symbol, the later the better, that the conditions give in terms of the others."""
    names, facts = list(binding_axes(graph))[::-1], Assumptions(graph.conditions).facts
    for name in names:
        low, high = facts.range_of(of_atom(name))
        if low == high:
            return {name: int(low)}
    for condition in graph.conditions:
        for name in names if condition.relation == "==" else ():
            if (value := _solved(condition, name)) is not None:
                return {name: value}
    return {}


def _solved(equation: Condition, name: Symbol) -> Dim | None:
    factor = terms_of(equation.slack).get((name,), 0)
    rest = equation.slack - factor * of_atom(name)
    return rest * -factor if abs(factor) == 1 and name not in symbols_of(rest) else None
