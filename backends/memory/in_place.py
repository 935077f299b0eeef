"""Updates in place. The graph stays functional; here a result takes over its operand's memory at that one's last use.

A node can take over an operand that the graph owns, and that is no output, once all its other readers have run. So
those are moved ahead of the node, unless they need its result. A loop or a branch hands the memory on to its body.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from graphc import ops
from graphc.analysis import prologue_nodes
from graphc.analysis.updates import is_large, is_update, small_reads
from graphc.ir import Format, Graph, Kind, Node, TupleType, ancestors, nested_graphs

_MAX_WAITING = 32

Sharing = dict[int, int]
"""From the position of a result to that of the operand, or the input, whose memory it has."""


class InPlacePlanner:
    """Plans a graph and those nested in it, each once."""

    def __init__(self) -> None:
        self._plans: dict[tuple[Graph, frozenset[int]], InPlacePlan] = {}

    def plan(self, graph: Graph, donated: Iterable[int] = ()) -> "InPlacePlan":
        """The inputs at the positions `donated` may be overwritten."""
        key = graph, frozenset(donated)
        if key not in self._plans:
            self._plans[key] = InPlacePlan(self, *key)
        return self._plans[key]

    def wanted(self, node: Node) -> Sharing:
        """The operands that `node` updates. If it cannot have one, it works on a copy."""
        if node.op in (ops.scan, ops.while_loop):
            carries = node.attrs.carries if node.op is ops.scan else len(node.attrs.body.outputs)
            return self._agreed([node.attrs.body], {position: position for position in range(carries)})
        if node.op in (ops.cond, ops.with_sizes):
            branches = list(nested_graphs(node).values())
            first = len(node.operands) - len(branches[0].inputs)
            # The last branch has the last word: without an `else`, it passes everything on as it is.
            found = {
                out: x for graph in branches for out, x in self.plan(graph, range(len(graph.inputs))).outputs.items()
            }
            results = {input: result for result, input in found.items()}
            agreed = self._agreed(branches, {result: input for input, result in results.items()}, may_ignore=True)
            return {result: input + first for result, input in agreed.items()}
        is_long_state = node.op is ops.draw and is_large(node.operands[0].tensor_type)
        return {0: 0} if is_long_state or is_update(node) else {}

    def _agreed(self, graphs: list[Graph], sharing: Sharing, may_ignore: bool = False) -> Sharing:
        """The part of `sharing` that every graph keeps to when it is given just those inputs, or has no use for."""
        while True:
            plans = [self.plan(graph, sharing.values()) for graph in graphs]
            kept = {
                out: input
                for out, input in sharing.items()
                if all(
                    plan.outputs.get(out) == input or (may_ignore and not graph.uses[graph.inputs[input]])
                    for plan, graph in zip(plans, graphs)
                )
            }
            if kept == sharing:
                return kept
            sharing = kept


class InPlacePlan:
    def __init__(self, planner: InPlacePlanner, graph: Graph, donated: frozenset[int]) -> None:
        self.wanted = {node: sharing for node in graph.nodes if (sharing := planner.wanted(node))}
        self.shared: dict[Node, Sharing] = defaultdict(dict)
        """What of `wanted` is granted."""
        reads = small_reads(graph, (n.operands[k] for n, s in self.wanted.items() for k in s.values()))
        self.copied = {read for read in reads if not (is_large(read.tensor_type) and self._is_spent(graph, read))}
        """Small reads of what is overwritten. A slice among them is stored, and so outlives its array."""
        self.order: dict[Node, None] = dict.fromkeys(graph.nodes if not self.wanted else ())
        if self.wanted:
            self._grant(graph, donated)
        inputs = {graph.inputs[position]: position for position in donated}
        sources = {position: self._first_version(node) for position, node in enumerate(graph.outputs)}
        self.outputs: Sharing = {
            out: inputs[x]
            for out, x in sources.items()
            if x in inputs and is_large(x.tensor_type) and x.type == graph.outputs[out].type
        }
        """Those that end up in a donated input, and have its shape."""

    def _is_spent(self, graph: Graph, read: Node) -> bool:
        """Whether the next update of its array waits for all that reads it, so that it needs no copy."""
        array, views = ops.beneath_views(read), {read}
        updates = [x for x, own in self.wanted.items() if any(x.operands[k] is array for k in own.values())]
        if read.op is not ops.slice or len(updates) != 1 or len(self.wanted) > _MAX_WAITING:
            return False
        needed = set(ancestors(updates[0].operands))
        for node in (node for node in graph.nodes if not views.isdisjoint(node.operands)):
            if node.op.kind is Kind.VIEW or node.op is ops.check_index:
                views.add(node)
            elif node not in needed:
                return False
        return views.isdisjoint(graph.outputs)

    def predecessor(self, node: Node) -> Node | None:
        """The value whose memory `node` has, element for element."""
        producer, index = (node.operands[0], node.attrs.index) if node.op is ops.item else (node, 0)
        position = self.shared[producer].get(index) if producer in self.shared else None
        return None if position is None else producer.operands[position]

    def _first_version(self, node: Node) -> Node:
        while (earlier := node.operands[0] if _keeps_layout(node) else self.predecessor(node)) is not None:
            node = earlier
        return node

    def _grant(self, graph: Graph, donated: frozenset[int]) -> None:
        self._storage: dict[Node, Hashable] = {node: node for node in graph.inputs}
        self._readers: dict[Hashable, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            self._storage[node] = self._storage_of(node)
            for operand in node.operands if node.op.kind is not Kind.VIEW or node in self.copied else ():
                self._readers[self._storage[operand]].append(node)
        self._arguments = {node for position, node in enumerate(graph.inputs) if position not in donated}
        self._read_only = {*self._arguments, *prologue_nodes(graph), *(self._storage[x] for x in graph.outputs)}
        self._checks = [node for node in graph.nodes if node.op is ops.check_index]
        self._done: dict[Node, None] = dict.fromkeys(graph.inputs)
        self._waiting: set[Node] = set()
        self._run(graph.nodes)
        self.order = dict.fromkeys(list(self._done)[len(graph.inputs) :])

    def _storage_of(self, node: Node) -> Hashable:
        """Values with the same storage may overlap."""
        if node.op is ops.check_index or (node.op.kind is Kind.VIEW and node not in self.copied):
            return self._storage[node.operands[0]]
        producer, index = (node.operands[0], node.attrs.index) if node.op is ops.item else (node, 0)
        if producer.op is not ops.fused:
            return node if producer is node else (producer, index)
        body = producer.attrs.body
        result = body.outputs[index]
        while result.op in (ops.check_index, ops.reshape):
            result = result.operands[0]
        return (
            self._storage[producer.operands[body.inputs.index(result)]] if result in body.inputs else (producer, result)
        )

    def _run(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in self._done:
                self._waiting.add(node)
                for result, position in self.wanted.get(node, {}).items():
                    if self._can_take(node, result, position):
                        self.shared[node][result] = position
                self._waiting.remove(node)
                self._done[node] = None

    def _can_take(self, node: Node, result: int, position: int) -> bool:
        operand = whole = node.operands[position]
        while _keeps_layout(whole):
            whole = whole.operands[0]
        storage = self._storage[operand]
        type = node.type.items[result] if isinstance(node.type, TupleType) else node.type
        if whole.op.kind is Kind.VIEW or whole.op is ops.iota or type != operand.type:
            return False
        readers = [reader for reader in self._readers[storage] if reader is not node]
        if storage in self._arguments:
            # The caller may lend the array after all, if nothing reads it or can fail once the first write is done.
            for earlier in (*readers, *self._checks):
                self._run_first([earlier])
        is_sole_use = len(readers) == len(self._readers[storage]) - 1
        return storage not in self._read_only and is_sole_use and self._run_first(readers)

    def _run_first(self, nodes: list[Node]) -> bool:
        """Moves them ahead of the nodes that are waiting, unless they depend on one."""
        if len(self._waiting) > _MAX_WAITING or not self._waiting.isdisjoint(needed := ancestors(nodes, self._done)):
            return False
        self._run(needed)
        return True


def _keeps_layout(node: Node) -> bool:
    return node.op is ops.reshape and node.format is node.operands[0].format is Format.DEFAULT
