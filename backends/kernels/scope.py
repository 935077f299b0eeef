"""The lowering of one graph, nested or not: where each value lives, and a kernel for each fused group or lone op."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import Format, Graph, Kind, Node, TupleType, ancestors, dense_strides
from graphc.rewrite import Nest, find_nests, prologue_nodes

from ..cpu.collectives import COLLECTIVES
from ..cpu.serial import argsort_kernel, check_kernel, running_nest, scatter_nest
from ..loops.index import Var, indices, variables
from ..memory.regions import Region
from .context import Held, Workshop
from .control import lower_cond, lower_scan, lower_while
from .formulas import COMBINERS, Formulas, Load, load
from .halos import wanted_halos
from .nest import NestTranslator
from .products import lower_contraction
from .winograd import lower_winograd

_TUPLE_OPS = {ops.cond: lower_cond, ops.scan: lower_scan, ops.while_loop: lower_while, **COLLECTIVES}


class Scope:
    def __init__(
        self, shop: Workshop, graph: Graph, arguments: Sequence[Held], targets: Sequence[Region | None]
    ) -> None:
        self._shop, self._graph, self._targets = shop, graph, targets
        self._values: dict[Node, Any] = dict(zip(graph.inputs, arguments, strict=True))
        self._prologue = prologue_nodes(graph)
        self._items: dict[Node, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if node.op is ops.item:
                self._items[node.operands[0]].append(node)
        self._placed: dict[Node, Region] = {}
        for node, target in zip(graph.outputs, targets, strict=True):
            if target is not None:
                self._place(node, target)

    def _place(self, node: Node, target: Region) -> None:
        """Has `node` computed where it is wanted, and likewise what it is a plain reshape of."""
        self._placed.setdefault(node, target)
        if node.op is ops.reshape and target.is_dense and node.operands[0].format is Format.DEFAULT:
            shape = node.operands[0].shape
            self._place(node.operands[0], target._replace(shape=shape, strides=dense_strides(shape)))

    def _storage(self, node: Node) -> Region:
        return self._placed.get(node) or Region.of(node.tensor_type)

    def lower_each(self) -> list[Held]:
        for image, halo in wanted_halos(self._graph).items():
            producer = image.operands[0] if image.op is ops.item else image
            if image not in self._placed and producer.op not in _TUPLE_OPS:
                self._placed[image] = self._shop.haloed(image, halo)
        for node in self._graph.nodes:
            outer, self._shop.subject = self._shop.subject, node
            self._lower(node)
            self._shop.subject = outer
        return self._outputs()

    def lower_fused(self) -> list[Held]:
        nests = find_nests(self._graph)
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

    def _outputs(self) -> list[Held]:
        values = [self._value(node) for node in self._graph.outputs]
        for value, target in zip(values, self._targets):
            if target is not None:
                self._shop.copy(value, target)
        return [target or value for value, target in zip(values, self._targets)]

    def _value(self, root: Node) -> Any:
        for node in ancestors([root], stop=self._values):
            self._lower(node)
        return self._values[root]

    def _lower_nest(self, nest: Nest, needed: set[Node]) -> None:
        shop = self._shop
        sources = [read.source for stage in nest.stages.values() for read in stage.reads]
        outside = {source: self._value(source) for source in sources if source not in nest.stages}
        results = {node: self._storage(node) for node in nest.stages if node in needed}
        operands = [] if nest.contraction is None else [self._value(x) for x in nest.contraction.operands]
        if any(node.size for node in results):
            translator = NestTranslator(
                nest, results, lambda x, place: shop.element(outside[x], place) if x in outside else None
            )
            if nest.contraction is None:
                shop.run(translator.loop_nest())
            elif nest.contraction.op is ops.conv_winograd:
                lower_winograd(shop, nest.contraction, operands, translator.epilogue)
            else:
                lower_contraction(shop, nest.contraction, operands, translator.epilogue)
        self._values.update(results)

    def _lower(self, node: Node) -> None:
        shop, operands = self._shop, [self._values[operand] for operand in node.operands]
        with node.site():
            if node.op is ops.item:
                value = operands[0][node.attrs.index]
            elif node.op is ops.iota or self._is_settled(node, operands):
                value = shop.settle(node, operands)
            elif node.op.kind is Kind.VIEW and (strided := self._strided(node, shop.region(operands[0]))):
                value = strided
            elif isinstance(node.type, TupleType):
                value = self._lower_tuple(node, node.type, operands)
            else:
                value = self._lower_tensor(node, operands)
        self._values[node] = value

    def _is_settled(self, node: Node, operands: Sequence[Any]) -> bool:
        rearranges = node.op.kind is Kind.VIEW and node.op is not ops.broadcast
        return (node in self._prologue or rearranges) and all(isinstance(operand, Node) for operand in operands)

    def _strided(self, view: Node, source: Region) -> Region | None:
        if not view.size:
            return Region.of(view.tensor_type)
        loops = variables(view.shape)
        element = Formulas(lambda x, place: None if x is view else load(source, place)).at(view, indices(loops))
        assert isinstance(element, Load)
        if not all(isinstance(atom, Var) for atom in element.offset.terms):
            return None
        strides = tuple(element.offset.terms.get(var, 0) for var in loops)
        return Region(source.buffer, source.dtype, view.shape, strides, element.offset.constant)

    def _lower_tuple(self, node: Node, type: TupleType, operands: list[Held]) -> Sequence[Held]:
        placed = {item.attrs.index: self._placed[item] for item in self._items[node] if item in self._placed}
        if node.op is ops.fused:
            return Scope(
                self._shop, node.attrs.body, operands, list(map(placed.get, range(len(type.items))))
            ).lower_fused()
        if node.op not in _TUPLE_OPS:
            raise UnsupportedError(f"the native back end cannot run {node.op.name}; give the op an `expand`")
        results = [placed.get(index) or Region.of(item) for index, item in enumerate(type.items)]
        _TUPLE_OPS[node.op](self._shop, node, operands, results)
        return results

    def _lower_tensor(self, node: Node, operands: list[Held]) -> Held:
        shop = self._shop
        if node.op is ops.fused:
            return Scope(shop, node.attrs.body, operands, [self._placed.get(node)]).lower_fused()[0]
        if node.op.kind is not Kind.OPAQUE:
            inputs = [ops.input(type=operand.type) for operand in node.operands]
            return Scope(
                shop, Graph(inputs, [node.copy_onto(inputs)]), operands, [self._placed.get(node)]
            ).lower_fused()[0]
        if node.op is ops.check_index:
            if node.size:
                shop.run(check_kernel(node, shop.region(operands[0]), shop.report))
            return operands[0]
        result = self._storage(node)
        if not node.size:
            return result
        if node.op is ops.scatter:
            shop.copy(operands[0], result)
            updates, *index_regions = map(shop.region, operands[1:])
            if updates.type.size:
                shop.run(scatter_nest(node, result, updates, index_regions))
        elif node.op is ops.argsort:
            shop.run(argsort_kernel(node, result, shop.region(operands[0])))
        elif node.op in COMBINERS:
            shop.run(running_nest(node, result, shop.region(operands[0])))
        else:
            raise UnsupportedError(f"the native back end cannot run {node.op.name}; give the op an `expand`")
        return result
