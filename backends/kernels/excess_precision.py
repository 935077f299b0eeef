"""Takes up the offer of optional casts: what a pass has narrowed is computed in float32, where that is no slower.

Without dot instructions, narrow arithmetic only adds conversions, so all but the weights goes back to float32. With
them, what is stored stays narrow, and only the roundings inside a kernel go.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from graphc import ops
from graphc.analysis import prologue_nodes
from graphc.ir import FLOAT32, DType, Graph, Kind, Node, TupleType, is_half, nested_graphs
from graphc.ir.node import BUILT_IN_OPS
from graphc.ir.signature import in_body_of
from graphc.ops.casts import is_optional_cast
from graphc.target import Target

_SMALL = 8192
"""Such as a bias. A larger weight that is not multiplied, such as a table, stays narrow."""
_NEED_THEIR_BITS = ops.bitcast, ops.nextafter
_COMPARISONS = ops.equal, ops.not_equal, ops.less, ops.less_equal


class _Value(NamedTuple):
    node: Node
    is_loose: bool = False
    """Whether it stands for a narrow value that follows from an optional cast, and so may be wider."""


def with_excess_precision(graph: Graph, target: Target) -> Graph:
    dtypes = {node.dtype for node in graph.walk() if is_optional_cast(node) and is_half(node.dtype)}
    if not dtypes:
        return graph
    widening = _Widening({dtype for dtype in dtypes if target.dot_for(dtype)})
    return graph.with_outputs(map(_restored, widening.run(graph, list(map(_Value, graph.inputs))), graph.outputs))


def _restored(value: _Value, original: Node) -> Node:
    if value.node.dtype == original.dtype:
        return value.node
    with original.site():
        return ops.cast(value.node, dtype=original.dtype, inserted=True, optional=True)


def _widened(x: Node) -> Node:
    if not is_half(x.dtype):
        return x
    known = ops.value_of(x) if x.size == 1 else None
    return ops.cast(x, dtype=FLOAT32, inserted=True, optional=True) if known is None else ops.const(known, FLOAT32)


class _Widening:
    def __init__(self, stored_narrow: set[DType]) -> None:
        self._stored_narrow = stored_narrow

    def run(self, graph: Graph, arguments: Sequence[_Value], in_kernel: bool = False) -> list[_Value]:
        built: dict[Node, Any] = dict(zip(graph.inputs, arguments))
        weights = prologue_nodes(graph)
        for node in graph.nodes:
            operands = [built[operand] for operand in node.operands]
            with node.site():
                if node.op is ops.item:
                    built[node] = operands[0][node.attrs.index]
                elif node.op is ops.fused or (isinstance(node.type, TupleType) and nested_graphs(node)):
                    results = (
                        self._fused(node, operands, weights) if node.op is ops.fused else self._holder(node, operands)
                    )
                    built[node] = results if isinstance(node.type, TupleType) else results[0]
                elif isinstance(node.type, TupleType):
                    built[node] = self._several(node, operands)
                else:
                    built[node] = self._plain(node, operands, node in weights, in_kernel)
        return [built[output] for output in graph.outputs]

    def _plain(self, node: Node, operands: Sequence[_Value], is_weight: bool, in_kernel: bool) -> _Value:
        narrows = is_optional_cast(node) and is_half(node.dtype)
        if not (narrows or any(x.is_loose for x in operands)):
            return _Value(node.with_operands([x.node for x in operands]))
        is_loose = is_half(node.dtype) and (narrows or node.op not in (ops.cast, *_NEED_THEIR_BITS))
        is_stored = node.op.kind is Kind.CONTRACTION or not in_kernel
        # One side may have been rounded on its way, as when it was stored, and must still equal the other.
        compares = node.op in _COMPARISONS and all(x.size != 1 or x.op is not ops.constant for x in node.operands)
        if is_weight or _keeps_its_dtypes(node) or compares or (is_stored and self._touches_stored(node)):
            return _Value(_on_restored(node, operands), is_loose)
        if node.op is ops.cast:
            return _Value(ops.astype(operands[0].node, FLOAT32 if narrows else node.dtype), is_loose)
        if node.op.kind is Kind.VIEW or node.op in (ops.gather, ops.reformat):
            return _Value(node.with_operands([x.node for x in operands]), is_loose)
        return _Value(node.with_operands([_widened(x.node) for x in operands]), is_loose)

    def _touches_stored(self, node: Node) -> bool:
        values = node.operands if isinstance(node.type, TupleType) else (node, *node.operands)
        return any(x.dtype in self._stored_narrow for x in values)

    def _several(self, node: Node, operands: Sequence[_Value]) -> list[_Value]:
        if _keeps_its_dtypes(node) or self._touches_stored(node) or not any(x.is_loose for x in operands):
            return list(map(_Value, ops.unpack(_on_restored(node, operands))))
        results = ops.unpack(node.with_operands([_widened(x.node) for x in operands]))
        return [_Value(new, new.dtype != old.dtype) for new, old in zip(results, ops.unpack(node))]

    def _fused(self, node: Node, operands: Sequence[_Value], weights: set[Node]) -> list[_Value]:
        """Inside a kernel nothing is known to be a weight, so one is widened outside."""
        body = node.attrs.body
        if not (any(x.is_loose for x in operands) or any(map(is_optional_cast, body.nodes))):
            return list(map(_Value, ops.unpack(node.with_operands([x.node for x in operands]))))
        multiplied = {
            ops.beneath_views(x) for each in body.nodes if each.op.kind is Kind.CONTRACTION for x in each.operands
        }
        given = [
            _Value(_widened(x.node), True) if self._widens_outside(x.node, own in multiplied, old in weights) else x
            for x, own, old in zip(operands, body.inputs, node.operands)
        ]
        inputs = [_Value(ops.input(type=x.node.type), x.is_loose) for x in given]
        results = self.run(body, inputs, in_kernel=True)
        outputs = [
            _restored(x, old) if old.dtype in self._stored_narrow else x.node for x, old in zip(results, body.outputs)
        ]
        kernel = node.with_operands(
            [x.node for x in given], {"body": body.with_outputs(outputs, [x.node for x in inputs])}
        )
        return [_Value(result, x.is_loose) for result, x in zip(ops.unpack(kernel), results)]

    def _widens_outside(self, x: Node, is_multiplied: bool, is_weight: bool) -> bool:
        if not is_half(x.dtype):
            return False
        return x.dtype not in self._stored_narrow if is_multiplied else is_weight and x.ndim > 0 and x.size <= _SMALL

    def _holder(self, node: Node, operands: Sequence[_Value]) -> list[_Value]:
        """Carries and results keep their types. What is only read comes in as it is."""
        graphs = nested_graphs(node)
        if (
            node.op not in (ops.scan, ops.while_loop, ops.cond, ops.with_sizes, ops.call, ops.remat)
            or "backward" in graphs
        ):
            return list(map(_Value, ops.unpack(_on_restored(node, operands))))
        carried = len(node.attrs.body.outputs) if node.op is ops.while_loop else node.attrs.get("carries", 0)
        carried += node.attrs.get("sequences", 0)
        given = [
            _Value(_restored(x, old), x.is_loose) if at < carried else x
            for at, (x, old) in enumerate(zip(operands, node.operands))
        ]
        with in_body_of(node):
            for name, graph in graphs.items():
                pairs = zip(graph.inputs, given[len(given) - len(graph.inputs) :])
                inputs = [
                    _Value(ops.input(type=own.tensor_type.with_dtype(x.node.dtype)), x.is_loose) for own, x in pairs
                ]
                outputs = map(_restored, self.run(graph, inputs), graph.outputs)
                graphs[name] = graph.with_outputs(outputs, [x.node for x in inputs])
        return list(map(_Value, ops.unpack(node.with_operands([x.node for x in given], graphs))))


def _keeps_its_dtypes(node: Node) -> bool:
    is_foreign = node.op.effect or node.op not in BUILT_IN_OPS or bool(nested_graphs(node))
    return node.op in _NEED_THEIR_BITS or (node.op.kind is Kind.OPAQUE and is_foreign)


def _on_restored(node: Node, operands: Sequence[_Value]) -> Node:
    return node.with_operands(list(map(_restored, operands, node.operands)))
