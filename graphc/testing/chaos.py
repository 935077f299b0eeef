"""Finds where a recurrence has blown rounding errors up until nothing is left, and cuts it into steps."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from graphc import ops
from graphc.errors import GraphcError
from graphc.ir import INT64, Array, Graph, Node, TensorType, Trait, evaluate_graph, is_float, nested_graphs
from graphc.ir.graph import symbols_in
from graphc.ir.sizes import is_open

from .shrink import Case
from .surgery import piece

_LOOPS = ops.scan, ops.while_loop
_SELECTS = ops.maximum, ops.minimum, ops.sign, ops.floor, ops.ceil, ops.trunc, ops.rint
_LOST = 0.1
_LOST_IN_A_LOOP = 0.01
_JUMP = 30
_STEPS = 2, 7
_DEPTHS = 8, 13


class Growth(NamedTuple):
    """What has become of a small error by the time that it reaches a value."""

    error: float
    """The most that it grew to on the way, as a share of a value's largest element."""
    is_erased: bool = False
    """Whether a comparison or a rounding of a lost value lies on the way, after which no error need show."""

    @property
    def is_lost(self) -> bool:
        return self.error >= _LOST


def growth(graph: Graph, plain: Mapping[Node, Array], noisy: Mapping[Node, Array], noise: float) -> list[Growth]:
    """For each output, from the floats of two runs, in one of which each op was off by the share `noise`.

    Only gradual growth counts. A cancellation or a tied comparison makes an error jump, and that is no chaos.
    """
    found = dict.fromkeys(graph.inputs, Growth(noise))
    for node in graph.nodes:
        before = [found[operand] for operand in node.operands] or [Growth(noise)]
        error, own = max(x.error for x in before), 0.0
        if node.op in _LOOPS:
            own = max((_error(plain[x], noisy[x]) for x in plain if x.operands == (node,)), default=0)
            error = max(error, _LOST if own >= max(_LOST_IN_A_LOOP, _JUMP * noise) else min(own, _LOST / 2))
        elif node in plain and (own := _error(plain[node], noisy[node])) <= _JUMP * error:
            error = max(error, own)
        found[node] = Growth(error, any(x.is_erased for x in before) or (error >= _LOST and _erases(node)))
    return [found[node] for node in graph.outputs]


def _error(plain: Array, noisy: Array) -> float:
    if plain.shape != noisy.shape:
        return 0.0
    plain, noisy = plain.astype(np.float64), noisy.astype(np.float64)
    finite = np.isfinite(plain) & np.isfinite(noisy)
    with np.errstate(all="ignore"):
        largest = np.abs(plain).max(initial=0, where=finite)
        return float(np.abs(noisy - plain).max(initial=0, where=finite) / largest) if largest else 0.0


def _erases(node: Node) -> bool:
    if bodies := nested_graphs(node).values():
        return any(_erases(inner) for body in bodies for inner in body.nodes)
    if not isinstance(node.type, TensorType) or node.op is ops.item:
        return False
    reads_floats = any(isinstance(x.type, TensorType) and is_float(x.dtype) for x in node.operands)
    return reads_floats and (not is_float(node.dtype) or node.op in _SELECTS or Trait.JUMPS in node.op.traits)


def steps(graph: Graph, inputs: Sequence[Array]) -> Iterator[Case]:
    """The same work in stretches too short for errors to grow, each begun from the values that the graph gives it."""
    loops = [node for node in graph.nodes if node.op in _LOOPS and not symbols_in(node.attrs)]
    for loop in loops:
        for count in _STEPS:
            with suppress(GraphcError):  # the body needs more steps, or a size that depends on values
                alone, cut = piece(loop, 1)
                yield with_short_loops(alone, count), _values(graph, cut, inputs)
    for depth in _DEPTHS:
        with suppress(GraphcError):
            if (case := _in_stretches(graph, inputs, depth)) is not None:
                yield case


def with_short_loops(graph: Graph, count: int) -> Graph:
    """A piece that ends in a loop, stopped after `count` steps. Any other stays as it is."""
    ends = [node for node in graph.nodes if node.op is not ops.item][-1:]
    if not ends or ends[0].op not in _LOOPS or symbols_in(ends[0].attrs):
        return graph
    return graph.with_outputs(_shortened(ends[0], count))


def _values(graph: Graph, nodes: Sequence[Node], inputs: Sequence[Array]) -> list[Array]:
    return [value.copy() for value in evaluate_graph(Graph(graph.inputs, nodes), inputs)]


def _shortened(loop: Node, count: int) -> Sequence[Node]:
    """Its results after `count` steps at most."""
    attrs = loop.attrs
    if loop.op is ops.scan:
        count, stacked = min(count, attrs.length), range(attrs.carries, attrs.carries + attrs.sequences)
        operands = [ops.slice_axis(x, 0, 0, count) if i in stacked else x for i, x in enumerate(loop.operands)]
        return ops.unpack(loop.with_operands(operands, {"length": count}))
    left = ops.input(type=TensorType(INT64, ()), name="steps left")
    condition = Graph([left, *attrs.condition.inputs], [attrs.condition.outputs[0] & (left > 0)])
    body = Graph([left, *attrs.body.inputs], [left - 1, *attrs.body.outputs])
    return ops.unpack(ops.while_loop(ops.const(count, INT64), *loop.operands, condition=condition, body=body))[1:]


def _in_stretches(graph: Graph, inputs: Sequence[Array], depth: int) -> Case | None:
    """A float that passes from one stretch of `depth` ops to a later one is returned, and comes back as an input."""
    level = dict.fromkeys(graph.inputs, 0)
    built, stand_ins = {node: node for node in graph.inputs}, dict[Node, Node]()

    def read(x: Node, reader: Node) -> Node:
        is_fixed_float = isinstance(x.type, TensorType) and is_float(x.dtype) and not is_open(*x.shape)
        if x not in level or not x.operands or not is_fixed_float or level[x] // depth == level[reader] // depth:
            return built[x]
        if x not in stand_ins:
            stand_ins[x] = ops.input(type=x.type, name=f"{'_'.join(graph.input_names[:1])}_step{len(stand_ins)}")
        return stand_ins[x]

    for node in graph.nodes:
        if known := [level[x] for x in node.operands if x in level]:  # what follows from constants stays whole
            level[node] = max(known) + 1
        built[node] = node.with_operands([read(x, node) for x in node.operands])
    if not stand_ins:
        return None
    cut = Graph([*graph.inputs, *stand_ins.values()], [built[node] for node in (*stand_ins, *graph.outputs)])
    return cut, [*inputs, *_values(graph, list(stand_ins), inputs)]
