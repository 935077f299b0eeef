"""Composites: ops defined by other ops. One stays a single node until the `decompose` pass splits it."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from graphc.ir import Array, Attrs, Graph, Node, Op, TensorType, TupleType, Type, building_at, evaluate_graph
from graphc.ir.signature import require_again
from graphc.ir.sizes import assuming, current_assumptions

from .sources import input


def composite(**properties: Any) -> Callable[[Callable[..., Node | Sequence[Node]]], Op]:
    """Makes an op of a function from nodes to a node or a tuple of them; keyword-only parameters are attributes.

    Its type, its value and, unless a `vjp` is given, its gradient all follow from that function.
    """

    def define(expand: Callable[..., Node | Sequence[Node]]) -> Op:
        @lru_cache(maxsize=256)
        def definition(types: tuple[TensorType, ...], attrs: Attrs) -> tuple[Graph, Type]:
            with building_at(None), assuming(None):
                operands = [input(type=type) for type in types]
                results = expand(*operands, **attrs)
            if isinstance(results, Node):
                return Graph(operands, [results]), results.type
            return Graph(operands, results), TupleType(tuple(node.tensor_type for node in results))

        def infer(*types: TensorType, **attrs: object) -> Type:
            graph, type = definition(types, Attrs(attrs))
            if (assumptions := current_assumptions()).records:
                require_again(graph, assumptions)
            return type

        def evaluate(*arrays: Array, **attrs: object) -> Array | list[Array]:
            graph, type = definition(tuple(map(TensorType.of, arrays)), Attrs(attrs))
            values = evaluate_graph(graph, arrays)
            return values if isinstance(type, TupleType) else values[0]

        infer.__signature__ = inspect.signature(expand)  # type: ignore[attr-defined]
        return Op(expand.__name__, infer, evaluate, expand=expand, **properties)

    return define
