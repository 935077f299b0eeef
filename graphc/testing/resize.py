"""Makes the shapes of a failing graph small."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from graphc import ops
from graphc.errors import GraphcError
from graphc.ir import Array, Graph, Literal, Node, Shape, TensorType, specialize
from graphc.ir.signature import admits, signature_of, sizes_of_call
from graphc.ir.sizes import Dim, is_open, substitute

from .shrink import Case
from .surgery import mapped, work_of

SHAPE_ATTRIBUTES = "shape", "sizes", "size", "length"


class _Crop(NamedTuple):
    """Keeps `kept` elements from `start` on, along each axis of `size`; or only along `axis`, counted from the end."""

    size: int
    kept: int
    start: int
    axis: int | None

    def shape(self, shape: Shape) -> Shape:
        return tuple(self.kept if self._hits(axis, size) else size for axis, size in enumerate(shape, -len(shape)))

    def array(self, array: Array, declared: Shape) -> Array:
        window = slice(self.start, self.start + self.kept)
        key = [window if self._hits(*axis) else slice(None) for axis in enumerate(declared, -array.ndim)]
        return array[(*key, ...)].copy()

    def node(self, node: Node, operands: list[Node], bodies: dict[str, Graph]) -> Node:
        attrs: dict[str, object] = dict(bodies)
        for name, value in node.attrs.items():
            if isinstance(value, Literal):
                attrs[name] = self.array(value.array, value.array.shape)
            elif name in SHAPE_ATTRIBUTES:
                attrs[name] = self.shape(value) if isinstance(value, tuple) else self.shape((value,))[0]
        return node.with_operands(operands, attrs)

    def type(self, type: TensorType) -> TensorType:
        return type.with_shape(self.shape(type.shape))

    def _hits(self, axis: int, size: int) -> bool:
        return size == self.size and self.axis in (None, axis)


def shrink_shapes(graph: Graph, inputs: list[Array], fails: Callable[[Graph, list[Array]], object]) -> Case:
    """The graph on smaller shapes, and the parts of the inputs on which `fails` still holds."""
    case = graph, inputs
    while smaller := next(
        (candidate for candidate in chain(_less_open(*case), _cropped(*case)) if fails(*candidate)), None
    ):
        case = smaller
    return case


def _less_open(graph: Graph, inputs: list[Array]) -> Iterator[Case]:
    """The same graph with an open size made smaller, and then with one fixed."""
    sizes, signature = sizes_of_call(graph, [array.shape for array in inputs]), signature_of(graph)
    for name, value in sizes.items():
        for less in sorted({1, value // 2, value - 1} & set(range(value))):
            shapes = [tuple(substitute(size, sizes | {name: less}) for size in node.shape) for node in graph.inputs]
            if admits(signature, shapes) and all(size >= 0 for shape in shapes for size in shape):
                yield graph, [_fitted(array, shape) for array, shape in zip(inputs, shapes)]
    for name, value in sizes.items():
        yield specialize(graph, {name: value}), inputs


def _is_long(size: Dim) -> bool:
    return not is_open(size) and size > 1


def _fitted(array: Array, shape: Shape) -> Array:
    key: Any = (*map(slice, shape), ...)
    return np.resize(array[key], list(shape))


def _cropped(graph: Graph, inputs: list[Array]) -> Iterator[Case]:
    sources = [*graph.inputs, *(node for node in graph.nodes if node.op is ops.constant)]
    axes = {(size, axis) for node in sources for axis, size in enumerate(node.shape, -node.ndim) if _is_long(size)}
    every_axis: list[tuple[int, int | None]] = [(size, None) for size in sorted(dict(axes), reverse=True)]
    for size, axis in [*every_axis, *sorted(axes, reverse=True)]:
        half = (size + 1) // 2
        for kept, start in dict.fromkeys([(min(2, half), 0), (half, 0), (half, size - half), (size - 1, 0)]):
            crop, smaller = _Crop(size, kept, start, axis), graph
            with suppress(GraphcError):  # a reshape or a window no longer fits
                smaller = mapped(graph, crop.node, crop.type)
            if work_of(smaller) < work_of(graph):
                yield smaller, [crop.array(array, node.shape) for array, node in zip(inputs, graph.inputs)]
