"""ONNX's subgraphs read the values around them. graphc's take everything as an operand."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Self

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import Graph, Node, Shape, TensorType, ancestors
from graphc.ir.sizes import Assumptions, Condition, Symbol, assuming, current_assumptions, symbols_of
from graphc.ir.sizes.assumptions import DEFAULT_HINT
from graphc.ops.open_sizes import with_bound_sizes

from .values import loop_variables_stay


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


class SizeScope:
    """What a subgraph assumes of sizes, and those that it binds. Nothing is kept of one that is never closed."""

    def __init__(self) -> None:
        self._outer = outer = current_assumptions()
        self.assumptions = inner = Assumptions(outer.conditions, outer.hints, examples=outer.examples, guards=True)
        inner.bindings, inner.sizes_from = dict(outer.bindings), dict(outer.sizes_from)
        self._inherited, self._since, self._entered = len(inner.conditions), len(inner.bindings), ExitStack()

    def __enter__(self) -> Self:
        self._entered.enter_context(assuming(self.assumptions))
        return self

    def __exit__(self, *error: object) -> None:
        self._entered.close()
        # A name that has a hint is taken, so no other size gets one of these.
        hints = dict.fromkeys(self.bound, DEFAULT_HINT) | self.assumptions.hints
        self._outer.hints = hints | self._outer.hints

    @property
    def bound(self) -> list[Symbol]:
        return list(self.assumptions.bindings)[self._since :]

    def binds_any(self, sizes: Shape) -> bool:
        return not symbols_of(*sizes).isdisjoint(self.bound)

    @property
    def conditions(self) -> list[Condition]:
        """What it has come to need of the sizes around it."""
        return [c for c in self.assumptions.conditions[self._inherited :] if not self.binds_any((c.left, c.right))]

    def close(self, outputs: Sequence[Node]) -> list[Node]:
        for condition in self.conditions:
            self._outer.add(condition)
        with self:
            return with_bound_sizes(outputs, self._since)


def scan_leading_axis(
    body: Callable[..., list[Node]], carried: Sequence[Node], sequences: Sequence[Node], reverse: bool = False
) -> list[Node]:
    """`body(*carried, *rows)` gives the next carried values, and then what is stacked. It may read outer nodes."""
    boundary = Boundary()
    rows = [TensorType(x.dtype, x.shape[1:]) for x in sequences]
    parameters = parameters_like([*(x.tensor_type for x in carried), *rows])
    with SizeScope() as scope, loop_variables_stay(True):
        results = body(*parameters)
    if any(scope.binds_any(result.shape) for result in results):
        raise UnsupportedError("the shape of a Scan's result cannot depend on the values of one step")
    captured, graphs = boundary.close(parameters, body=scope.close(results))
    counts = {"length": sequences[0].shape[0], "carries": len(carried), "sequences": len(sequences)}
    return ops.unpack(ops.scan(*carried, *sequences, *captured, reverse=reverse, **counts, **graphs))
