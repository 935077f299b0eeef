"""Makes the shapes of a failing graph small."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from graphc import ops
from graphc.errors import GraphcError
from graphc.ir import Array, Graph, Literal, Node, Shape, TensorType

from .shrink import Case
from .surgery import mapped, work_of

_SHAPE_ATTRIBUTES = "shape", "sizes", "size"


class _Crop(NamedTuple):
    """Keeps `kept` elements from `start` on, along each axis of `size`; or only along `axis`, counted from the end."""

    size: int
    kept: int
    start: int
    axis: int | None

    def shape(self, shape: Shape) -> Shape:
        return tuple(self.kept if self._hits(axis, size) else size for axis, size in enumerate(shape, -len(shape)))

    def array(self, array: Array) -> Array:
        window = slice(self.start, self.start + self.kept)
        key = [window if self._hits(*axis) else slice(None) for axis in enumerate(array.shape, -array.ndim)]
        return array[(*key, ...)].copy()

    def node(self, node: Node, operands: list[Node], bodies: dict[str, Graph]) -> Node:
        attrs: dict[str, object] = dict(bodies)
        for name, value in node.attrs.items():
            if isinstance(value, Literal):
                attrs[name] = self.array(value.array)
            elif name in _SHAPE_ATTRIBUTES:
                attrs[name] = self.shape(value) if isinstance(value, tuple) else self.shape((value,))[0]
        return node.with_operands(operands, attrs)

    def type(self, type: TensorType) -> TensorType:
        return type.with_shape(self.shape(type.shape))

    def _hits(self, axis: int, size: int) -> bool:
        return size == self.size and self.axis in (None, axis)


def shrink_shapes(graph: Graph, inputs: list[Array], fails: Callable[[Graph, list[Array]], object]) -> Case:
    """The graph on smaller shapes, and the parts of the inputs on which `fails` still holds."""
    case = graph, inputs
    while smaller := next((candidate for candidate in _cropped(*case) if fails(*candidate)), None):
        case = smaller
    return case


def _cropped(graph: Graph, inputs: list[Array]) -> Iterator[Case]:
    sources = [*graph.inputs, *(node for node in graph.nodes if node.op is ops.constant)]
    axes = {(size, axis) for node in sources for axis, size in enumerate(node.shape, -node.ndim) if size > 1}
    every_axis: list[tuple[int, int | None]] = [(size, None) for size in sorted(dict(axes), reverse=True)]
    for size, axis in [*every_axis, *sorted(axes, reverse=True)]:
        half = (size + 1) // 2
        for kept, start in dict.fromkeys([(min(2, half), 0), (half, 0), (half, size - half), (size - 1, 0)]):
            crop, smaller = _Crop(size, kept, start, axis), graph
            with suppress(GraphcError):  # a reshape or a window no longer fits
                smaller = mapped(graph, crop.node, crop.type)
            if work_of(smaller) < work_of(graph):
                yield smaller, [crop.array(array) for array in inputs]
