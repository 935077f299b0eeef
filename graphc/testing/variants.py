"""Graphs like a given one, in other shapes and dtypes: where a rule that suits one model goes wrong."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import numpy as np

from graphc import ops
from graphc.errors import GraphcError
from graphc.ir import DType, Graph, Node, Shape, TensorType, is_float, verify

from .resize import SHAPE_ATTRIBUTES

_Axis: TypeAlias = tuple[Node, int]

_DTYPES = tuple(map(np.dtype, ("int32", "float64", "uint8", "float16", "float32", "int64", "bool")))
_SMALL_SIZES = 3, 4, 5, 2, 6, 7
_MAX_SUBSETS = 300


def other_dtypes(graph: Graph) -> Iterator[Graph]:
    """With all the inputs and constants of one dtype in another."""
    own = dict.fromkeys(node.dtype for node in graph.inputs)
    for old, new in itertools.product(sorted(own, key=lambda dtype: not is_float(dtype)), _DTYPES):
        if old != new:
            yield from _retyped(graph, partial(_in_dtype, old, new))


def other_shapes(graph: Graph) -> Iterator[Graph]:
    """With axes that were equal made unequal, longer, or of length 1; and with one axis more or less."""
    groups = _axes_by_size(graph)
    spare = max([4, *groups]) + 1
    kinds = [_resized(graph, size, axes, to) for size, axes in groups.items() for to in (spare + 1 - spare % 2, 1)]
    kinds.append(_reranked(graph, spare))
    return (variant for row in itertools.zip_longest(*kinds) for variant in row if variant)


def in_small_sizes(graph: Graph) -> Iterator[Graph]:
    """The graph with short axes, equal where they were, if its ops allow that."""
    sizes = dict(zip(sorted(_axes_by_size(graph).keys() - {0, 1}), itertools.cycle(_SMALL_SIZES)))
    return _retyped(graph, lambda x: x.tensor_type.with_shape([sizes.get(n, n) for n in x.shape]), sizes)


def _sources(graph: Graph) -> list[Node]:
    return [*graph.inputs, *(node for node in graph.nodes if node.op is ops.constant and node.size > 1)]


def _axes_by_size(graph: Graph) -> dict[int, list[_Axis]]:
    groups: dict[int, list[_Axis]] = {}
    for node in _sources(graph):
        for axis, size in enumerate(node.shape):
            groups.setdefault(size, []).append((node, axis))
    return groups


def _in_dtype(old: DType, new: DType, source: Node) -> TensorType:
    return source.tensor_type.with_dtype(new) if source.dtype == old else source.tensor_type


def _resized(graph: Graph, size: int, axes: list[_Axis], to: int) -> Iterator[Graph]:
    """Which axes have to stay equal is left for the ops to say."""

    def retype(chosen: tuple[_Axis, ...], source: Node) -> TensorType:
        return source.tensor_type.with_shape([to if (source, i) in chosen else n for i, n in enumerate(source.shape)])

    some = (chosen for count in range(1, len(axes)) for chosen in itertools.combinations(axes, count))
    for chosen in (*itertools.islice(some, _MAX_SUBSETS), tuple(axes)) if size != to else ():
        with_attributes = _retyped(graph, partial(retype, chosen), {size: to})
        yield from itertools.islice(itertools.chain(_retyped(graph, partial(retype, chosen)), with_attributes), 1)


def _reranked(graph: Graph, size: int) -> Iterator[Graph]:
    def retype(chosen: tuple[Node, ...], change: Callable[[Shape], Shape], source: Node) -> TensorType:
        return TensorType(source.dtype, change(source.shape)) if source in chosen else source.tensor_type

    for chosen in dict.fromkeys([graph.inputs, *((node,) for node in graph.inputs)]):
        yield from _retyped(graph, partial(retype, chosen, lambda shape: (size, *shape)))
        yield from _retyped(graph, partial(retype, chosen, lambda shape: shape[1:]))


def _retyped(
    graph: Graph, retype: Callable[[Node], TensorType], sizes: Mapping[int, int] | None = None
) -> Iterator[Graph]:
    """The graph on inputs and constants of other types, if it is then valid. `sizes` are replaced in attributes."""
    sizes, built = sizes or {}, {node: node.with_operands([], {"type": retype(node)}) for node in graph.inputs}
    with suppress(GraphcError, IndexError), np.errstate(all="ignore"):
        for node in graph.nodes:
            attrs = dict(node.attrs)
            if node.op is ops.constant:
                type = retype(node) if node.size > 1 else retype(node).with_shape(node.shape)
                attrs["value"] = np.resize(node.attrs.value.array, type.shape).astype(type.dtype)
            for name in attrs.keys() & SHAPE_ATTRIBUTES:
                old = attrs[name]
                attrs[name] = tuple(sizes.get(n, n) for n in old) if isinstance(old, tuple) else sizes.get(old, old)
            with node.site():
                built[node] = node.op(*(built[operand] for operand in node.operands), **attrs)
        variant = graph.with_outputs([built[x] for x in graph.outputs], [built[x] for x in graph.inputs])
        verify(variant)
        yield variant
