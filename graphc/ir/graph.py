"""Graphs: named inputs, outputs, and the nodes that lie between them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from operator import attrgetter
from typing import Any, ClassVar, NoReturn

from graphc.errors import VerifyError
from graphc.locks import cached_property

from .attrs import Attrs
from .node import Kind, Node, Op
from .origins import building_at
from .types import TensorType


def _input_type(*, type: TensorType, name: str = "", stable: bool = False) -> TensorType:
    return type


def _unfed(*, name: str, **attrs: object) -> NoReturn:
    raise VerifyError(f"the input {name!r} has no value here")


INPUT = Op("input", _input_type, _unfed, kind=Kind.SOURCE, cost=0)
"""A graph's parameter. A `stable` one (a weight) changes so rarely that work on it is worth keeping."""


def ancestors(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """The roots and all that they depend on, operands first. Nodes in `stop` are neither listed nor entered."""
    pending = [root for root in dict.fromkeys(roots) if root not in stop]
    seen = set(pending)
    while pending:
        for operand in pending.pop().operands:
            if operand not in seen and operand not in stop:
                seen.add(operand)
                pending.append(operand)
    return sorted(seen, key=attrgetter("order"))


class Graph:
    """An immutable function. It holds only the nodes that its outputs need."""

    printer: ClassVar[Callable[[Graph], str]]
    """Set by the text form, which depends on this module."""

    def __init__(
        self,
        inputs: Iterable[Node],
        outputs: Iterable[Node],
        *,
        name: str = "main",
        output_names: Iterable[str] | None = None,
    ) -> None:
        self.name = name
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.output_names = tuple(output_names or (f"output{i}" for i in range(len(self.outputs))))

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every node but the inputs, operands first."""
        return tuple(ancestors(self.outputs, stop=set(self.inputs)))

    @cached_property
    def uses(self) -> Counter[Node]:
        """How many times each node is an operand or an output."""
        return Counter([*self.outputs, *(operand for node in self.nodes for operand in node.operands)])

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(node.attrs.name or f"input{i}" for i, node in enumerate(self.inputs))

    def with_outputs(self, outputs: Iterable[Node], inputs: Iterable[Node] | None = None) -> Graph:
        """A graph with the same names."""
        inputs = self.inputs if inputs is None else inputs
        return Graph(inputs, outputs, name=self.name, output_names=self.output_names)

    def inline(self, arguments: Sequence[Node]) -> list[Node]:
        """Builds the graph's nodes again on `arguments`, at the present place in the program."""
        built = dict(zip(self.inputs, arguments, strict=True))
        for node in self.nodes:
            built[node] = node.copy_onto([built[operand] for operand in node.operands])
        return [built[output] for output in self.outputs]

    def walk(self) -> Iterable[Node]:
        """Every node, those of nested graphs too."""
        pending = [self]
        while pending:
            for node in pending.pop().nodes:
                yield node
                pending.extend(nested_graphs(node).values())

    def to_networkx(self) -> Any:
        """A `networkx.MultiDiGraph` of the nodes. An edge runs from an operand to its user, keyed by its position."""
        import networkx

        result = networkx.MultiDiGraph(name=self.name, inputs=self.inputs, outputs=self.outputs)
        for node in (*self.inputs, *self.nodes):
            result.add_node(node, op=node.op.name, type=str(node.type), origin=node.origin)
            result.add_edges_from((operand, node, position) for position, operand in enumerate(node.operands))
        return result

    def __reduce__(self) -> tuple[object, ...]:
        """As a flat list, since pickle would recurse along the longest path."""
        numbers = {node: number for number, node in enumerate((*self.inputs, *self.nodes))}
        rows = [(n.op, [numbers[operand] for operand in n.operands], dict(n.attrs), n.origin) for n in numbers]
        return _unpickled, (rows, len(self.inputs), [numbers[n] for n in self.outputs], self.name, self.output_names)

    def __str__(self) -> str:
        return Graph.printer(self)

    def __repr__(self) -> str:
        return f"<graph {self.name}: {len(self.inputs)} inputs, {len(self.nodes)} nodes, {len(self.outputs)} outputs>"


def _unpickled(rows: list[Any], inputs: int, outputs: list[int], name: str, output_names: tuple[str, ...]) -> Graph:
    nodes: list[Node] = []
    for op, operands, attrs, origin in rows:
        with building_at(origin):
            nodes.append(Node(op, tuple(nodes[number] for number in operands), Attrs(attrs)))
    return Graph(nodes[:inputs], [nodes[number] for number in outputs], name=name, output_names=output_names)


def nested_graphs(node: Node) -> dict[str, Graph]:
    """The node's attributes that are graphs."""
    return {name: value for name, value in vars(node.attrs).items() if isinstance(value, Graph)}
