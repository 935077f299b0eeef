"""Gives a graph's open sizes values, or other expressions."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from graphc.errors import ShapeError

from .graph import Graph, symbols_in
from .node import Node
from .signature import binding_axes, bound_by, bound_within, check_conditions, requirements, sizes_of_call
from .sizes import Assumptions, Condition, Dim, Size, Symbol, assuming, substitute, symbol, symbols_of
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
        hidden = symbols_of(node.attrs.get("counter"))
        inner = {name: value for name, value in values.items() if name not in hidden} if hidden else values
        attrs = {
            name: _replaced(value, values if name == "length" else inner, _substituted)
            for name, value in node.attrs.items()
            if symbols_in(value)
        }
        built[node] = node.with_operands([built[operand] for operand in node.operands], attrs)
    left = [condition.substituted(values) for condition in graph.conditions]
    for before, after in zip(graph.conditions, left):
        if after is False:
            given = " and ".join(f"{name} is {values[name]}" for name in sorted(before.symbols))
            raise ShapeError(f"{graph.name} needs {before}, but {given}")
    result = graph.with_outputs([built[node] for node in graph.outputs], [built[node] for node in graph.inputs])
    hints = {name: value for name, value in graph.hints.items() if name not in values}
    return result.with_conditions([condition for condition in left if condition is not True], hints)


def with_distinct_bindings(graph: Graph) -> Graph:
    """Gives each node that binds a size a name of its own, as it may not have where one graph is inlined twice."""
    if len(bound := bound_within(graph)) == len(set(bound)):
        return graph
    taken, seen = set(graph.symbols), set[Symbol]()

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
