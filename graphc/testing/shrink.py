"""Makes a failing graph small."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from graphc import ops
from graphc.ir import Array, Graph, Node, TensorType, ancestors, evaluate_graph, nested_graphs
from graphc.ir.signature import bound_by, bound_within, counter_of, sizes_of_call
from graphc.ir.sizes import is_open, substitute, symbols_of
from graphc.rewrite import rebuild

from .sizing import Sizes, type_at, with_carriers

Case: TypeAlias = tuple[Graph, list[Array]]


def shrink(graph: Graph, inputs: Sequence[Array], fails: Callable[[Graph, list[Array]], object]) -> Case:
    """A smaller graph, and its inputs, for which `fails` still holds. Shapes stay as they are."""
    case = graph, list(inputs)
    while smaller := next((candidate for candidate in _candidates(*case) if fails(*candidate)), None):
        case = smaller
    return case


def _candidates(graph: Graph, inputs: list[Array]) -> Iterator[Case]:
    """Graphs that return less, nested graphs, and graphs that are given a node's value in place of computing it."""
    values, sizes = dict(zip(graph.inputs, inputs)), sizes_of_call(graph, [np.shape(array) for array in inputs])
    computed = [node for node in graph.nodes if node.operands and isinstance(node.type, TensorType)]

    def values_of(nodes: Sequence[Node]) -> list[Array]:
        return evaluate_graph(Graph(graph.inputs, nodes), inputs)

    def returning(outputs: Sequence[Node], values: dict[Node, Array], sizes: Sizes = sizes) -> Case:
        needed = set(ancestors(outputs))
        kept = {node: array for node, array in values.items() if node in needed}
        return _with_sizes_given(Graph(kept, outputs, hints=graph.hints), list(kept.values()), sizes)

    for node in computed:
        if graph.outputs != (node,):
            yield returning([node], values)
    for node in graph.nodes:
        for body in nested_graphs(node).values():
            operands = values_of(node.operands)
            known = sizes | dict(zip(bound_by(node), map(int, operands)))
            for step in _steps_to_try(node, sizes):
                if body.symbols <= {*known, *step, *bound_within(body)}:
                    yield _with_sizes_given(body, _first_arguments(body, operands, known), known | step)
    for position in range(len(graph.outputs) if len(graph.outputs) > 1 else 0):
        yield returning(graph.outputs[:position] + graph.outputs[position + 1 :], values)
    for cut in (node for node in reversed(computed) if symbols_of(*node.shape) <= sizes.keys()):
        outputs, stand_in = _fed(graph, cut)
        yield returning(outputs, {**values, stand_in: values_of([cut])[0].copy()})


def _steps_to_try(node: Node, sizes: Sizes) -> list[Sizes]:
    """Values for a loop's counter: the middle step first, since slices tend to be empty at the ends."""
    if (counter := counter_of(node)) is None or is_open(length := substitute(node.attrs.length, sizes)):
        return [{}]
    steps = dict.fromkeys([length // 2, length - 1, 0] if length else [])
    return [dict.fromkeys(symbols_of(counter), step) for step in steps]


def _first_arguments(body: Graph, operands: Sequence[Array], sizes: Sizes) -> list[Array]:
    """A branch takes all but the predicate, and a scan's step takes one row of each sequence."""
    passed = operands[len(operands) - len(body.inputs) :]
    return [np.resize(array, type_at(x.tensor_type, sizes).shape) for array, x in zip(passed, body.inputs)]


def _fed(graph: Graph, cut: Node) -> tuple[Sequence[Node], Node]:
    """The outputs with a new input in the place of `cut`, and that input."""
    name = next(name for n in range(len(graph.inputs) + 1) if (name := f"cut{n}") not in graph.input_names)
    stand_in = ops.input(type=cut.type, name=name)
    return rebuild(graph, lambda node, original: stand_in if original is cut else node).outputs, stand_in


def _with_sizes_given(graph: Graph, inputs: list[Array], sizes: Sizes) -> Case:
    graph = with_carriers(graph)
    empty = [np.empty(type_at(node.tensor_type, sizes).shape, node.dtype) for node in graph.inputs[len(inputs) :]]
    return graph, [*inputs, *empty]
