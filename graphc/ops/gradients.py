"""Reverse-mode differentiation from nodes to nodes. Eager and traced code both use it."""

from collections.abc import Sequence
from typing import Any

from graphc.errors import UnsupportedError
from graphc.ir import Graph, Kind, Node, TupleType, ancestors, building_at, is_float

from .arithmetic import add, sub
from .casts import astype, identity, on_wide_operands
from .reductions import sum_to
from .slicing import update_slice
from .sources import input
from .statistics import widened
from .views import zeros_like

_PASS_TOTALS_ON = add, sub, identity, update_slice
"""Like views, these hand a gradient on without reading their operands, so a sum may go on through them."""


def backpropagate(
    outputs: Sequence[Node], seeds: Sequence[Node | None], wrt: Sequence[Node], constants: Sequence[Node] = ()
) -> list[Node | None]:
    """The gradient of `sum(output * seed)` for each node of `wrt`, or None where no output depends on it.

    The walk does not enter `constants`. Nothing is computed here, so a gradient that goes unused costs nothing.
    """
    return list(map(_rounded, gradient_totals(outputs, seeds, wrt, constants), wrt))


def gradient_totals(
    outputs: Sequence[Node], seeds: Sequence[Node | None], wrt: Sequence[Node], constants: Sequence[Node] = ()
) -> list[Node | None]:
    """As `backpropagate`, but a sum of half-precision gradients is left in float32, and a seed may be such a sum."""
    active = set(wrt)
    nodes = ancestors(outputs, stop=set(constants) - active)
    for node in nodes:
        if _carries_gradient(node) and not active.isdisjoint(node.operands):
            active.add(node)

    gradients: dict[Node, Any] = {}

    def accumulate(node: Node, gradient: Any) -> None:
        if gradient is not None and node in active:
            gradients[node] = _total(gradients.get(node), _fitted(gradient, node))

    for output, seed in zip(outputs, seeds, strict=True):
        accumulate(output, seed)
    for node in reversed(nodes):
        if node in gradients and not active.isdisjoint(node.operands):
            with building_at(node.origin):
                for operand, gradient in zip(node.operands, _pull_back(gradients[node], node), strict=True):
                    accumulate(operand, gradient)
    return [gradients.get(node) for node in wrt]


def backward_graph(graph: Graph, wanted: Sequence[int] | None = None) -> Graph:
    """`(*inputs, *gradients of the float outputs) -> gradients of the wanted inputs`, all float ones by default."""
    inputs = [input(type=node.type) for node in graph.inputs]
    outputs = [node for node in graph.inline(inputs) if is_float(node.dtype)]
    seeds = [input(type=node.type) for node in outputs]
    wrt = [node for node in inputs if is_float(node.dtype)] if wanted is None else [inputs[i] for i in wanted]
    found = backpropagate(outputs, seeds, wrt)
    return Graph([*inputs, *seeds], map(or_zeros, found, wrt), name=f"{graph.name}_backward")


def partial_backward_graph(graph: Graph, seeded: Sequence[bool]) -> tuple[Graph, list[bool]]:
    """`(*inputs, *gradients of the seeded outputs) -> gradients of the inputs reached`, and which those are."""
    seeds = [input(type=node.type) if has_seed else None for node, has_seed in zip(graph.outputs, seeded, strict=True)]
    found = backpropagate(graph.outputs, seeds, graph.inputs)
    parameters = [*graph.inputs, *(seed for seed in seeds if seed is not None)]
    backward = Graph(parameters, [node for node in found if node is not None], name=f"{graph.name}_backward")
    return backward, [node is not None for node in found]


def or_zeros(gradient: Node | None, value: Node) -> Node:
    return zeros_like(value) if gradient is None else gradient


def _carries_gradient(node: Node) -> bool:
    return isinstance(node.type, TupleType) or is_float(node.dtype)


def _pull_back(gradient: Any, node: Node) -> Sequence[Any]:
    if (node.op in _PASS_TOTALS_ON or node.op.kind is Kind.VIEW) and gradient.dtype != node.dtype:
        node = on_wide_operands(node)
    gradient = _rounded(gradient, node)
    if node.op.vjp:
        return node.op.vjp(gradient, node)
    if not node.op.expand:
        raise UnsupportedError(f"{node.op.name} has no gradient")
    return pull_back_expansion(gradient, node)


def pull_back_expansion(gradient: Any, node: Node) -> list[Node | None]:
    """The gradients of a composite's operands, found by differentiating its definition."""
    assert node.op.expand
    stand_ins = [input(type=operand.type) for operand in node.operands]
    results = node.op.expand(*stand_ins, **node.attrs)
    results, seeds = ([results], [gradient]) if isinstance(results, Node) else (results, gradient)
    backward, reached = partial_backward_graph(Graph(stand_ins, results), [seed is not None for seed in seeds])
    found = iter(backward.inline([*node.operands, *(seed for seed in seeds if seed is not None)]))
    return [next(found) if has_gradient else None for has_gradient in reached]


def _fitted(gradient: Any, node: Node) -> Any:
    """A rule may leave a gradient in the shape that its operand was broadcast to."""
    return gradient if isinstance(node.type, TupleType) else sum_to(gradient, node.shape)


def _rounded(total: Any, node: Node) -> Any:
    """In the dtype of its node."""
    if isinstance(total, tuple) and isinstance(node.type, TupleType):
        return tuple(x if x is None else astype(x, type.dtype) for x, type in zip(total, node.type.items))
    return total if total is None else astype(total, node.dtype)


def _total(old: Any, new: Any) -> Any:
    if old is None or new is None:
        return new if old is None else old
    return widened(old) + widened(new) if isinstance(new, Node) else tuple(map(_total, old, new))
