"""How large a graph may be. Each limit lies far above real use, and turns a crash or a long wait into a refusal."""

import math

from graphc.errors import GraphcError

from .graph import Graph, nested_graphs
from .sizes import is_open
from .types import TupleType, Type

MAX_NODES = 200_000
MAX_NESTING = 48
MAX_RANK = 64
MAX_BYTES = 2**40


class LimitError(GraphcError):
    """A graph that is larger than graphc takes."""


def check_type(type: Type) -> None:
    for tensor in type.items if isinstance(type, TupleType) else [type]:
        if tensor.ndim > MAX_RANK:
            raise LimitError(f"a tensor has {MAX_RANK} axes at most, not {tensor.ndim}")
        # An empty tensor has strides too.
        if math.prod(max(size, 1) for size in tensor.shape if not is_open(size)) * tensor.dtype.itemsize > MAX_BYTES:
            raise LimitError(f"{tensor} is too large: the limit is {MAX_BYTES:,} bytes")


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise LimitError(f"a graph has {MAX_NODES:,} ops at most; graphc.scan keeps a long loop from being unrolled")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise LimitError(f"branches, loops and subgraphs nest {MAX_NESTING} deep at most")


def check_limits(graph: Graph) -> None:
    """A nested graph counts each time it is used, as it does once it is compiled."""
    pending, count = [(graph, 0)], 0
    while pending:
        current, depth = pending.pop()
        check_nesting(depth)
        check_node_count(count := count + len(current.nodes))
        for node in (*current.inputs, *current.nodes):
            try:
                check_type(node.type)
            except LimitError as error:
                error.origin = node.origin
                raise
            pending += [(body, depth + 1) for body in nested_graphs(node).values()]
