"""An ONNX op that takes several nodes stays one `call`, whose body remembers the op that it defines."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphc import ops
from graphc.ir import Graph, Node, ancestors

from .closures import enclose
from .values import Value


class Original(NamedTuple):
    """An ONNX node as it was read."""

    op_type: str
    opset: int
    attrs: Mapping[str, Any]
    inputs: tuple[int | Node | None, ...]
    """For each input: its position among the call's operands, a constant, or None if it was left out."""
    outputs: tuple[bool, ...]
    """Whether each output was asked for. Those that were are the call's results."""


class Definition(Graph):
    """A pass that changes a graph makes a plain `Graph`, so a `Definition` always computes its `original`."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], original: Original) -> None:
        super().__init__(inputs, outputs, name=original.op_type)
        self.original = original


def _operands(inputs: Sequence[Value]) -> list[Node]:
    return list(dict.fromkeys(node for node in inputs if isinstance(node, Node) and node.op is not ops.constant))


def takes_several_nodes(inputs: Sequence[Value], results: Sequence[Node | None]) -> bool:
    """Nodes that only prepare a constant operand do not count, since they will be folded."""
    operands, outputs = _operands(inputs), [node for node in results if node is not None]
    if not operands:
        return any(node.op is not ops.constant for node in outputs)
    varying = set(operands)
    for node in ancestors(outputs, stop=set(operands)):
        if not varying.isdisjoint(node.operands):
            varying.add(node)
    return len(varying) > len(operands) + 1


def as_one_call(
    op_type: str, opset: int, attrs: Mapping[str, object], inputs: Sequence[Any], results: Sequence[Node | None]
) -> list[Node | None]:
    operands, outputs = _operands(inputs), [node for node in results if node is not None]
    places = tuple(operands.index(node) if node in operands else node for node in inputs)
    original = Original(op_type, opset, attrs, places, tuple(node is not None for node in results))
    items = iter(ops.unpack(ops.call(*operands, body=Definition(*enclose(operands, outputs), original))))
    return [None if node is None else next(items) for node in results]
