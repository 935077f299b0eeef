"""Replaces each complex value by two real ones, so that no pass and no back end has to compute with it.

A graph keeps its signature. A complex input is read through `as_pairs`, and a complex output is made by `from_pairs`;
neither moves any memory. The graphs of its loops and branches take and give the parts one after the other.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphc import ops
from graphc.errors import DTypeError
from graphc.ir import BOOL, Array, Graph, Kind, Node, Op, TupleType, is_complex, nested_graphs, real_dtype
from graphc.ir.sizes import assuming
from graphc.ops.slicing import span_of

from . import arithmetic, functions
from .arithmetic import Parts

_Value: TypeAlias = "Node | Parts | list[Node | Parts]"
"""A node with several results has a list."""


def split_complex(graph: Graph) -> Graph:
    """The graph itself if it has no complex value."""
    if not _has_complex(graph):
        return graph
    with assuming(None):
        splitter = _Splitter()
        arguments = [splitter.parts(ops.as_pairs(node)) if _is_complex(node) else node for node in graph.inputs]
        outputs = []
        for value, node in zip(splitter.inline(graph, arguments), graph.outputs):
            with node.site():
                outputs.append(ops.in_format(splitter.whole(value), node.format))
    return graph.with_outputs(outputs)


def with_real_signature(graph: Graph) -> Graph:
    """As `split_complex`, but the graph takes and gives pairs in place of complex arrays."""
    if not _has_complex(graph):
        return graph
    with assuming(None):
        splitter = _Splitter()
        inputs = [
            ops.input(type=ops.as_pairs(x).type, name=x.attrs.name) if _is_complex(x) else x for x in graph.inputs
        ]
        arguments = [new if new is old else splitter.parts(new) for new, old in zip(inputs, graph.inputs)]
        outputs = [splitter.pairs(y) if isinstance(y, Parts) else y for y in splitter.inline(graph, arguments)]
    return graph.with_outputs(outputs, inputs)


def as_reals(arrays: Iterable[Array]) -> list[Array]:
    """What the graph of `with_real_signature` has in place of these."""
    return [ops.as_pairs.evaluate(array) if np.iscomplexobj(array) else array for array in arrays]


def _is_complex(node: Node) -> bool:
    types = node.type.items if isinstance(node.type, TupleType) else (node.type,)
    return any(is_complex(type.dtype) for type in types)


def _has_complex(graph: Graph) -> bool:
    return any(map(_is_complex, graph.inputs)) or any(map(_is_complex, graph.walk()))


def _flat(values: Iterable[Any]) -> list[Node]:
    return [node for value in values for node in (value if isinstance(value, Parts) else [value])]


def _grouped(nodes: Iterable[Node], like: Iterable[Any]) -> list[Node | Parts]:
    """Undoes `_flat`. Each of `like` has the dtype of one value."""
    rest = iter(nodes)
    return [Parts(next(rest), next(rest)) if is_complex(model.dtype) else next(rest) for model in like]


class _Splitter:
    def __init__(self) -> None:
        self._pairs: dict[Parts, Node] = {}
        """The array that the parts were read from, which saves interleaving them again."""

    def parts(self, pairs: Node) -> Parts:
        parts = Parts(*(ops.reshape_to(span_of(pairs, -1, part, 1), pairs.shape[:-1]) for part in range(2)))
        self._pairs[parts] = pairs
        return parts

    def pairs(self, parts: Parts) -> Node:
        return self._pairs[parts] if parts in self._pairs else ops.stack(parts, -1)

    def whole(self, value: Any) -> Node:
        return ops.from_pairs(self.pairs(value)) if isinstance(value, Parts) else value

    def inline(self, graph: Graph, arguments: Sequence[_Value]) -> list[Any]:
        values: dict[Node, _Value] = dict(zip(graph.inputs, arguments, strict=True))
        for node in graph.nodes:
            with node.site():
                values[node] = self._split(node, [values[operand] for operand in node.operands])
        return [values[node] for node in graph.outputs]

    def _split(self, node: Node, operands: list[Any]) -> _Value:
        op, bodies = node.op, nested_graphs(node)
        if op is ops.item and isinstance(operands[0], list):
            return operands[0][node.attrs.index]
        if not any(map(_is_complex, (node, *node.operands))) and not any(map(_has_complex, bodies.values())):
            return node.with_operands(operands)
        if op is ops.as_pairs:
            return self.pairs(*operands)
        if op is ops.from_pairs:
            return self.parts(*operands)
        if (op.expand and op not in _FORMULAS) or op is ops.fused:
            results = self.inline(_definition(node), operands)
            return results if isinstance(node.type, TupleType) else results[0]
        if bodies:
            return _with_split_bodies(node, operands)
        if op in _FORMULAS:
            result = _FORMULAS[op](*operands, **node.attrs)
        elif op in _ON_EACH_PART or op.kind is Kind.VIEW or (op is ops.scatter and node.attrs.mode in ("set", "add")):
            each = ([x[part] if isinstance(x, Parts) else x for x in operands] for part in range(2))
            result = Parts(*(node.copy_onto(own) for own in each))
        else:
            error = DTypeError(f"{op.name} does not take complex numbers; apply it to .real and .imag")
            error.origin = node.origin
            raise error
        if isinstance(result, Parts):
            return Parts(*(ops.broadcast_to(part, node.shape) for part in result))
        return ops.broadcast_to(result, node.shape)


def _definition(node: Node) -> Graph:
    if node.op.expand is None:
        return node.attrs.body
    inputs = [ops.input(type=x.type) for x in node.operands]
    results = node.op.expand(*inputs, **node.attrs)
    return Graph(inputs, [results] if isinstance(results, Node) else results)


def _with_split_bodies(node: Node, operands: list[Any]) -> _Value:
    attrs: dict[str, object] = {name: _split_body(body) for name, body in nested_graphs(node).items()}
    if node.op is ops.scan:
        carries, sequences = node.attrs.carries, node.attrs.sequences
        attrs["carries"] = len(_flat(operands[:carries]))
        attrs["sequences"] = len(_flat(operands[carries : carries + sequences]))
    assert isinstance(node.type, TupleType)
    return _grouped(ops.unpack(node.with_operands(_flat(operands), attrs)), node.type.items)


def _split_body(body: Graph) -> Graph:
    inputs = []
    for node in body.inputs:
        part = node.tensor_type.with_dtype(real_dtype(node.dtype))
        inputs += [ops.input(type=part), ops.input(type=part)] if _is_complex(node) else [node]
    outputs = _flat(_Splitter().inline(body, _grouped(inputs, body.inputs)))
    return Graph(inputs, outputs, name=body.name, conditions=body.conditions, hints=body.hints)


def _constant(*, value: Any) -> Parts:
    return Parts(ops.const(value.array.real), ops.const(value.array.imag))


def _cast(x: Node | Parts, *, dtype: np.dtype[Any], **attrs: object) -> Node | Parts:
    if not isinstance(x, Parts):
        return Parts(ops.astype(x, real_dtype(dtype)), ops.const(0, real_dtype(dtype)))
    return ~arithmetic.is_zero(x) if dtype == BOOL else Parts(*(ops.astype(part, real_dtype(dtype)) for part in x))


def _pad(z: Parts, *, value: complex, **attrs: object) -> Parts:
    return Parts(ops.pad(z.re, value=value.real, **attrs), ops.pad(z.im, value=value.imag, **attrs))


def _multiplied_in_turn(z: Parts) -> tuple[Parts, Parts]:
    """The product along the first axis, and each product on the way to it."""
    one = [ops.full(z.re.shape[1:], value, z.re.dtype) for value in (1, 0)]
    inputs = [ops.input(type=one[0].type) for _ in range(4)]
    body = Graph(inputs, [*arithmetic.multiply(Parts(*inputs[:2]), Parts(*inputs[2:]))] * 2, name="multiply")
    results = ops.unpack(ops.scan(*one, *z, body=body, length=z.re.shape[0], carries=2, sequences=2))
    return Parts(*results[:2]), Parts(*results[2:])


def _prod(z: Parts, *, axes: tuple[int, ...], keepdims: bool) -> Parts:
    shape, kept = z.re.shape, [axis for axis in range(z.re.ndim) if axis not in axes]
    merged = math.prod(shape[axis] for axis in axes), *(shape[axis] for axis in kept)
    product, _ = _multiplied_in_turn(
        Parts(*(ops.reshape(ops.transpose(x, axes=[*axes, *kept]), shape=merged) for x in z))
    )
    return Parts(*(ops.expand_dims(part, axes) for part in product)) if keepdims else product


def _cumprod(z: Parts, *, axis: int) -> Parts:
    _, products = _multiplied_in_turn(Parts(*(ops.move_axis(part, axis, 0) for part in z)))
    return Parts(*(ops.move_axis(part, 0, axis) for part in products))


def _after(x: Node | Parts, event: Node | Parts) -> Node | Parts:
    first = _flat([event])[0]
    return Parts(ops.after(x.re, first), ops.after(x.im, first)) if isinstance(x, Parts) else ops.after(x, first)


_ON_EACH_PART = {
    *(ops.add, ops.sub, ops.neg, ops.rint, ops.where, ops.reformat),
    *(ops.concat, ops.update_slice, ops.gather, ops.sum, ops.cumsum),
}

_FORMULAS: dict[Op, Callable[..., Node | Parts]] = {
    ops.constant: _constant,
    ops.cast: _cast,
    ops.make_complex: Parts,
    ops.real: lambda z: z.re,
    ops.imag: lambda z: z.im,
    ops.pad: _pad,
    ops.after: _after,
    ops.equal: lambda a, b: ops.equal(a.re, b.re) & ops.equal(a.im, b.im),
    ops.not_equal: lambda a, b: ops.not_equal(a.re, b.re) | ops.not_equal(a.im, b.im),
    ops.mul: arithmetic.multiply,
    ops.div: arithmetic.divide,
    ops.reciprocal: arithmetic.reciprocal,
    ops.abs: arithmetic.magnitude,
    ops.sign: arithmetic.sign,
    ops.matmul: arithmetic.matmul,
    ops.prod: _prod,
    ops.cumprod: _cumprod,
    ops.pow: functions.power,
    ops.exp2: lambda z: functions.exp(functions.scaled(z, math.log(2))),
    ops.log2: lambda z: functions.scaled(functions.log(z), 1 / math.log(2)),
    ops.log10: lambda z: functions.scaled(functions.log(z), 1 / math.log(10)),
    ops.log1p: lambda z: functions.log(Parts(z.re + 1, z.im)),
    **{
        getattr(ops, name): getattr(functions, name)
        for name in (
            *("sqrt", "exp", "expm1", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
            *("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"),
        )
    },
}
