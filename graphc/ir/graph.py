"""Graphs: named inputs, outputs, and the nodes that lie between them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any, ClassVar, NoReturn

from graphc.errors import VerifyError
from graphc.locks import cached_property

from .attrs import Attrs
from .node import Kind, Node, Op
from .origins import building_at
from .sizes import Condition, Size, Symbol, symbols_of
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
        conditions: Iterable[Condition] = (),
        hints: Mapping[Symbol, int] | None = None,
    ) -> None:
        self.name = name
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.output_names = tuple(output_names or (f"output{i}" for i in range(len(self.outputs))))
        self.conditions = tuple(conditions)
        """What must hold of its open sizes, beyond what its ops require."""
        self.hints = dict(hints or {})
        """Typical values of its open sizes, for cost models."""
        self._requirements: tuple[Condition, ...] | None = None
        """Kept by `signature.requirements`."""

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every node but the inputs, operands first."""
        return tuple(ancestors(self.outputs, stop=set(self.inputs)))

    @cached_property
    def uses(self) -> Counter[Node]:
        """How many times each node is an operand or an output."""
        return Counter([*self.outputs, *(operand for node in self.nodes for operand in node.operands)])

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The open sizes that it mentions, nested graphs included. A static graph has none."""
        return frozenset[Symbol]().union(*(symbols_in(node.attrs) for node in (*self.inputs, *self.nodes)))

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(node.attrs.name or f"input{i}" for i, node in enumerate(self.inputs))

    def with_outputs(self, outputs: Iterable[Node], inputs: Iterable[Node] | None = None) -> Graph:
        """A graph with the same names and conditions."""
        return Graph(self.inputs if inputs is None else inputs, outputs, **self._labels)

    def with_conditions(self, conditions: Iterable[Condition], hints: Mapping[Symbol, int] | None = None) -> Graph:
        changes: dict[str, Any] = {"conditions": conditions, "hints": self.hints if hints is None else hints}
        graph = Graph(self.inputs, self.outputs, **self._labels | changes)
        vars(graph).update({name: vars(self)[name] for name in ("nodes", "uses", "symbols") if name in vars(self)})
        if graph.conditions in (self.conditions, self._requirements):
            graph._requirements = self._requirements
        return graph

    @property
    def _labels(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("name", "output_names", "conditions", "hints")}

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
        tied = {later for earlier, later in pairwise(self.nodes) if earlier.order[0] == later.order[0]}
        rows = [(n.op, [numbers[x] for x in n.operands], dict(n.attrs), n.origin, n in tied) for n in numbers]
        return _unpickled, (rows, len(self.inputs), [numbers[n] for n in self.outputs], self.name, self._labels)

    def __str__(self) -> str:
        return Graph.printer(self)

    def __repr__(self) -> str:
        return f"<graph {self.name}: {len(self.inputs)} inputs, {len(self.nodes)} nodes, {len(self.outputs)} outputs>"


def _unpickled(rows: list[Any], inputs: int, outputs: list[int], name: str, labels: Any) -> Graph:
    """In a pickle from an earlier release, `labels` is only the outputs' names, and no row is `tied`."""
    nodes: list[Node] = []
    for op, operands, attrs, origin, *tied in rows:
        with building_at(origin, nodes[-1].order[0] if any(tied) else None):
            nodes.append(Node(op, tuple(nodes[number] for number in operands), Attrs(attrs)))
    labels = labels if isinstance(labels, dict) else {"name": name, "output_names": labels}
    return Graph(nodes[:inputs], [nodes[number] for number in outputs], **labels)


def nested_graphs(node: Node) -> dict[str, Graph]:
    """The node's attributes that are graphs."""
    return node.attrs._derived(_graphs_among).copy()


def _graphs_among(attrs: Attrs) -> dict[str, Graph]:
    return {name: value for name, value in vars(attrs).items() if isinstance(value, Graph)}


def symbols_in(value: object) -> frozenset[Symbol]:
    """The open sizes in a node's attributes, or in one. Those of its type come from there or from an operand.

    A loop's `counter` is open only inside its body.
    """
    if type(value) is Attrs:
        return value._derived(_symbols_among)
    match value:
        case Size():
            return symbols_of(value)
        case TensorType():
            return symbols_of(*value.shape)
        case Graph():
            return value.symbols
        case tuple():
            return _NO_SYMBOLS.union(*[symbols_in(item) for item in value if type(item) is not int])
    return _NO_SYMBOLS


def _symbols_among(attrs: Attrs) -> frozenset[Symbol]:
    found = symbols_in(tuple(vars(attrs).values()))
    return found and found - symbols_of(attrs.get("counter"))


_NO_SYMBOLS = frozenset[Symbol]()
