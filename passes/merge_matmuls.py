"""Merges the matmuls that apply different weights to one input, such as attention's three projections."""

from collections import defaultdict
from collections.abc import Sequence

from graphc import ops
from graphc.analysis.prologue import follows_from_weights
from graphc.ir import Graph, Node
from graphc.rewrite import ROUNDING, explain, fire, graph_pass, rebuild


@graph_pass(numerics=ROUNDING)
def merge_matmuls(graph: Graph) -> Graph:
    """x @ a and x @ b are slices of x @ concat(a, b), for weights a and b. Their biases merge too."""
    weights = _weights(graph)
    groups: dict[Node, list[Node]] = defaultdict(list)
    biased: dict[Node, tuple[Node, Node]] = {}
    for node in graph.nodes:
        if node.op is ops.matmul and node.operands[1].ndim == 2 and node.operands[0] not in weights:
            groups[node.operands[0]].append(node)
        elif node.op in (ops.add, ops.bias_add):
            for product, bias in (node.operands, node.operands[::-1]):
                if bias in weights and bias.shape == product.shape[-1:] and graph.uses[product] == 1:
                    biased[product] = node, bias
    mergeable = {x: products for x, group in groups.items() if (products := _with_weights(group, weights))}
    pieces: dict[Node, Node] = {}

    def visit(node: Node, original: Node) -> Node:
        products = mergeable.get(original.operands[0], []) if original.op is ops.matmul else []
        if products and original is products[0]:
            merged = _merged(node.operands[0], products, biased)
            if fire("merge_matmuls", node, next(iter(merged.values())), ROUNDING):
                pieces.update(merged)
        return pieces.get(original, node)

    return rebuild(graph, visit)


def _weights(graph: Graph) -> set[Node]:
    """The nodes that follow from constants and stable inputs alone."""
    found = {node for node in graph.inputs if node.attrs.stable}
    for node in graph.nodes:
        if follows_from_weights(node, found.__contains__):
            found.add(node)
    return found


def _with_weights(products: Sequence[Node], weights: set[Node]) -> list[Node]:
    """Those of the products that can merge, if there are two."""
    for product in products:
        if len(products) > 1 and product.operands[1] not in weights:
            explain("merge_matmuls", product, "its right side changes from call to call, and would be copied each time")
    mergeable = [product for product in products if product.operands[1] in weights]
    return mergeable if len(mergeable) > 1 else []


def _merged(x: Node, products: Sequence[Node], biased: dict[Node, tuple[Node, Node]]) -> dict[Node, Node]:
    """The replacement of each product, or of its sum with its bias if every product has one."""
    whole, replaced = x @ ops.concat(*(product.operands[1] for product in products), axis=1), products
    if all(product in biased for product in products):
        replaced, biases = zip(*(biased[product] for product in products))
        whole = ops.bias_add(whole, ops.concat(*biases, axis=0))
    return dict(zip(replaced, ops.split(whole, [product.shape[-1] for product in products], -1)))
