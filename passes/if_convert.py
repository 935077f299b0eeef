"""If-conversion: a branch with cheap sides computes both and selects, which no predictor can get wrong."""

import math
from collections.abc import Sequence

from graphc import ops
from graphc.analysis.updates import is_large
from graphc.ir import BOOL, Graph, Kind, Node, TupleType, nested_graphs
from graphc.ir.sizes import hint, is_unbounded, proved
from graphc.ops.control import stops_early
from graphc.ops.indexing import indexed_sizes
from graphc.rewrite import EXACT, explain, fire, graph_pass, scalar_of
from graphc.rewrite.rebuild import replace_tuples

from .sections import forwarded_read, section_of, updated, versions_of


@graph_pass(numerics=EXACT)
def if_convert(graph: Graph, *, budget: int = 12) -> Graph:
    """Turns a branch into `where` if its sides together cost at most `budget` additions."""

    def converted(node: Node) -> Sequence[Node] | None:
        if (results := _selected(node, budget)) is None and node.op is ops.cond:
            explain("if_convert", node, "a side costs too much, or cannot run in vain")
        return results if results and fire("if_convert", node, results[0]) else None

    leaves_a_loop = stops_early(graph, len(graph.outputs))
    return graph if leaves_a_loop else replace_tuples(graph, converted)


def without_branches(body: Graph, budget: int) -> Graph:
    """Those within branches too. It is for a trial, and so is not logged."""

    def converted(node: Node) -> Sequence[Node] | None:
        if node.op is not ops.cond:
            return None
        sides = {name: without_branches(side, budget) for name, side in nested_graphs(node).items()}
        return _selected(node.with_operands(node.operands, sides), budget)

    return replace_tuples(body, converted)


def _cost(side: Graph) -> float:
    def cost(node: Node) -> float:
        if node.op.kind in (Kind.VIEW, Kind.SOURCE):
            return 0
        if node.op.effect or isinstance(node.type, TupleType):
            return math.inf
        if node.op is ops.update_slice:
            size = node.operands[1].size
        elif node.op.kind is Kind.ELEMENTWISE or node.op in (ops.gather, ops.check_index):
            size = node.size
        elif node.op.kind is Kind.REDUCTION:
            size = node.operands[0].size
        else:
            return math.inf
        return math.inf if is_unbounded(size) else hint(size) * max(node.op.cost, 1)

    return sum(map(cost, side.nodes))


def _selected(branch: Node, budget: int) -> list[Node] | None:
    if branch.op is not ops.cond or _cost(branch.attrs.then) + _cost(branch.attrs.otherwise) > budget:
        return None
    predicate, *operands = branch.operands
    then = _speculated(branch.attrs.then, operands, predicate)
    otherwise = _speculated(branch.attrs.otherwise, operands, ~predicate)
    if then is None or otherwise is None:
        return None
    results = [result for pair in zip(then, otherwise) if (result := _either(predicate, *pair, operands)) is not None]
    return results if len(results) == len(then) else None


def _speculated(side: Graph, operands: Sequence[Node], is_taken: Node) -> list[Node] | None:
    """Its results. Where it is not taken, every index is 0, so that no check fails."""
    built = dict(zip(side.inputs, operands))
    for node in side.nodes:
        own = [built[operand] for operand in node.operands]
        if node.op is not ops.update_slice and any(x.op is ops.update_slice for x in node.operands):
            return None  # the array would have to exist both with the write and without it
        if places := node.op.index_operands:
            if not all(proved(size > 0) for size in indexed_sizes(node)):
                return None
            own[places] = [ops.where(is_taken, index, 0) for index in own[places]]
        built[node] = node.copy_onto(own)
    return [built[output] for output in side.outputs]


def _either(predicate: Node, a: Node, b: Node, operands: Sequence[Node]) -> Node | None:
    if a is b:
        return a
    if a.dtype == BOOL and (known := scalar_of(b)) is not None:
        return a | ~predicate if known else a & predicate
    if a.dtype == BOOL and (known := scalar_of(a)) is not None:
        return b | predicate if known else b & ~predicate
    result, *ours = _since_operand(a, operands)
    first, *theirs = _since_operand(b, operands)
    sections = dict.fromkeys(map(section_of, [*ours, *theirs]))
    pieces = [(forwarded_read(a, section), forwarded_read(b, section)) for section in sections]
    if first is not result or any(piece.operands[0] in (*ours, *theirs) for pair in pieces for piece in pair):
        return None if is_large(a.tensor_type) else ops.where(predicate, a, b)
    for section, pair in zip(sections, pieces):
        result = updated(result, section, ops.where(predicate, *pair))
    return result


def _since_operand(x: Node, operands: Sequence[Node]) -> list[Node]:
    """The versions of an array from the one that the branch was given on."""
    versions = versions_of(x)
    return versions[max((at for at, version in enumerate(versions) if version in operands), default=0) :]
