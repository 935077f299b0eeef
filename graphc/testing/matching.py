"""Pairs the nodes of two graphs by their structure, whatever their numbers and their order."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from graphc.ir import Graph, Node, TensorType


@dataclass(frozen=True)
class Changes:
    before: Graph
    after: Graph
    pairs: dict[Node, Node]
    """For each node of `after` that `before` has too, that node."""

    @property
    def added(self) -> list[Node]:
        return [node for node in (*self.after.inputs, *self.after.nodes) if node not in self.pairs]

    @property
    def removed(self) -> list[Node]:
        kept = set(self.pairs.values())
        return [node for node in (*self.before.inputs, *self.before.nodes) if node not in kept]

    @property
    def altered(self) -> list[Node]:
        """The nodes of `after` that read other operands than they did, or are stored in another format."""
        return [
            new
            for new, old in self.pairs.items()
            if new.type != old.type or tuple(map(self.pairs.get, new.operands)) != old.operands
        ]

    @property
    def returns_differ(self) -> bool:
        outputs = tuple(map(self.pairs.get, self.after.outputs))
        return (outputs, self.after.output_names) != (self.before.outputs, self.before.output_names)

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.altered or self.returns_differ)


def changes(before: Graph, after: Graph) -> Changes:
    return Changes(before, after, _Matcher(before, after).pairs)


def _canonical_order(graph: Graph) -> list[Node]:
    """Operands first, in an order that follows from the structure alone."""
    ordered = dict.fromkeys(graph.inputs)
    pending = list(reversed(graph.outputs))
    while pending:
        if waiting := [operand for operand in pending[-1].operands if operand not in ordered]:
            pending += reversed(waiting)
        else:
            ordered[pending.pop()] = None
    return list(ordered)


class _Matcher:
    """Pairs equal computations, and then spreads out from each pair, so that one change does not mark all below it."""

    def __init__(self, before: Graph, after: Graph) -> None:
        self.pairs: dict[Node, Node] = {}
        self._taken: set[Node] = set()
        self._numbers: dict[Hashable, int] = {}
        self._old, self._new = _canonical_order(before), _canonical_order(after)
        (old_labels, old_values), (new_labels, new_values) = self._numbered(before), self._numbered(after)
        self._labels = old_labels, new_labels
        self._pair_by(lambda side, node: (old_values, new_values)[side][node], spread=False)
        for old, new in zip(before.outputs, after.outputs):
            self._spread(old, new)
        self._pair_by(lambda side, node: (self._labels[side][node], node.order[0]))  # a pass keeps a node's place
        self._pair_by(lambda side, node: (self._labels[side][node], node.origin))
        self._pair_by(lambda side, node: self._labels[side][node])

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _numbered(self, graph: Graph) -> tuple[dict[Node, int], dict[Node, int]]:
        """A number for each node by itself, and one for the whole computation that ends in it."""
        labels = {node: self._number((i, node.attrs)) for i, node in enumerate(graph.inputs)}
        values = dict(labels)
        for node in graph.nodes:
            attrs = tuple(self._of_graph(v) if isinstance(v, Graph) else None for v in node.attrs.values())
            plain = type(node.attrs)({name: v for name, v in node.attrs.items() if not isinstance(v, Graph)})
            result = (node.dtype, node.shape) if isinstance(node.type, TensorType) else None
            labels[node] = self._number((node.op, plain, attrs, result))
            values[node] = self._number((labels[node], *(values[operand] for operand in node.operands)))
        return labels, values

    def _of_graph(self, graph: Graph) -> Hashable:
        _, values = self._numbered(graph)
        return len(graph.nodes), tuple(values[node] for node in (*graph.inputs, *graph.outputs))

    def _pair_by(self, key: Callable[[int, Node], Hashable], *, spread: bool = True) -> None:
        free: dict[Hashable, deque[Node]] = defaultdict(deque)
        for old in self._old:
            free[key(0, old)].append(old)
        for new in self._new:
            candidates = free[key(1, new)]
            while candidates and new not in self.pairs:
                (self._spread if spread else self._pair)(candidates.popleft(), new)

    def _pair(self, old: Node, new: Node) -> bool:
        if fits := new not in self.pairs and old not in self._taken and self._labels[0][old] == self._labels[1][new]:
            self.pairs[new] = old
            self._taken.add(old)
        return fits

    def _spread(self, old: Node, new: Node) -> None:
        pending = [(old, new)]
        while pending:
            old, new = pending.pop()
            if self._pair(old, new):
                pending += zip(old.operands, new.operands)
