"""The state of lowering one graph with all its nested graphs, and what the lowering of an op may ask of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from graphc import ops
from graphc.analysis.updates import is_large
from graphc.ir import Format, Graph, Node, working_dtype
from graphc.ir.sizes import Symbol, current_assumptions, symbols_of
from graphc.target import Target

from ..memory.in_place import InPlacePlanner
from ..memory.regions import Buffer, Padding, Region, Space
from ..memory.steps import Launch, Step
from .forests import ForestWalk
from .formulas import Formula, Number, Place, load
from .nest import LoopNest, copy_nest
from .products import Product
from .scope import Scope
from .serial import BoundsCheck, Sort, Suppression, TruePositions

Operand: TypeAlias = Region | Node
"""A value in memory, or a node of the prologue, which is stored in whatever form its readers want."""

Kernel: TypeAlias = LoopNest | Product | Sort | TruePositions | Suppression | ForestWalk | BoundsCheck
"""Work that is described, but not yet scheduled."""


class _Loop(NamedTuple):
    before: list[Step]
    """The steps that it will be appended to."""
    invariant: set[Buffer]
    counters: set[Symbol]
    """Those of the loops around it."""

    def keeps(self, value: Region, sizes: frozenset[Symbol] = frozenset()) -> bool:
        moving = current_assumptions().counters.keys() - self.counters
        own = symbols_of(*value.shape, *value.strides, value.offset) | sizes
        return value.buffer in self.invariant and moving.isdisjoint(own)


class Lowering(ABC):
    def __init__(self, target: Target, threads: int = 1) -> None:
        self.target, self.threads = target, threads
        self.steps: list[Step] = []
        self.constants: dict[Node, Region] = {}
        self.subject: Node | None = None
        """The node being lowered, to which the profiler credits its kernels."""
        self.in_place = InPlacePlanner()
        self._prologue: dict[Hashable, Node] = {}
        self._loops: list[_Loop] = []

    @abstractmethod
    def run(self, work: Kernel | Step) -> None:
        """Appends a step, or the steps that a machine makes of a kernel."""

    @abstractmethod
    def haloed(self, image: Node, halo: Padding) -> Region:
        """Room for an image with a border of zeros."""

    def region(self, value: Operand) -> Region:
        if isinstance(value, Region):
            return value
        if value not in self.constants:
            self.constants[value] = Region.of(value.tensor_type, Space.CONSTANT, len(self.constants))
        return self.constants[value]

    def element(self, value: Operand, place: Place) -> Formula:
        """A load, or a lone constant's number."""
        array = ops.value_of(ops.beneath_views(value)) if isinstance(value, Node) else None
        if array is not None and array.size == 1:
            return Number(value.dtype, array.flat[0])
        return load(self.region(value), place)

    def in_prologue(self, node: Node, operands: Sequence[Node]) -> Node:
        """Equal nodes are one, so that a weight with many users is packed once."""
        key = node.op, tuple(operands), node.attrs
        if key not in self._prologue:
            self._prologue[key] = node.with_operands(operands)
        return self._prologue[key]

    def graph(
        self, graph: Graph, arguments: Sequence[Operand], homes: Sequence[Region | None], donated: Iterable[int] = ()
    ) -> list[Operand]:
        """An output that has a home ends up there. The arguments at the positions `donated` may be overwritten."""
        return Scope(self, graph, arguments, homes, self.in_place.plan(graph, donated)).lower_each()

    def view(self, function: Callable[[Node], Node], value: Operand) -> Operand:
        """Applies view ops, without a copy if strides can express them."""
        return self.graph(_graph_of(function, value), [value], [None])[0]

    def compute(self, function: Callable[[Node], Node], value: Operand, format: Format = Format.DEFAULT) -> Operand:
        """Applies ops in one kernel, ahead of the loops in which `value` does not change, or in the prologue."""
        graph = _graph_of(lambda x: ops.in_format(function(x), format), value)
        if isinstance(value, Region):
            own = self.steps
            for loop in takewhile(lambda loop: loop.keeps(value, graph.symbols), reversed(self._loops)):
                self.steps = loop.before
            result, self.steps = Scope(self, graph, [value], [None]).lower_fused()[0], own
            return result
        built = {graph.inputs[0]: value}
        for node in graph.nodes:
            built[node] = self.in_prologue(node, [built[operand] for operand in node.operands])
        return built[graph.outputs[0]]

    def padded(self, value: Operand, padding: Padding) -> Region:
        """An image with zeros around it, in the dtype that arithmetic on it is done in."""
        dtype, needs_padding = working_dtype(value.dtype), any(map(any, padding))
        if dtype == value.dtype and not needs_padding:
            return self.region(value)
        if isinstance(value, Region) and value.has_halo(padding):
            return value.padded(padding)

        def prepare(x: Node) -> Node:
            wide = ops.astype(x, dtype)
            return ops.pad(wide, padding=((0, 0), (0, 0), *padding)) if needs_padding else wide

        return self.region(self.compute(prepare, value, Format.NHWC if len(padding) in (1, 2) else Format.DEFAULT))

    def copy(self, source: Operand, destination: Region) -> None:
        alike = isinstance(source, Region) and source.is_laid_out_as(destination)
        buffers = {destination.buffer, *([source.buffer] if isinstance(source, Region) else [])}
        if not destination.type.size or (alike and len(buffers) == 1):
            return
        self.run(copy_nest(lambda place: self.element(source, place), destination))
        are_arguments = all(buffer.space is Space.ARGUMENT for buffer in buffers)
        if alike and are_arguments and is_large(destination.type) and isinstance(launch := self.steps[-1], Launch):
            launch.is_plain_copy = True

    @contextmanager
    def collecting(self) -> Iterator[list[Step]]:
        """Gathers the steps that are made inside it, in place of appending them."""
        outer, self.steps = self.steps, []
        yield self.steps
        self.steps = outer

    @contextmanager
    def keeping(self, invariant: Iterable[Operand]) -> Iterator[None]:
        """For the body of a loop. Work on any other value stays inside it."""
        buffers = {value.buffer for value in invariant if isinstance(value, Region)}
        self._loops.append(_Loop(self.steps, buffers, set(current_assumptions().counters)))
        yield
        self._loops.pop()

    def is_invariant(self, value: Operand) -> bool:
        return isinstance(value, Region) and bool(self._loops) and self._loops[-1].keeps(value)


def _graph_of(function: Callable[[Node], Node], value: Operand) -> Graph:
    x = ops.input(type=value.type)
    return Graph([x], [function(x)])
