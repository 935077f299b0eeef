"""The verifier. Types are right by construction, so it checks what spans a whole graph."""

import types
import typing
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from graphc.errors import VerifyError

from .attrs import Literal
from .graph import INPUT, Graph, nested_graphs, symbols_in
from .node import Node, Op
from .signature import binding_axes, bound_by
from .sizes import Size, Symbol, symbols_of
from .types import TensorType, TupleType

_CHECKED_CLASSES = str, tuple, types.NoneType, Graph, Literal, TensorType


def verify(graph: Graph) -> None:
    """Raises VerifyError unless `graph` and every graph inside it is well formed."""
    verify_structure(graph)
    _verify_symbols(graph, callers := frozenset(binding_axes(graph)), callers)


def verify_structure(graph: Graph) -> None:
    """For a graph that may be a nested one, whose open sizes get their values outside it."""
    if not isinstance(graph, Graph):
        raise VerifyError(f"expected a Graph, not {type(graph).__name__}; get one from f.graph(...) or graphc.load")
    pending = [graph]
    while pending:
        current = pending.pop()
        _verify_signature(current)
        for node in current.nodes:
            if node.op is INPUT:
                raise VerifyError(f"graph {current.name} reads {node.attrs.name!r}, which is not one of its inputs")
            pending.extend(nested_graphs(node).values())


def _verify_symbols(graph: Graph, known: frozenset[Symbol], callers: frozenset[Symbol]) -> None:
    """Each open size is an axis of an input, or is bound by a node that the mention lies inside or after."""
    if not (graph.symbols or graph.conditions):
        return
    for node in (*graph.inputs, *graph.nodes):
        counter = symbols_of(node.attrs.get("counter"))
        inner = known | set(bound_by(node)) | counter
        for value in node.attrs.values():
            if isinstance(value, Graph):
                _verify_symbols(value, inner, callers | counter)
            else:
                _verify_known(graph, symbols_in(value) - inner)
        if given := callers.intersection(bound_by(node)):
            raise VerifyError(
                f"{node.op.name} binds the size {min(given)}, which an input has already, or a loop counts with"
            )
        escaping = symbols_in(node.type.items if isinstance(node.type, TupleType) else ()) - known
        if escaping and not node.op.binds_sizes and node.op.expand is None:
            raise VerifyError(f"a result of {node.op.name} cannot have the size {min(escaping)}, which its body binds")
        known |= escaping
    for condition in graph.conditions:
        _verify_known(graph, condition.symbols - known)


def _verify_known(graph: Graph, unknown: frozenset[Symbol]) -> None:
    if unknown:
        raise VerifyError(
            f"graph {graph.name} uses the size {min(unknown)}, but no input has an axis of just that size"
        )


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


def verify_attributes(op: Op, attrs: Mapping[str, object]) -> None:
    """Checks attributes against the annotations that declare them, which building a node is too hurried to do."""
    for name, declared in op.attributes.items():
        if name in attrs and not _conforms(attrs[name], declared.annotation):
            raise VerifyError(f"the attribute {name!r} of {op.name} must be {_described(declared.annotation)}")


def _conforms(value: object, annotation: object) -> bool:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return any(_conforms(value, option) for option in arguments)
    if origin is tuple and arguments and isinstance(value, tuple):
        items = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(items) == len(value) and all(map(_conforms, value, items))
    if origin is bool:
        return isinstance(value, int) and value in (0, 1)
    if origin is int:
        return type(value) is int
    if origin is Size:
        return type(value) is Size
    if origin is float:
        return isinstance(value, int | float)
    if origin is np.dtype:
        return isinstance(value, np.dtype | str)
    return origin not in _CHECKED_CLASSES or isinstance(value, origin)


def _described(annotation: object) -> str:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(_described(option) for option in arguments if option is not Size)
    if origin is tuple and arguments:
        return f"[{', '.join('...' if item is ... else _described(item) for item in arguments)}]"
    return getattr(origin, "__name__", str(origin))
