"""For static quantization: which activations are held in 8 bits, and on which grids."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from graphc import ops
from graphc.errors import PassError
from graphc.ir import FLOAT32, Array, Graph, Node
from graphc.rewrite import scalar_of
from graphc.rewrite.keeping import kept_by

from .rounding import Grid, Histogram
from .running import results_of
from .samples import Call

_SELECTING = ops.max_pool, ops.reshape, ops.transpose
"""Their results lie on the grids of their operands."""
_MIXING = ops.add, ops.concat, ops.avg_pool, ops.mean


def clamped(node: Node) -> tuple[Node, float] | None:
    """The operand and the bound of a ReLU, or of a maximum or a minimum with a number."""
    if node.op is ops.relu:
        return node.operands[0], 0
    if node.op in (ops.maximum, ops.minimum):
        for x, other in (node.operands, node.operands[::-1]):
            if (bound := scalar_of(other)) is not None and x.shape == node.shape:
                return x, bound
    return None


def held_activations(graph: Graph, layers: Mapping[Node, Node], keep: Sequence[str]) -> dict[Node, Node]:
    """The values that all their readers get in 8 bits, each with its maker, given each layer and its biased result.

    They are those on the way from one layer to the next through sums, pools and views alone. What leads elsewhere, such
    as to a norm or an output, would only lose precision. But runtimes have no convolution from 8 bits to floats.
    """
    readers = defaultdict(list)
    for node in graph.nodes:
        for operand in node.operands:
            readers[operand].append(node)

    def after_clamps(node: Node) -> Node:
        while graph.uses[node] == 1 and readers[node] and clamped(readers[node][0]):
            node = readers[node][0]
        return node

    makers = {after_clamps(result): layer for layer, result in layers.items()}
    read = {layer.operands[0] for layer in layers}
    for layer in layers:  # so that a residual sum can join after an op that stays in floats
        if layer.op is ops.conv and layer.operands[0].op is not ops.input:
            makers.setdefault(layer.operands[0], layer.operands[0])
    carriers = set()
    for node in graph.nodes:
        if node.op in _SELECTING + _MIXING and all(x in makers for x in node.operands) and not kept_by(node, keep):
            carriers.add(node)
            makers[after_clamps(node)] = node

    convolutions = {layer for layer in layers if layer.op is ops.conv}
    wanted = read | {value for value, maker in makers.items() if maker in convolutions and readers[value]}
    held = {}
    for value in reversed(graph.nodes):
        if value in wanted and value in makers:
            held[value] = makers[value]
            if makers[value] in carriers:
                wanted.update(makers[value].operands)
    return held


def calibrated(
    graph: Graph, held: Collection[Node], layers: Sequence[Node], calls: Sequence[Call]
) -> tuple[dict[Node, Grid], dict[Node, Array]]:
    """A grid for each held value and each layer's input; and for each layer, the mean of each channel that it reads."""
    watched = list(dict.fromkeys([*held, *(layer.operands[0] for layer in layers)]))

    def source(value: Node) -> Node:
        return source(value.operands[0]) if value.op in _SELECTING and value.operands[0] in held else value

    histograms = {source(value): Histogram() for value in watched}
    totals, counts = dict[Node, Array](), Counter[Node]()
    probe = Graph(graph.inputs, watched, conditions=graph.conditions, hints=graph.hints)
    for number, results in enumerate(results_of(probe, calls)):
        arrays = dict(zip(watched, results))
        for value, histogram in histograms.items():
            if not np.isfinite(arrays[value]).all():
                error = PassError(f"in call {number} of the samples, {value.op.name} gives values that are not finite")
                error.origin = value.origin
                raise error
            histogram.add(arrays[value])
        for layer in layers:
            x = np.moveaxis(arrays[layer.operands[0]], 1 if layer.op is ops.conv else -1, 0)
            totals[layer] = totals.get(layer, 0) + x.sum(tuple(range(1, x.ndim)), np.float64)
            counts[layer] += x[0].size
    grids = {value: histogram.best_grid() for value, histogram in histograms.items()}
    means = {layer: total / max(counts[layer], 1) for layer, total in totals.items()}
    return {value: grids[source(value)] for value in watched}, means


def on_grid(x: Node, grid: Grid) -> Node:
    """x as it is after a round trip through uint8, which does the work of any clamp at or beyond the grid's ends."""
    low, high = -grid.zero * grid.scale, (255 - grid.zero) * grid.scale
    while clamp := clamped(x):
        if not (clamp[1] >= high - grid.scale / 4 if x.op is ops.minimum else clamp[1] <= low + grid.scale / 4):
            break
        x = clamp[0]
    scale, zero = ops.const(grid.scale, FLOAT32), ops.const(grid.zero, np.uint8)
    return ops.dequantize(ops.quantize(x, scale, zero), scale, zero)
