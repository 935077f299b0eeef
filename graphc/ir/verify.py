"""The verifier. Types are right by construction, so it checks what spans a whole graph."""

from collections import Counter
from collections.abc import Iterable

from graphc.errors import VerifyError

from .graph import INPUT, Graph, nested_graphs
from .node import Node
from .types import TensorType


def verify(graph: Graph) -> None:
    """Raises VerifyError unless `graph` and every graph inside it is well formed."""
    pending = [graph]
    while pending:
        current = pending.pop()
        _verify_signature(current)
        for node in current.nodes:
            if node.op is INPUT:
                raise VerifyError(f"graph {current.name} reads {node.attrs.name!r}, which is not one of its inputs")
            pending.extend(nested_graphs(node).values())


def _verify_signature(graph: Graph) -> None:
    for node in graph.inputs:
        if not isinstance(node, Node) or node.op is not INPUT:
            raise VerifyError(f"graph {graph.name} lists {node!r} as an input")
    for node in graph.outputs:
        if not isinstance(node, Node) or not isinstance(node.type, TensorType):
            raise VerifyError(f"graph {graph.name} returns {node!r}, which is not a tensor")
    if len(graph.output_names) != len(graph.outputs):
        raise VerifyError(f"graph {graph.name} has {len(graph.outputs)} outputs but {len(graph.output_names)} names")
    if len(set(graph.inputs)) != len(graph.inputs):
        raise VerifyError(f"graph {graph.name} lists one input twice")
    _verify_unique(graph, "inputs", graph.input_names)
    _verify_unique(graph, "outputs", graph.output_names)


def _verify_unique(graph: Graph, what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise VerifyError(f"graph {graph.name} has {count} {what} named {name!r}")
