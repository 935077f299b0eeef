"""Decides what becomes of each layer. The edits are independent, so that a report can try any of them alone."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from graphc import ops
from graphc.errors import PassError
from graphc.ir import BOOL, FLOAT32, INT32, Array, Graph, Node, Origin, TensorType, building_at, is_float, nested_graphs
from graphc.ir.signature import assumptions_of, in_body_of
from graphc.ir.sizes import assuming
from graphc.rewrite import PRECISION, explain, fire, optimize, rebuild
from graphc.rewrite.keeping import kept_by

from .activations import calibrated, held_activations, on_grid
from .rounding import Grid, Rounded, by_block, by_channel
from .samples import Call
from .settings import FULL_RANGE, Mode, Settings
from .weights import LAYERS, SMALLEST_WEIGHT, with_weights_in_view

_LARGEST_BIAS = 2**30
"""In steps. The rest of an int32 is left for the sum of products."""


class Edit(NamedTuple):
    node: Node
    build: Callable[[Node], Node]
    """From the node on its new operands to its replacement."""
    form: str
    """What it becomes, for a report."""
    layer: Node
    """The node that its error is counted under."""


class Plan(NamedTuple):
    graph: Graph
    """The float graph that the edits refer to."""
    edits: list[Edit]
    skipped: dict[Node, str]
    """The layers that stay as they are, with the reasons."""

    def applied(self, choose: Callable[[Edit, Node, Node], Node] = lambda edit, old, new: new) -> Graph:
        """`choose` says what to make of a node and its replacement."""
        by_node: dict[Node, list[Edit]] = {}
        for edit in self.edits:
            by_node.setdefault(edit.node, []).append(edit)

        def visit(node: Node, original: Node) -> Node:
            for edit in by_node.get(original, ()):
                node = choose(edit, node, edit.build(node))
            return node

        return rebuild(self.graph, visit)

    def switchable(self, layers: Sequence[Node]) -> Graph:
        """A graph with one more input, which says for each layer whether it is quantized."""
        switches = ops.input(type=TensorType(BOOL, (len(layers),)), name="quantized layers")
        positions = {layer: position for position, layer in enumerate(layers)}

        def choose(edit: Edit, old: Node, new: Node) -> Node:
            switch = ops.gather(switches, ops.const(positions[edit.layer]), axis=0)
            if isinstance(old.type, TensorType):
                return ops.where(switch, new, old)
            results = [ops.where(switch, *pair) for pair in zip(ops.unpack(new), ops.unpack(old))]
            parameters = [ops.input(type=result.type) for result in results]
            return ops.call(*results, body=Graph(parameters, parameters))  # a tuple again

        with assuming(assumptions_of(self.graph) if self.graph.symbols else None):
            graph = self.applied(choose)
        return graph.with_outputs(graph.outputs, [*graph.inputs, switches])

    def result(self) -> Graph:
        for node, reason in self.skipped.items():
            explain("quantize", node, reason)
        with assuming(assumptions_of(self.graph) if self.graph.symbols else None):
            quantized = self.applied(lambda edit, old, new: new if fire("quantize", old, new, PRECISION) else old)
        return optimize(quantized, passes="cse")  # layers that read one value then round it once


def make_plan(graph: Graph, settings: Settings, calls: Sequence[Call]) -> Plan:
    graph = with_weights_in_view(graph)
    with assuming(assumptions_of(graph) if graph.symbols else None):
        plan = _Planner(graph, settings).plan(calls)
    if not plan.edits and any(x.attrs.stable and x.ndim > 1 and x.size >= SMALLEST_WEIGHT for x in graph.inputs):
        raise PassError("quantize needs the values of weights, and captured Tensors may change; give it f.graph(...)")
    return plan


def _weight_of(layer: Node) -> Node:
    return layer.operands[0 if layer.op is ops.gather else 1]


def _array(constant: Node) -> Array:
    return constant.attrs.value.array


class _Planner:
    def __init__(self, graph: Graph, settings: Settings) -> None:
        self._graph, self._settings = graph, settings
        self._edits: list[Edit] = []
        self._skipped: dict[Node, str] = {}
        self._by_channel = cache(lambda weight, axis, limit: by_channel(_array(weight), axis, limit))
        self._by_block = cache(lambda weight, block: by_block(_array(weight), block))

    def plan(self, calls: Sequence[Call]) -> Plan:
        layers = [node for node in self._graph.nodes if node.op in LAYERS and self._takes(node)]
        matrices = dict.fromkeys(_weight_of(layer) for layer in layers if layer.op is ops.matmul)
        tied = set()
        for layer in layers:
            if layer.op is ops.gather:
                twin = next((matrix for matrix in matrices if _is_transpose(matrix, _weight_of(layer))), None)
                self._plan_table(layer, twin)
                tied.add(twin)
        integer_products = []
        for layer in layers:
            if layer.op is ops.conv or (layer.op is ops.matmul and _weight_of(layer).ndim == 2):
                if self._settings.mode is Mode.STATIC:
                    integer_products.append(layer)
                    continue
                if layer.op is ops.matmul and self._plan_matrix(layer, _weight_of(layer) in tied):
                    continue
            if layer.op is not ops.gather:
                axis = {ops.conv: 0, ops.conv_transpose: 1}.get(layer.op, _weight_of(layer).ndim - 1)
                self._plan_product(layer, "int8", self._by_channel(_weight_of(layer), axis, FULL_RANGE), axis)
        if integer_products:
            self._plan_static(integer_products, calls)
        for node in self._graph.nodes:
            if nested_graphs(node) and node.op is not ops.fused and not node.op.expand:
                self._plan_bodies(node)
        return Plan(self._graph, self._edits, self._skipped)

    def _takes(self, layer: Node) -> bool:
        weight = _weight_of(layer)
        is_lookup = weight.op is ops.constant and weight.ndim == 2 and len(layer.operands) == 2
        if not is_float(weight.dtype) or (layer.op is ops.gather and not (is_lookup and layer.attrs.axis == 0)):
            return False
        if reason := kept_by(layer, self._settings.keep) or _fault_of(weight):
            self._skipped[layer] = reason
        return not reason

    def _plan_table(self, layer: Node, twin: Node | None) -> None:
        """Rows are scaled after they are gathered. A table that is also a product's matrix is stored once, as that."""
        weight, axis = (_weight_of(layer), 0) if twin is None else (twin, 1)
        is_multiplied = twin is not None and self._settings.mode in (Mode.DYNAMIC, Mode.STATIC)
        integers, scale, _ = self._by_channel(weight, axis, self._settings.limit if is_multiplied else FULL_RANGE)

        def build(node: Node) -> Node:
            indices = node.operands[1]
            rows = ops.gather(_constant(integers, weight), indices, axis=axis)
            scales = ops.gather(_constant(scale[:, None], weight, "scale"), indices, axis=0)
            return ops.astype(ops.move_axis(rows, 0, -1) if axis and indices.ndim else rows, FLOAT32) * scales

        self._edits.append(Edit(layer, build, "int8", layer))

    def _plan_matrix(self, layer: Node, is_tied: bool) -> bool:
        """Whether the mode has more for this matmul than 8-bit weights. A tied output layer is ruined by 4 bits."""
        weight, mode = _weight_of(layer), self._settings.mode
        most = min(self._settings.block, weight.shape[0] // 8 * 8)
        block = next((size for size in range(most, 0, -8) if weight.shape[0] % size == 0), 0)
        if mode is Mode.DYNAMIC:
            rounded = self._by_channel(weight, 1, self._settings.limit)
            self._plan_product(layer, "dynamic", rounded, 1, prepare=_rounded_per_call)
        elif mode is Mode.INT4 and block and not is_tied:
            self._plan_product(layer, "int4", self._by_block(weight, block), 0, block)
        else:
            return False
        return True

    def _plan_product(
        self,
        layer: Node,
        form: str,
        rounded: Rounded,
        axis: int,
        block: int = 0,
        prepare: Callable[[Node], Node] = lambda x: x,
    ) -> None:
        def build(node: Node) -> Node:
            weight = _dequantized(rounded, _weight_of(layer), axis, block)
            return node.with_operands([prepare(node.operands[0]), weight])

        self._edits.append(Edit(layer, build, form, layer))

    def _plan_static(self, layers: Sequence[Node], calls: Sequence[Call]) -> None:
        graph = self._graph
        only_reader = {x: node for node in graph.nodes for x in node.operands if graph.uses[x] == 1}
        biases = {layer: _bias_of(layer, only_reader.get(layer)) for layer in layers}
        results = {layer: layer if biases[layer] is None else only_reader[layer] for layer in layers}
        held = held_activations(graph, results, self._settings.keep)
        grids, means = calibrated(graph, held, layers, calls)
        for layer in layers:
            x, weight = layer.operands
            axis = 0 if layer.op is ops.conv else 1
            if (bias := biases[layer]) is None:
                rounded = self._by_channel(weight, axis, self._settings.limit)
            else:
                rounded, steps = _with_integer_bias(layer, bias, grids[x], means[layer], self._settings.limit)
                self._edits.append(Edit(results[layer], partial(_with_bias, bias, steps), "static", layer))
            prepare = (lambda x: x) if x in held else partial(on_grid, grid=grids[x])
            self._plan_product(layer, "static", rounded, axis, prepare=prepare)
        for value, maker in held.items():
            self._edits.append(Edit(value, partial(on_grid, grid=grids[value]), "uint8", maker))

    def _plan_bodies(self, node: Node) -> None:
        """Calibration does not see into a loop or a branch, so there activations are rounded in each call."""
        if reason := kept_by(node, self._settings.keep):
            self._skipped[node] = reason
            return
        settings = self._settings._replace(mode=Mode.DYNAMIC) if self._settings.mode is Mode.STATIC else self._settings
        with in_body_of(node):
            plans = {name: _Planner(body, settings).plan(()) for name, body in nested_graphs(node).items()}
            bodies = {name: plan.applied() for name, plan in plans.items() if plan.edits}
        for plan in plans.values():
            self._skipped |= plan.skipped
        if bodies:
            form = "+".join(sorted({edit.form for plan in plans.values() for edit in plan.edits}))
            self._edits.append(Edit(node, lambda new: new.with_operands(new.operands, bodies), form, node))


def _fault_of(weight: Node) -> str | None:
    if ops.beneath_views(weight).op is ops.dequantize:
        return "it is quantized already"
    if weight.op is not ops.constant:
        return "neither side is a constant"
    if weight.size < SMALLEST_WEIGHT:
        return f"its weight has fewer than {SMALLEST_WEIGHT} elements"
    if weight.dtype != FLOAT32:
        return f"its weight is {weight.dtype}, not float32"
    return None if np.isfinite(_array(weight)).all() else "its weight is not finite"


def _is_transpose(matrix: Node, table: Node) -> bool:
    a, b = _array(matrix).T, _array(table)
    return a.shape == b.shape and np.array_equal(a[0], b[0]) and np.array_equal(a, b)


def _bias_of(layer: Node, reader: Node | None) -> Node | None:
    """The constant that the layer's only reader adds, if it has an element for each channel."""
    if reader is None or reader.op not in (ops.add, ops.bias_add) or reader.shape != layer.shape:
        return None
    bias, axis = reader.operands[reader.operands[0] is layer], 1 if layer.op is ops.conv else -1
    if bias.op is not ops.constant or not np.isfinite(_array(bias)).all():
        return None
    return bias if bias.size == layer.shape[axis] == ((1,) * (layer.ndim - bias.ndim) + bias.shape)[axis] else None


def _with_integer_bias(layer: Node, bias: Node, grid: Grid, means: Array, limit: int) -> tuple[Rounded, Rounded]:
    """The weight, and an int32 bias that makes up for what its rounding does to the mean of each channel."""
    weight, values, is_conv = _array(layer.operands[1]), _array(bias).ravel().astype(np.float64), layer.op is ops.conv
    # A channel whose weights are nearly zero gets a coarser scale, in which its bias still fits.
    rounded = by_channel(weight, 0 if is_conv else 1, limit, np.abs(values) / (grid.scale * _LARGEST_BIAS))
    filters, integers = (x if is_conv else x.T for x in (weight, rounded.integers))
    shape, groups = (*filters.shape[:2], -1), layer.attrs.groups if is_conv else 1
    excess = integers.reshape(shape).sum(2) * rounded.scale[:, None] - filters.reshape(shape).sum(2)
    values -= (excess.reshape(groups, -1, shape[1]) @ means.reshape(groups, -1, 1)).ravel()
    scale = np.float32(grid.scale) * rounded.scale
    return rounded, Rounded(np.rint(values / scale).astype(INT32), scale, np.zeros(scale.shape, INT32))


def _with_bias(bias: Node, steps: Rounded, total: Node) -> Node:
    vector = _dequantized(steps, bias, 0)
    shape = bias.shape if bias.shape[-1:] != vector.shape else vector.shape
    layer = total.operands[total.operands[0] is bias]
    return total.with_operands([layer, ops.reshape_to(vector, shape)])


def _rounded_per_call(x: Node) -> Node:
    return ops.dequantize(*ops.unpack(ops.dynamic_quantize(x)))


def _dequantized(rounded: Rounded, original: Node, axis: int, block: int = 0) -> Node:
    parts = (_constant(array, original, role) for array, role in zip(rounded, ("quantized", "scale", "zero")))
    return ops.dequantize(*parts, axis=axis, block=block)


def _constant(array: Array, original: Node, role: str = "quantized") -> Node:
    name = original.origin.name if original.origin else ""
    with building_at(Origin(name=f"{name or 'weight'}_{role}"), original.order[0]):
        return ops.constant(value=array)
