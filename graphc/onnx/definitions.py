"""An ONNX op that takes several nodes stays one `call`, whose body remembers the op that it defines."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphc import ops
from graphc.ir import Graph, Node, ancestors

from .closures import enclose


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


def as_one_call(
    op_type: str, opset: int, attrs: Mapping[str, Any], inputs: Sequence[Node | None], results: Sequence[Node | None]
) -> list[Node | None]:
    """`results` as those of a single node, if they take more than one."""
    operands = list(dict.fromkeys(node for node in inputs if node is not None and node.op is not ops.constant))
    outputs = [node for node in results if node is not None]
    varying = set(operands)
    for node in ancestors(outputs, stop=set(operands)):
        if not varying.isdisjoint(node.operands):
            varying.add(node)
    if len(varying) - len(operands) <= 1 and (operands or all(node.op is ops.constant for node in outputs)):
        return list(results)
    places = tuple(operands.index(node) if node in operands else node for node in inputs)
    original = Original(op_type, opset, attrs, places, tuple(node is not None for node in results))
    items = iter(ops.unpack(ops.call(*operands, body=Definition(*enclose(operands, outputs), original))))
    return [None if node is None else next(items) for node in results]
