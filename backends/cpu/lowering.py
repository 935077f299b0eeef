"""Lowers a graph to a program, and keeps what all its nested graphs share: the steps, constants and kernels."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from graphc import ops
from graphc.ir import INT64, Format, Graph, Node, TensorType, working_dtype

from ..kernels.context import Held, Workshop
from ..kernels.formulas import Formula, Number, Place, load
from ..kernels.halos import halo_kernel, with_halo
from ..kernels.legalize import legalize
from ..kernels.nest import LoopNest, copy_nest
from ..kernels.scope import Scope
from ..loops.machine import Machine
from ..memory.arena import plan_arena
from ..memory.regions import Buffer, Padding, Region, Space
from ..memory.steps import Step
from .kernel import Launch
from .program import Program
from .reuse import KernelMemo
from .sweeps import sweep_kernels


def lower(graph: Graph, machine: Machine) -> Program:
    graph, shop = legalize(graph), _Lowering(machine)
    regions = [Region.of(n.tensor_type, Space.ARGUMENT, i) for i, n in enumerate((*graph.inputs, *graph.outputs))]
    arguments: list[Held] = [node if node.attrs.stable else region for node, region in zip(graph.inputs, regions)]
    shop.graph(graph, arguments, regions[len(arguments) :])
    return Program(shop.steps, list(shop.constants), *plan_arena(shop.steps, shop.report.buffer))


class _Lowering(Workshop):
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.steps: list[Step] = []
        self.constants: dict[Node, Region] = {}
        self.report = Region.of(TensorType(INT64, ()))
        self.subject = None
        self._settled: dict[Hashable, Node] = {}
        self._memo = KernelMemo()
        self._unzeroed: dict[Buffer, Region] = {}

    def haloed(self, image: Node, halo: Padding) -> Region:
        region = with_halo(image, halo)
        self._unzeroed[region.buffer] = region
        return region

    def region(self, value: Held) -> Region:
        if isinstance(value, Region):
            return value
        if value not in self.constants:
            self.constants[value] = Region.of(value.tensor_type, Space.CONSTANT, len(self.constants))
        return self.constants[value]

    def element(self, value: Held, place: Place) -> Formula:
        array = ops.value_of(ops.beneath_views(value)) if isinstance(value, Node) else None
        if array is not None and array.size == 1:
            return Number(value.dtype, array.flat[0])
        return load(self.region(value), place)

    def settle(self, node: Node, operands: Sequence[Node]) -> Node:
        key = node.op, tuple(operands), node.attrs
        if key not in self._settled:
            self._settled[key] = node.with_operands(operands)
        return self._settled[key]

    def view(self, function: Callable[[Node], Node], value: Held) -> Held:
        return self.graph(_graph_of(function, value), [value], [None])[0]

    def compute(self, function: Callable[[Node], Node], value: Held, format: Format = Format.DEFAULT) -> Held:
        graph = _graph_of(lambda x: ops.in_format(function(x), format), value)
        if isinstance(value, Region):
            return Scope(self, graph, [value], [None]).lower_fused()[0]
        built = {graph.inputs[0]: value}
        for node in graph.nodes:
            built[node] = self.settle(node, [built[operand] for operand in node.operands])
        return built[graph.outputs[0]]

    def padded(self, value: Held, padding: Padding) -> Region:
        dtype, needs_padding = working_dtype(value.dtype), any(map(any, padding))
        if dtype == value.dtype and not needs_padding:
            return self.region(value)
        if isinstance(value, Region) and value.has_halo(padding):
            return value.padded(padding)

        def prepare(x: Node) -> Node:
            return (
                ops.pad(ops.astype(x, dtype), padding=((0, 0), (0, 0), *padding))
                if needs_padding
                else ops.astype(x, dtype)
            )

        return self.region(self.compute(prepare, value, Format.NHWC if len(padding) in (1, 2) else Format.DEFAULT))

    def copy(self, source: Held, target: Region) -> None:
        if source != target and target.type.size:
            self.run(copy_nest(lambda place: self.element(source, place), target))

    def graph(self, graph: Graph, arguments: Sequence[Held], targets: Sequence[Region | None]) -> list[Held]:
        return Scope(self, graph, arguments, targets).lower_each()

    def run(self, work: LoopNest | Step) -> None:
        if isinstance(work, LoopNest):
            self.launch(sweep_kernels, work, self.machine)
            return
        if isinstance(work, Launch):
            work.node = self.subject
            work.companions = [halo_kernel(self._unzeroed.pop(b)) for b in work.buffers if b in self._unzeroed]
        self.steps.append(work)

    def launch(self, write: Callable[..., list[Launch]], *description: Any) -> None:
        for launch in self._memo.launches(write, *description):
            self.run(launch)

    @contextmanager
    def collecting(self) -> Iterator[list[Step]]:
        outer, self.steps = self.steps, []
        yield self.steps
        self.steps = outer


def _graph_of(function: Callable[[Node], Node], value: Held) -> Graph:
    x = ops.input(type=value.type)
    return Graph([x], [function(x)])
