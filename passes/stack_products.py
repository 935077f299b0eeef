"""Takes a sum of products out of a scan, where the gradient of a recurrent weight has one."""

from typing import NamedTuple

from graphc import ops
from graphc.ir import Graph, Node
from graphc.ir.sizes import hint, symbols_of
from graphc.ops.control import sections
from graphc.rewrite import ROUNDING, explain, fire, graph_pass, rebuild

_LEAST_RESULTS = 256
_MAX_GROWTH = 2


class _Term(NamedTuple):
    """Each step adds `left.T @ right` to a carry. Both have the depth as their first axis."""

    carry: int
    left: Node
    right: Node


@graph_pass(numerics=ROUNDING)
def stack_products(graph: Graph) -> Graph:
    """A carry that only sums a short product from each step becomes one long product after the scan."""
    results: dict[Node, list[Node]] = {}

    def visit(node: Node, original: Node) -> Node:
        if node.op is ops.item and node.operands[0] in results:
            return results[node.operands[0]][node.attrs.index]
        if node.op is ops.scan and (terms := _terms(node)):
            replaced = _after_the_scan(node, terms)
            if fire("stack_products", node, replaced[terms[0].carry], ROUNDING):
                results[node] = replaced
        return node

    return rebuild(graph, visit)


def _terms(scan: Node) -> list[_Term]:
    body, carries, sequences = scan.attrs.body, scan.attrs.carries, scan.attrs.sequences
    rows = {*body.inputs[carries : carries + sequences], *body.outputs[carries:]}
    terms = []
    for carry, (old, new) in enumerate(zip(body.inputs[:carries], body.outputs)):
        if new.op is not ops.add or old not in new.operands or body.uses[old] > 1 or body.uses[new] > 1:
            continue
        product = new.operands[new.operands[0] is old]
        if product.op is ops.matmul and product.ndim == 2 and product.type == old.type and body.uses[product] == 1:
            left, right = product.operands
            has_one_depth = symbols_of(*left.shape).isdisjoint(symbols_of(scan.attrs.get("counter")))
            if has_one_depth and hint(product.size) >= _LEAST_RESULTS:
                is_transposed = left.op is ops.transpose and left.attrs.axes == (1, 0)
                terms.append(_Term(carry, left.operands[0] if is_transposed else ops.matrix_transpose(left), right))
    more = {factor for term in terms for factor in term[1:]} - rows
    if sum(hint(x.size) for x in more) > _MAX_GROWTH * sum(hint(x.size) for x in rows):
        explain("stack_products", scan, "to keep the factors of every step would take too much memory")
        return []
    return terms


def _after_the_scan(scan: Node, terms: list[_Term]) -> list[Node]:
    """The scan's results. The carries that summed are left as they came, for `dce` to drop."""
    body, carries = scan.attrs.body, scan.attrs.carries
    given, rows = (sections(nodes, carries, scan.attrs.sequences)[1] for nodes in (scan.operands, body.inputs))
    outputs = list(body.outputs)
    for term in terms:
        outputs[term.carry] = body.inputs[term.carry]
        outputs += [x for x in dict.fromkeys(term[1:]) if x not in (*rows, *outputs[carries:])]
    results = ops.unpack(scan.with_operands(scan.operands, {"body": Graph(body.inputs, outputs, name=body.name)}))
    stacked = dict(zip([*outputs[carries:], *rows], [*results[carries:], *given]))
    for carry, *factors in terms:
        left, right = (ops.reshape_to(stacked[x], (scan.attrs.length * x.shape[0], x.shape[1])) for x in factors)
        results[carry] = scan.operands[carry] + ops.matrix_transpose(left) @ right
    return results
