"""The lowering of one graph, nested or not: where each value lives, and a kernel for each fused group or lone op."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphc import ops
from graphc.analysis import Nest, find_nests, prologue_nodes
from graphc.analysis.stages import has_many_pieces, scrambles
from graphc.ir import Format, Graph, Kind, Node, TupleType, ancestors, dense_strides
from graphc.ir.graph import symbols_in
from graphc.ops.casts import is_optional_cast

from ..loops.index import Var, indices, variables
from ..memory.in_place import InPlacePlan
from ..memory.regions import Region
from .formulas import Formulas, Load, load
from .halos import wanted_halos
from .nest import NestTranslator
from .registry import Contraction, Inline, Standalone, lowering_of

if TYPE_CHECKING:
    from .lowering import Lowering, Operand


class Scope:
    def __init__(
        self,
        lowering: Lowering,
        graph: Graph,
        arguments: Sequence[Operand],
        homes: Sequence[Region | None],
        plan: InPlacePlan | None = None,
    ) -> None:
        """A fused group has no `plan`."""
        self._plan = plan
        self._lowering, self._graph, self._homes = lowering, graph, homes
        self._values: dict[Node, Any] = dict(zip(graph.inputs, arguments, strict=True))
        self._prologue = prologue_nodes(graph)
        self._items: dict[Node, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if node.op is ops.item:
                self._items[node.operands[0]].append(node)
        self._placed: dict[Node, Region] = {}
        for node, home in zip(graph.outputs, homes, strict=True):
            if home is not None:
                self._place(node, home)

    def _place(self, node: Node, home: Region) -> None:
        """Has `node` computed where it is wanted, and likewise what it is a plain reshape or an update of."""
        while node not in self._placed:
            self._placed[node] = home
            if node.op is ops.reshape and home.is_dense and node.operands[0].format is Format.DEFAULT:
                node = node.operands[0]
                home = home._replace(shape=node.shape, strides=dense_strides(node.shape))
            elif self._plan and (earlier := self._plan.predecessor(node)) is not None:
                node = earlier

    def _storage(self, node: Node) -> Region:
        return self._placed.get(node) or Region.of(node.tensor_type)

    def lower_each(self) -> list[Operand]:
        for image, halo in wanted_halos(self._graph).items():
            producer = image.operands[0] if image.op is ops.item else image
            if image not in self._placed and (producer is image or producer.op is ops.fused):
                self._placed[image] = self._lowering.haloed(image, halo)
        assert self._plan
        for node in self._plan.order:
            outer, self._lowering.subject = self._lowering.subject, node
            self._lower(node)
            self._lowering.subject = outer
        return self._outputs()

    def lower_fused(self) -> list[Operand]:
        self._unscramble()
        nests = find_nests(self._graph, tuning=self._lowering.target)
        needed = set(self._graph.outputs)
        for nest in nests:
            needed.update(
                read.source for stage in nest.stages.values() for read in stage.reads if read.source not in nest.stages
            )
        members = {member for nest in nests for member in nest.members}
        for node in self._graph.nodes:
            if node not in members or node.op.kind is Kind.CONTRACTION:
                needed.update(map(ops.beneath_views, node.operands))
        for nest in nests:
            self._lower_nest(nest, needed)
        return self._outputs()

    def _unscramble(self) -> None:
        """A transposed operand of a reshape that scrambles is copied first, to spare a division for each element."""
        for x in (node.operands[0] for node in self._graph.nodes if scrambles(node)):
            if isinstance(value := self._values.get(x), Region) and not value.is_dense and value.strides[-1] != 1:
                self._values[x] = Region.of(value.type)
                self._lowering.copy(value, self._values[x])

    def _outputs(self) -> list[Operand]:
        values = [self._value(node) for node in self._graph.outputs]
        for value, home in zip(values, self._homes):
            if home is not None:
                self._lowering.copy(value, home)
        return [home or value for value, home in zip(values, self._homes)]

    def _value(self, root: Node) -> Any:
        for node in ancestors([root], stop=self._values):
            self._lower(node)
        return self._values[root]

    def _lower_nest(self, nest: Nest, needed: set[Node]) -> None:
        lowering = self._lowering
        sources = [read.source for stage in nest.stages.values() for read in stage.reads]
        outside = {source: self._value(source) for source in sources if source not in nest.stages}
        results = {node: self._storage(node) for node in nest.stages if node in needed}
        operands = [] if nest.contraction is None else [self._value(x) for x in nest.contraction.operands]
        if any(node.size for node in results):
            translator = NestTranslator(
                nest,
                results,
                lambda x, place: lowering.element(outside[x], place) if x in outside else None,
                lowering.target,
            )
            if nest.contraction is None:
                lowering.run(translator.loop_nest())
            else:
                lowering_of(nest.contraction.op, Contraction).lower(
                    lowering, nest.contraction, operands, translator.epilogue
                )
        self._values.update(results)

    def _lower(self, node: Node) -> None:
        lowering, operands = self._lowering, [self._values[operand] for operand in node.operands]
        with node.site():
            if node.op is ops.item:
                value = operands[0][node.attrs.index]
            elif self._joins_prologue(node, operands):
                value = lowering.in_prologue(node, operands)
            elif self._is_view(node) and (strided := self._strided(node, lowering.region(operands[0]))):
                value = strided
            else:
                results = self._lower_op(node, operands)
                value = results if isinstance(node.type, TupleType) else results[0]
        self._values[node] = value

    def _is_view(self, node: Node) -> bool:
        return node.op.kind is Kind.VIEW and not (self._plan and node in self._plan.copied)

    def _joins_prologue(self, node: Node, operands: Sequence[object]) -> bool:
        """A view of the prologue does too, since the form in which it is stored is still open."""
        rearranges = node.op.kind is Kind.VIEW and node.op is not ops.broadcast
        is_light = node in self._prologue or rearranges or node.op is ops.iota or is_optional_cast(node)
        return is_light and all(isinstance(operand, Node) for operand in operands) and not symbols_in(node.attrs)

    def _strided(self, view: Node, source: Region) -> Region | None:
        if not view.size or not view.operands[0].size:  # an open view of nothing is empty in every call
            return Region.of(view.tensor_type)
        loops = variables(view.shape)
        element = Formulas(lambda x, place: None if x is view else load(source, place)).at(view, indices(loops))
        assert isinstance(element, Load)
        if not all(isinstance(atom, Var) for atom in element.offset.terms):
            return None
        strides = tuple(element.offset.terms.get(var, 0) for var in loops)
        return Region(source.buffer, source.dtype, view.shape, strides, element.offset.constant)

    def _lower_op(self, node: Node, operands: list[Operand]) -> Sequence[Operand]:
        lowering = self._lowering
        types = node.type.items if isinstance(node.type, TupleType) else (node.type,)
        parts = {item.attrs.index: item for item in self._items[node] if item in self._placed}
        homes = [self._placed.get(parts.get(index, node)) for index in range(len(types))]
        is_update = self._plan is not None and node in self._plan.wanted
        for result, position in self._plan.shared[node].items() if self._plan and is_update else ():
            if isinstance(operand := operands[position], Region):
                homes[result] = operand
        if node.op is ops.fused:
            return Scope(lowering, node.attrs.body, operands, homes).lower_fused()
        if node.op.kind is not Kind.OPAQUE and not is_update and not has_many_pieces(node):
            inputs = [ops.input(type=operand.type) for operand in node.operands]
            return Scope(lowering, Graph(inputs, [node.copy_onto(inputs)]), operands, homes).lower_fused()
        row = lowering_of(node.op, Standalone) if node.op.kind is Kind.OPAQUE else lowering_of(node.op, Inline).in_place
        assert row
        results = [home or Region.of(type) for home, type in zip(homes, types)]
        if isinstance(node.type, TupleType) or node.size:
            row.lower(lowering, node, operands, results)
        return [_checked(node, operands[0])] if node.op is ops.check_index else results


def _checked(check: Node, indices: Operand) -> Operand:
    """What has passed a check. If only 0 can, the kernels that wait for it need not read it."""
    is_zero = check.attrs.size == 1 and not check.attrs.negative and not check.ndim
    return ops.const(0, check.dtype) if is_zero else indices
