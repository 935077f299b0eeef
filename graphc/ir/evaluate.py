"""Computes nodes with their ops' NumPy definitions: for the interpreter, the folder and eager Tensors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphc.errors import GraphcError

from .graph import Graph, ancestors
from .node import Node
from .signature import binding_axes
from .specialize import for_shapes
from .types import TensorType


def evaluate_node(node: Node, operands: Sequence[Any]) -> Any:
    """An array, or a tuple of them. It may be a view of an operand."""
    try:
        with np.errstate(all="ignore"):
            result = node.op.evaluate(*operands, **vars(node.attrs))
    except GraphcError as error:
        error.origin = error.origin or node.origin
        raise
    return np.asarray(result) if isinstance(node.type, TensorType) else tuple(map(np.asarray, result))


def evaluate(roots: Sequence[Node], known: Mapping[Node, Any] | None = None) -> list[Any]:
    """The values of `roots`, given those of the nodes in `known`."""
    known = known or {}
    return _run(ancestors(roots, stop=known), roots, known)


def evaluate_graph(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    if graph.symbols and binding_axes(graph):
        graph = for_shapes(graph, map(np.shape, arguments))
    return _run(graph.nodes, graph.outputs, dict(zip(graph.inputs, arguments, strict=True)))


def _run(nodes: Sequence[Node], roots: Sequence[Node], known: Mapping[Node, Any]) -> list[Any]:
    uses_left = Counter([*roots, *(operand for node in nodes for operand in node.operands)])
    values: dict[Node, Any] = {}

    def take(node: Node) -> Any:
        if node in known:
            return known[node]
        uses_left[node] -= 1
        return values[node] if uses_left[node] else values.pop(node)

    for node in nodes:
        values[node] = evaluate_node(node, [take(operand) for operand in node.operands])
    return [take(root) for root in roots]
