"""Merges scans that repeat each other's steps, as a scan and the one that records it for its gradient do."""

from collections import defaultdict
from collections.abc import Hashable

from graphc import ops
from graphc.ir import Graph, Node
from graphc.rewrite import EXACT, explain, fire, graph_pass, rebuild

from .cse import cse


@graph_pass(numerics=EXACT)
def merge_scans(graph: Graph) -> Graph:
    """Runs scans with the same operands and the same carry as one."""
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.op is ops.scan and not any(inner.op.effect for inner in node.attrs.body.walk()):
            alike[node.operands, *(value for name, value in node.attrs.items() if name != "body")].append(node)
    group_of = {node: group for group in alike.values() if len(group) > 1 for node in group}
    merged: dict[Node, tuple[Node, int]] = {}

    def visit(node: Node, original: Node) -> Node:
        if node.op is ops.item and original.operands[0] in merged:
            (scan, shift), index = merged[original.operands[0]], node.attrs.index
            return ops.item(scan, index=index if index < scan.attrs.carries else index + shift)
        if original in group_of and original is group_of[original][0]:
            body, shifts = _joint_body(group_of[original])
            if body is None:
                explain("merge_scans", node, "another scan has the same operands, but carries something else")
            elif fire("merge_scans", node, scan := node.with_operands(node.operands, {"body": body})):
                merged.update({member: (scan, shift) for member, shift in zip(group_of[original], shifts)})
        return node

    return rebuild(graph, visit) if group_of else graph


def _joint_body(scans: list[Node]) -> tuple[Graph | None, list[int]]:
    """One body with the stacked results of all, and how far each scan's own have moved."""
    first, carries = scans[0].attrs.body, scans[0].attrs.carries
    results = [scan.attrs.body.inline(first.inputs) for scan in scans]
    shared = iter(cse(Graph(first.inputs, [node for own in results for node in own])).outputs)
    results = [[next(shared) for _ in own] for own in results]
    outputs, shifts = results[0][:carries], []
    for own in results:
        if own[:carries] != outputs[:carries]:
            return None, []
        shifts.append(len(outputs) - carries)
        outputs += own[carries:]
    return Graph(first.inputs, outputs, name=first.name), shifts
