"""Updates: ops that change a small part of a large array, and so are best done in its own memory.

In `y = t[i]; t2 = scatter(t, y * 2, j); z = y + t2[k]`, fusion would inline `t[i]` into the kernel of z. That runs
after the scatter, which could then no longer overwrite t. So small reads of an updated array are kept out of fusion.
"""

from collections.abc import Iterable

from graphc import ops
from graphc.ir import Graph, Kind, Node, TensorType, nested_graphs
from graphc.ir.sizes import hint, is_open, symbols_of

_SMALL_BYTES = 128
_SMALL_SHARE = 4
_SMALL_SLICE_SHARE, _MOVING_SLICE_SHARE = 16, 2
_FUSED_ELEMENTS = 1024
_FUSED_CHAIN = 8
_HOLDERS = ops.scan, ops.while_loop, ops.cond, ops.with_sizes


def is_large(type: TensorType) -> bool:
    """A smaller array is better copied, since it can then live in registers."""
    return type.is_open or type.nbytes > _SMALL_BYTES


def _is_share(part: int, times: int, whole: int) -> bool:
    """A part that lacks one of the whole's open sizes counts, since the whole may be of any length."""
    return hint(part) * times <= hint(whole) or symbols_of(part) < symbols_of(whole)


def is_update(node: Node) -> bool:
    """Its first operand is the array."""
    if node.op is ops.update_slice:
        times = _MOVING_SLICE_SHARE if _moves(node) else _SMALL_SLICE_SHARE
        return _is_share(node.operands[1].size, times, node.size) and is_large(node.tensor_type)
    return node.op is ops.scatter and is_large(node.tensor_type)


def _moves(update: Node) -> bool:
    """Whether its place depends on a size that its array does not have, such as a loop's counter."""
    return not symbols_of(*update.attrs.starts) <= symbols_of(*update.shape)


def small_reads(graph: Graph, arrays: Iterable[Node]) -> list[Node]:
    """The slices and gathers that take a small part of one of the arrays, or of a view of it."""
    sizes, reads = {ops.beneath_views(array): array.size for array in arrays}, []
    for node in graph.nodes:
        if (node.op is ops.gather or node.op.kind is Kind.VIEW) and node.operands[0] in sizes:
            if node.op in (ops.gather, ops.slice) and _is_share(node.size, _SMALL_SHARE, sizes[node.operands[0]]):
                reads.append(node)
            elif node.op is not ops.gather:
                sizes[node] = sizes[node.operands[0]]
    return reads


def is_read_in_parts(holder: Node, position: int) -> bool:
    """Whether a loop or a branch reads a part of a large operand, at a place that only a call can tell."""
    from_end = position - len(holder.operands)
    graphs = (graph for graph in nested_graphs(holder).values() if -from_end <= len(graph.inputs))
    return any(has_reads_in_parts(graph, graph.inputs[from_end]) for graph in graphs)


def has_reads_in_parts(graph: Graph, array: Node) -> bool:
    def reads(node: Node) -> bool:
        if node.op in _HOLDERS:
            return is_read_in_parts(node, node.operands.index(array))
        return node.op is ops.gather or (node.op is ops.slice and is_open(*node.attrs.starts))

    return is_large(array.tensor_type) and any(reads(node) for node in graph.nodes if array in node.operands)


def kept_from_fusion(graph: Graph) -> set[Node]:
    """The updates that should run by themselves, and the small reads of what they overwrite.

    A few updates of a slice cost nothing when they fuse into the kernels around them. That no longer holds in a long
    chain, or between an array that is in memory anyway and one that has to be.
    """
    chains: dict[Node, list[Node]] = {}
    for node in filter(is_update, graph.nodes):
        chains[node] = chains.pop(_beneath_reshapes(node.operands[0]), [])
        chains[node].append(node)
    stored = set(map(_beneath_reshapes, graph.outputs))
    stored.update(x for node in graph.nodes if node.op.kind is Kind.OPAQUE for x in node.operands)
    updates = []
    for last, chain in chains.items():
        source = _beneath_reshapes(chain[0].operands[0])
        in_memory = source.op is ops.input or source.op.kind is Kind.OPAQUE
        worthwhile = hint(last.size) >= _FUSED_ELEMENTS and (
            len(chain) > _FUSED_CHAIN or (in_memory and last in stored)
        )
        updates += chain if worthwhile or any(node.op is ops.scatter or _moves(node) for node in chain) else []
    carried = [x for node in graph.nodes if node.op in _HOLDERS for x in _written_by(node)]
    return {*updates, *small_reads(graph, [*(node.operands[0] for node in updates), *carried])}


def _written_by(node: Node) -> list[Node]:
    """The operands of a loop or a branch that have the type of an update inside it."""
    types = {x.type for graph in nested_graphs(node).values() for x in graph.walk() if is_update(x)}
    return [operand for operand in node.operands if operand.type in types]


def _beneath_reshapes(node: Node) -> Node:
    while node.op is ops.reshape:
        node = node.operands[0]
    return node
