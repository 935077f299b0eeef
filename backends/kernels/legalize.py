"""What the native back end needs of a graph at any level: only primitives on reals, and explicit bounds checks."""

from collections.abc import Callable
from functools import cache, partial

from graphc import ops
from graphc.ir import Graph, Node, is_half, nested_graphs
from graphc.ir.signature import in_body_of
from graphc.ir.sizes import proved
from graphc.ops.casts import on_wide_operands
from graphc.ops.indexing import indexed_sizes, is_accumulating_scatter
from graphc.rewrite import expand_composites, rebuild, scalar_of
from graphc.transforms.complex import split_complex

from .elements import is_position
from .registry import LOWERINGS


def legalize(graph: Graph) -> Graph:
    checked = cache(_checked)  # indices that are used twice are checked once
    return rebuild(
        expand_composites(split_complex(graph), lambda node, _: node.op not in LOWERINGS),
        partial(_legalized, checked),
    )


def _legalized(checked: Callable[[Node, int], Node], node: Node, original: Node) -> Node:
    if node.op is ops.nextafter and is_half(node.dtype):
        return _next_half(*node.operands)
    if is_accumulating_scatter(node) and is_half(node.dtype):
        return ops.astype(_legalized(checked, on_wide_operands(node), original), node.dtype)
    with in_body_of(node):
        bodies = {name: legalize(body) for name, body in nested_graphs(node).items()}
    operands = list(node.operands)
    if node.op.index_operands and node.op is not ops.check_index:
        indices = zip(operands[node.op.index_operands], indexed_sizes(node))
        operands[node.op.index_operands] = [checked(index, size) for index, size in indices]
    return node.with_operands(operands, bodies if bodies != nested_graphs(node) else None)


def _next_half(x: Node, towards: Node) -> Node:
    """Kernels compute half precision in float32, where a step is so small that it would be rounded away."""
    outwards = ops.equal(x, 0) | ops.equal(x < towards, x > 0)
    bits = ops.bitcast(ops.where(ops.equal(x, 0), ops.copysign(x, towards), x), dtype="int16")
    moved = ops.bitcast(ops.where(outwards, bits + 1, bits - 1), dtype=x.dtype)
    return ops.where((x < towards) | (x > towards), moved, ops.where(ops.equal(x, towards), towards, x + towards))


def _is_clipped(index: Node, size: int) -> bool:
    """Whether it is `minimum(maximum(x, low), high)`, with constant bounds that index an axis of `size`."""
    match ops.beneath_views(index):
        case Node(ops.minimum, (Node(ops.maximum, (_, low)), high)):
            bounds = [scalar_of(low), scalar_of(high)]
            return all(bound is not None and bound >= 0 for bound in bounds) and proved(int(bounds[1] or 0) < size)
    return False


def _checked(index: Node, size: int) -> Node:
    value = ops.value_of(index)
    ends = [] if value is None or not value.size else [-int(value.min()), int(value.max()) + 1]
    if (
        is_position(index, size)
        or _is_clipped(index, size)
        or (value is not None and all(proved(end <= size) for end in ends))
    ):
        return index
    return (
        index if index.op is ops.check_index and proved(index.attrs.size <= size) else ops.check_index(index, size=size)
    )
