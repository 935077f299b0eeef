"""Runs a chain of ops a tile at a time, so that its large intermediates are never stored whole.

For `softmax(q @ k.mT) @ v` on 6 heads of 1,500 rows, the scores take 54 MB. The pass writes:

    for head in range(6):
        for i in range(25):
            y[head, 60 * i : 60 * i + 60] = softmax(q[head, 60 * i : 60 * i + 60] @ k[head].mT) @ v[head]

It works from the chain's last op back to its first, asking each which rows of its operands it needs. A convolution
needs more rows than it gives, so there neighbouring tiles compute a few of the same.
"""

from collections import defaultdict
from typing import NamedTuple

from graphc import ops
from graphc.analysis import prologue_nodes
from graphc.ir import Graph, Kind, Node
from graphc.ir.sizes import Dim, assuming, current_assumptions, hint, is_open, larger, proved, same
from graphc.ops.slicing import span_of
from graphc.rewrite import ROUNDING, fire, graph_pass, rebuild
from graphc.target import current_tuning

from .spans import Span, applied_to_spans, operand_spans

_MOST_TERMS = 256
"""A product with more takes so long over each result that storing it hardly counts."""
_LEAST_ROWS = 48
"""With fewer, a matmul waits for its right side."""
_ROWS_FOR_EACH_SHARED = 8
_MOST_SHARED = 4


class _Chain(NamedTuple):
    spans: dict[Node, Span]
    """What a tile needs of each member. The last op comes first."""
    block: int
    """How many rows of the last op a tile has."""


@graph_pass(numerics=ROUNDING)
def tile(graph: Graph, *, kilobytes: int = 0) -> Graph:
    """Computes attention, and chains of convolutions, in tiles whose intermediates stay in cache."""
    budget = kilobytes * 1024 or current_tuning().caches.second
    return _tiled(graph, budget, 8 * budget)


def _tiled(graph: Graph, budget: int, large: int) -> Graph:
    seeds = {node for node in graph.nodes if _is_cheap_product(node) and hint(node.tensor_type.nbytes) > large}
    if not seeds:
        return graph
    inner = set(seeds)
    for node in graph.nodes:
        if node.op.kind not in (Kind.CONTRACTION, Kind.OPAQUE) and not inner.isdisjoint(node.operands):
            inner.add(node)
    chains, taken = dict[Node, _Chain](), set[Node]()
    for node in reversed(graph.nodes):
        ends = node.op.kind in (Kind.CONTRACTION, Kind.REDUCTION) and not inner.isdisjoint(node.operands)
        if ends and node not in taken:
            tried = (_chain(graph, node, axis, inner, seeds, budget) for axis in range(node.ndim))
            if chain := next(filter(None, tried), None):
                chains[node] = chain
                taken.update(chain.spans)
    weights, built = prologue_nodes(graph), {node: node for node in graph.inputs}

    def visit(node: Node, original: Node) -> Node:
        if original in chains:
            looped = _as_loop(chains[original], built, weights, budget)
            node = looped if fire("tile", node, looped) else node
        built[original] = node
        return node

    return rebuild(graph, visit) if chains else graph


def _is_cheap_product(node: Node) -> bool:
    if node.op not in (ops.matmul, ops.conv):
        return False
    right = node.operands[1]
    return hint(right.shape[-2] if node.op is ops.matmul else right.size // max(hint(right.shape[0]), 1)) <= _MOST_TERMS


def _chain(graph: Graph, last: Node, axis: int, inner: set[Node], seeds: set[Node], budget: int) -> _Chain | None:
    """A value joins if only the chain reads it, and along one axis."""
    if same(last.shape[axis], 1) or operand_spans(last, Span(axis)) is None:
        return None
    spans, asked = {last: Span(axis)}, defaultdict[Node, list[Span | None]](list)
    pending = [last]
    while pending:
        user = pending.pop()
        for operand, span in zip(user.operands, operand_spans(user, spans[user]) or ()):
            asked[operand].append(span)
            if len(asked[operand]) == graph.uses[operand] and (operand in inner or operand.op is ops.broadcast):
                whole = Span.covering(asked[operand])
                if whole and whole.extra <= _MOST_SHARED and operand_spans(operand, whole) is not None:
                    spans[operand] = whole
                    pending.append(operand)
    if seeds.isdisjoint(list(spans)[1:]):
        return None
    block = _block(spans, last.shape[axis], budget)
    return _Chain(spans, block) if 2 * block <= hint(last.shape[axis]) else None


def _block(spans: dict[Node, Span], length: Dim, budget: int) -> int:
    def least(node: Node, span: Span) -> int:
        if node.op is ops.matmul and span.axis == node.ndim - 2:
            return _LEAST_ROWS
        return -(-_ROWS_FOR_EACH_SHARED * span.extra // span.stride) if node.op is ops.conv else 1

    stored = {node: span for node, span in spans.items() if node.op is not ops.broadcast}
    row_bytes = max(hint(x.tensor_type.nbytes) * s.stride // max(hint(x.shape[s.axis]), 1) for x, s in stored.items())
    fewest = max(1, *(least(node, span) for node, span in stored.items()))
    wanted = max(budget // max(row_bytes, 1), fewest)
    if is_open(length):
        return wanted if wanted < _LEAST_ROWS else wanted - wanted % 12

    def waste(block: int) -> float:
        """A last tile that overhangs takes a padded copy of the operands. Odd sizes leave registers or threads idle."""
        count = -(-length // block)
        return count * block / length + 0.05 * bool(length % block) + 0.02 * (block % 2 + count % 2)

    blocks = range(max(wanted * 2 // 3, fewest), min(wanted * 3 // 2, length // 2) + 1)
    return min(blocks, key=waste, default=wanted)


def _as_loop(chain: _Chain, built: dict[Node, Node], weights: set[Node], budget: int) -> Node:
    (last, first), block = next(iter(chain.spans.items())), chain.block
    members, length = sorted(chain.spans, key=lambda node: node.order), last.shape[first.axis]
    count = (length + block - 1) // block
    counter = current_assumptions().recording().new_counter(count)
    has_windows = any(node.op is ops.conv and span.axis for node, span in chain.spans.items())
    given: dict[tuple[Node, Span | None], tuple[Node, Node]] = {}

    def outside(operand: Node, span: Span | None) -> Node:
        if span is None and operand.op is ops.constant:
            return operand.copy_onto([])
        if (operand, span) not in given:
            value = built[operand]
            if span:
                with assuming(outer):
                    value = (_padded if has_windows else _continued)(value, span, block * count)
            given[operand, span] = value, ops.input(type=value.type, stable=operand in weights and span is None)
        value = given[operand, span][1]
        if span is None:
            return value
        return span_of(value, span.axis, span.start(block * counter) + max(-span.low, 0), span.size(block))

    def inside(operand: Node, span: Span) -> Node:
        offset = span.low - chain.spans[operand].low
        whole = not offset and span.extra == chain.spans[operand].extra
        return tiles[operand] if whole else span_of(tiles[operand], span.axis, offset, span.size(block))

    outer, tiles = current_assumptions(), dict[Node, Node]()
    with assuming(outer.in_loop(counter, count)):
        for node in members:
            wanted = operand_spans(node, span := chain.spans[node]) or ()
            with node.site():
                operands = [
                    inside(x, own) if own and x in tiles else outside(x, own) for x, own in zip(node.operands, wanted)
                ]
                if node.op is ops.conv and node.operands[0] in tiles and (own := next(iter(wanted))) and own.axis:
                    operands[0] = _masked(node, operands[0], own.axis, own.start(block * counter))
                tiles[node] = applied_to_spans(node, operands, span, block)
        order = tiles[last].tensor_type.order
        body = Graph([inner for _, inner in given.values()], [ops.transpose(tiles[last], axes=order)], name="tile")
        body = _tiled(body, budget, 2 * budget)
    attrs = {"length": count, "carries": 0, "sequences": 0, "counter": counter}
    (stacked,) = ops.unpack(ops.scan(*(value for value, _ in given.values()), body=body, **attrs))
    return ops.in_format(_joined(stacked, order, first.axis, length), last.format)


def _padded(x: Node, span: Span, rows: Dim) -> Node:
    """With zeros wherever a tile reaches past its ends."""
    beyond = span.low + span.size(rows) - x.shape[span.axis]
    padding = [(0, 0)] * x.ndim
    padding[span.axis] = max(-span.low, 0), 0 if proved(beyond <= 0) else larger(beyond, 0)
    return x if all(same(amount, 0) for amount in padding[span.axis]) else ops.pad(x, padding=padding)


def _continued(x: Node, span: Span, rows: Dim) -> Node:
    """With its last row repeated. On zeros the chain might give NaN, which would spoil the gradient of all tiles."""
    if same(length := x.shape[span.axis], rows):
        return x
    return ops.gather(x, ops.minimum(ops.iota(size=rows), ops.size(value=length) - 1), axis=span.axis)


def _masked(conv: Node, rows: Node, axis: int, start: Dim) -> Node:
    """Rows past the image's ends have been computed like any others, but stand for the convolution's padding."""
    if not any(conv.attrs.padding[axis - 2]):
        return rows
    numbers = ops.reshape(ops.iota(size=rows.shape[axis]), shape=(-1, *[1] * (rows.ndim - axis - 1)))
    position = numbers + ops.size(value=start)
    return ops.where((position >= 0) & (position < ops.size(value=conv.operands[0].shape[axis])), rows, 0)


def _joined(stacked: Node, order: tuple[int, ...], axis: int, length: Dim) -> Node:
    """The tiles lie with their axes in that order."""
    shape, place = list(stacked.shape[1:]), order.index(axis)
    shape[place] *= stacked.shape[0]
    whole = ops.reshape(ops.move_axis(stacked, 0, place), shape=shape)
    whole = whole if same(shape[place], length) else span_of(whole, place, 0, length)
    return ops.transpose(whole, axes=[order.index(own) for own in range(len(order))])
