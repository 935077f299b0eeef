"""Makes a failing graph small."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from graphc import ops
from graphc.ir import Array, Graph, Node, TensorType, ancestors, evaluate, nested_graphs
from graphc.rewrite import rebuild

Case: TypeAlias = tuple[Graph, list[Array]]


def shrink(graph: Graph, inputs: Sequence[Array], fails: Callable[[Graph, list[Array]], object]) -> Case:
    """A smaller graph, and its inputs, for which `fails` still holds. Shapes stay as they are."""
    case = graph, list(inputs)
    while smaller := next((candidate for candidate in _candidates(*case) if fails(*candidate)), None):
        case = smaller
    return case


def _candidates(graph: Graph, inputs: list[Array]) -> Iterator[Case]:
    """Graphs that return less, nested graphs, and graphs that are given a node's value in place of computing it."""
    values = dict(zip(graph.inputs, inputs))
    computed = [node for node in graph.nodes if node.operands and isinstance(node.type, TensorType)]
    for node in computed:
        if graph.outputs != (node,):
            yield _returning([node], values)
    for node in graph.nodes:
        for body in nested_graphs(node).values():
            yield body, _first_arguments(body, evaluate(node.operands, values))
    for position in range(len(graph.outputs) if len(graph.outputs) > 1 else 0):
        yield _returning(graph.outputs[:position] + graph.outputs[position + 1 :], values)
    for node in reversed(computed):
        yield _fed(graph, node, values)


def _first_arguments(body: Graph, operands: Sequence[Array]) -> list[Array]:
    """A branch takes all but the predicate, and a scan's step takes one row of each sequence."""
    passed = operands[len(operands) - len(body.inputs) :]
    return [np.resize(array, parameter.shape) for array, parameter in zip(passed, body.inputs)]


def _fed(graph: Graph, cut: Node, values: dict[Node, Array]) -> Case:
    name = next(name for n in range(len(values) + 1) if (name := f"cut{n}") not in graph.input_names)
    stand_in = ops.input(type=cut.type, name=name)
    outputs = rebuild(graph, lambda node, original: stand_in if original is cut else node).outputs
    return _returning(outputs, {**values, stand_in: evaluate([cut], values)[0].copy()})


def _returning(outputs: Sequence[Node], values: dict[Node, Array]) -> Case:
    needed = set(ancestors(outputs))
    inputs = [node for node in values if node in needed]
    return Graph(inputs, outputs), [values[node] for node in inputs]
