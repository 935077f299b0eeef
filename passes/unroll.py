"""Unrolls a loop of elementwise work by a few steps, which then fuse and pass over memory once."""

from collections.abc import Sequence

from graphc import ops
from graphc.analysis.updates import is_large
from graphc.ir import Graph, Kind, Node
from graphc.ir.signature import counter_of
from graphc.ir.sizes import Dim, assuming, current_assumptions, hint, same
from graphc.ops.control import body_at
from graphc.rewrite import EXACT, fire, graph_pass
from graphc.rewrite.rebuild import replace_tuples

_MOST_STEPS = 16
_FUSED_COST = 64
"""Work enough on each element for its load and its store not to count."""


@graph_pass(numerics=EXACT)
def unroll(graph: Graph) -> Graph:
    """Takes several steps at a time of a scan that only does a little arithmetic on each element of large arrays."""

    def unrolled(loop: Node) -> Sequence[Node] | None:
        if loop.op is not ops.scan or (factor := _factor(loop)) < 2:
            return None
        length, constants = loop.attrs.length, loop.operands[loop.attrs.carries :]
        results = _repeated(loop, loop.operands, 0, length // factor, factor)
        if not same(rest := length % factor, 0):
            results = _repeated(loop, [*results, *constants], length - rest, rest, 1)
        return results if fire("unroll", loop, results[0]) else None

    return replace_tuples(graph, unrolled)


def _factor(loop: Node) -> int:
    body, attrs = loop.attrs.body, loop.attrs
    if attrs.sequences or attrs.reverse or len(body.outputs) > attrs.carries or hint(attrs.length) < 2 * _MOST_STEPS:
        return 1
    work = [node for node in body.nodes if node.op.kind is not Kind.SOURCE and node.op is not ops.broadcast]
    if not all(node.op.kind is Kind.ELEMENTWISE and not node.op.effect for node in work):
        return 1
    cost = sum(node.op.cost for node in work if is_large(node.tensor_type))
    return min(_FUSED_COST // cost, _MOST_STEPS) if cost else 1


def _repeated(loop: Node, operands: Sequence[Node], first: Dim, length: Dim, factor: int) -> list[Node]:
    """The carries after `length` times `factor` steps from the `first` on."""
    body, counter = loop.attrs.body, counter_of(loop)
    with assuming(current_assumptions().in_loop(counter, length)):
        inputs = [ops.input(type=node.type) for node in body.inputs]
        carry = inputs[: len(body.outputs)]
        for step in range(factor):
            position = 0 if counter is None else first + counter * factor + step
            carry = body_at(body, counter, position).inline([*carry, *inputs[len(carry) :]])
    changes = {"body": Graph(inputs, carry, name=body.name), "length": length}
    return ops.unpack(ops.scan(*operands, **{**loop.attrs, **changes}))
