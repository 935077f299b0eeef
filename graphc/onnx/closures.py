"""ONNX's subgraphs read the values around them. graphc's take everything as an operand."""

from collections.abc import Callable, Iterable, Sequence

from graphc import ops
from graphc.ir import Graph, Node, TensorType, ancestors


def parameters_like(types: Iterable[TensorType]) -> list[Node]:
    return [ops.input(type=TensorType(type.dtype, type.shape)) for type in types]


def enclose(inputs: Sequence[Node], outputs: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The inputs and outputs of a copy of what lies between the two."""
    parameters = parameters_like(node.tensor_type for node in inputs)
    return parameters, Graph(inputs, outputs).inline(parameters)


class Boundary:
    """A moment in the building of a graph. The nodes that are built after it make up a subgraph."""

    def __init__(self) -> None:
        self._serial = ops.const(0).order[1]

    def __contains__(self, node: object) -> bool:
        """Whether a subgraph takes the node as an operand. Constants stay inside, where passes can see them."""
        return isinstance(node, Node) and node.order[1] < self._serial and node.op is not ops.constant

    def close(self, parameters: Sequence[Node], **outputs: Sequence[Node]) -> tuple[list[Node], dict[str, Graph]]:
        """The nodes read from outside, and a graph of each list of outputs that takes `parameters` and then those."""
        roots = [node for nodes in outputs.values() for node in nodes]
        read = [*roots, *(operand for node in ancestors(roots, stop=self) for operand in node.operands)]
        captured = [node for node in dict.fromkeys(read) if node in self]
        return captured, {
            name: Graph(*enclose([*parameters, *captured], nodes), name=name) for name, nodes in outputs.items()
        }


def scan_leading_axis(
    body: Callable[..., list[Node]], carried: Sequence[Node], sequences: Sequence[Node], reverse: bool = False
) -> list[Node]:
    """`body(*carried, *rows)` gives the next carried values, and then what is stacked. It may read outer nodes."""
    boundary = Boundary()
    rows = [TensorType(x.dtype, x.shape[1:]) for x in sequences]
    parameters = parameters_like([*(x.tensor_type for x in carried), *rows])
    captured, graphs = boundary.close(parameters, body=body(*parameters))
    counts = {"length": sequences[0].shape[0], "carries": len(carried), "sequences": len(sequences)}
    return ops.unpack(ops.scan(*carried, *sequences, *captured, reverse=reverse, **counts, **graphs))
