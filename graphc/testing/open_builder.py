"""A builder whose shapes may be open, and the recipes that only such shapes call for."""

import math
from collections.abc import Callable, Sequence
from random import Random

from graphc import ops
from graphc.errors import OpenSizeError, ShapeError, UnsupportedError
from graphc.ir import BOOL, INT64, DType, Node, Shape, TensorType, ancestors, is_float
from graphc.ir.sizes import Assumptions, Dim, current_assumptions, is_open, least, substitute, symbol, symbols_of
from graphc.ir.sizes.polynomial import of_atom
from graphc.ops.elementwise import ANY, FLOATS
from graphc.ops.open_sizes import with_bound_sizes
from graphc.transforms.vjp import backpropagate

from .builder import Builder

_HINTS = 1, 2, 5, 16, 100, 512, 4096
_EXAMPLE_COUNT = 4
_TABLE = 37


def random_assumptions(rng: Random) -> Assumptions:
    """One to three symbols. A graph that is built under these is valid for their examples, if for nothing else."""
    names = sorted(symbols_of(*map(symbol, "nmk"[: rng.choice([1, 2, 2, 3])])))
    hints = {name: rng.choice(_HINTS) for name in names if rng.random() < 0.6}
    return Assumptions(hints=hints, examples=dict(zip(names, rng.sample([5, 6, 8, 12], 3))), records=True)


class OpenBuilder(Builder):
    """It works under `random_assumptions`."""

    def __init__(self, rng: Random, dtypes: Sequence[str], *, reuse: float, given: Sequence[Node] | None = None):
        super().__init__(rng, dtypes, reuse=reuse, given=given)
        self._assumptions = current_assumptions()
        self._earlier_bindings = len(self._assumptions.bindings)

    def layer(self) -> list[Node]:
        """What the recipes for single ops would seldom or never put together."""
        return self.rng.choice(_LAYERS)(self)

    def example(self, size: Dim) -> int:
        return substitute(size, dict.fromkeys(symbols_of(size), _EXAMPLE_COUNT) | self._assumptions.examples)

    def symbol(self) -> Dim:
        return of_atom(self.rng.choice(list(self._assumptions.examples)))

    def size(self) -> Dim:
        if self.chance(0.55):
            return super().size()
        n, m = self.symbol(), self.symbol()
        return n if self.chance(0.85) else self.rng.choice([n + 1, 2 * n, n + m, n * m, (n + 1) // 2, least(n, 4)])

    def span(self, size: Dim) -> slice:
        if self.chance(0.5) or not (is_open(size) or self.chance(0.3)):
            return slice(None) if is_open(size) else super().span(size)
        start, stop = (self.rng.choice([None, None, None, 1, 2, 5, -1, -3, size // 2, self.symbol()]) for _ in range(2))
        return slice(start, stop, self.rng.choice([1, 1, 1, 2, 3, -1, -2]))

    def indices(self, size: Dim, shape: Shape) -> Node:
        """If an open axis is empty, they are out of its bounds."""
        if not is_open(size):
            return super().indices(size, shape)
        inside = self.exactly(INT64, shape) % size
        return inside - size if self.chance(0.4) else inside

    def constant(self, dtype: DType, shape: Sequence[Dim]) -> Node:
        """With an open shape, a table that repeats."""
        if not is_open(*shape):
            return super().constant(dtype, shape)
        places = ops.reshape_to(ops.iota(size=math.prod(shape)), shape) % _TABLE
        return ops.gather(super().constant(dtype, [_TABLE]), places, axis=0)

    def closed(self, outputs: Sequence[Node]) -> list[Node]:
        """A body's results cannot have the sizes that it binds, so such a one is cut or padded."""
        own = list(self._assumptions.bindings)[self._earlier_bindings :]
        if self._closed:
            outputs = [x if symbols_of(*x.shape).isdisjoint(own) else _first_elements(x) for x in outputs]
        return with_bound_sizes(outputs, self._earlier_bindings)

    def _new(self, dtype: DType, shape: Shape) -> Node:
        """Some inputs of fixed shapes are weights, so that a prologue meets open sizes."""
        if not symbols_of(*shape) <= self._assumptions.examples.keys():
            return self.constant(dtype, shape)
        node = super()._new(dtype, shape)
        if node.op is ops.input and not is_open(*shape) and len(self.inputs) % 3 == 0:
            node = self.inputs[-1] = node.with_operands([], {"stable": True})
        return node


def _first_elements(x: Node) -> Node:
    return ops.slice_axis(ops.pad(ops.reshape_to(x, [x.size]), padding=[(0, 3)]), 0, 0, 3)


def _reshuffled(b: OpenBuilder) -> list[Node]:
    x = b.some(ANY, 2)
    return [ops.reshape(x, shape=b.rng.sample(x.shape, x.ndim))]


def _split_axis(b: OpenBuilder) -> list[Node]:
    """It requires that the parts divide the axis, unless the axis is padded first."""
    axis, parts = b.axis(x := b.some(ANY, 1, 3)), b.rng.choice([2, 2, 3, 4])
    if b.chance(0.7):
        x = ops.pad(x, padding=[(0, -size % parts * (a == axis)) for a, size in enumerate(x.shape)])
    pair = [x.shape[axis] // parts, parts][:: b.rng.choice([1, -1])]
    return [ops.reshape(x, shape=[*x.shape[:axis], *pair, *x.shape[axis + 1 :]])]


def _padded_by_a_size(b: OpenBuilder) -> list[Node]:
    axis, pair = b.axis(x := b.some(ANY, 1)), b.rng.sample([b.symbol(), b.rng.choice([0, 1, b.symbol()])], 2)
    return [ops.pad(x, padding=[tuple(pair) if a == axis else (0, 0) for a in range(x.ndim)], value=1)]


def _shifted(b: OpenBuilder) -> list[Node]:
    """Two slices whose sizes are equal, though they are reached in two ways."""
    axis, by = b.axis(x := b.some(ANY, 1)), b.rng.randint(1, 3)
    early, late = ops.slice_axis(x, axis, None, -by), ops.slice_axis(x, axis, by, None)
    return [ops.maximum(early, late) if b.chance(0.5) else ops.concat(late, ops.slice_axis(x, axis, 0, by), axis=axis)]


def _gradients(b: OpenBuilder) -> list[Node]:
    y = b.some(FLOATS)
    floats = [x for x in ancestors([y])[:-1] if isinstance(x.type, TensorType) and is_float(x.dtype)]
    try:
        found = backpropagate([y], [b.exactly(y.dtype, y.shape)], b.rng.sample(floats, min(len(floats), 2)))
    except OpenSizeError:
        raise
    except UnsupportedError:  # some op has no gradient
        return []
    return [gradient for gradient in found if gradient is not None]


def _selected(b: OpenBuilder) -> list[Node]:
    """The parts of an array that a mask picks along an axis."""
    axis = b.axis(x := b.some(ANY, 1, 3))
    return [ops.gather(x, ops.flat_nonzero(b.exactly(BOOL, [x.shape[axis]])), axis=axis)]


def _counted(b: OpenBuilder) -> list[Node]:
    """A size that is read from an integer, with a bound or without."""
    x = b.some(ANY, 1, 3)
    count = ops.size_from(b.exactly(INT64, ()) & 15, b.rng.choice([15, None]))
    if b.chance(0.5):
        axis, (start, stop) = b.axis(x), b.rng.sample([count, None], 2)
        return [ops.slice_axis(x, axis, start, stop)]
    return [ops.broadcast(x, shape=[count, *x.shape])]


def _dense_layer(b: OpenBuilder) -> list[Node]:
    """Constant weights, wide enough for whole tiles and their tails."""
    x = b.some(FLOATS, 2, 3)
    if is_open(x.shape[-1]):
        x = b.exactly(x.dtype, (*x.shape[:-1], b.rng.choice([3, 16, 40])))
    width = b.rng.choice([10, 16, 48, 70])
    return [ops.relu(x @ b.constant(x.dtype, (x.shape[-1], width)) + b.constant(x.dtype, [width]))]


def _image_layer(b: OpenBuilder) -> list[Node]:
    """A 3 x 3 convolution with the channels that Winograd's algorithm asks for, or a depthwise one."""
    x = b.some(FLOATS, 4)
    if is_open(x.shape[1]) or x.shape[1] < 16:
        size = [b.symbol() if b.chance(0.7) else b.rng.randint(3, 9) for _ in range(2)]
        x = b.exactly(x.dtype, (b.rng.choice([1, 2, b.symbol()]), b.rng.choice([16, 24, 32]), *size))
    channels, padding = x.shape[1], b.rng.choice([0, 1, 1])
    if b.chance(0.25):
        return [ops.conv(x, b.constant(x.dtype, (channels, 1, 3, 3)), padding=padding, groups=channels)]
    weight = b.constant(x.dtype, (b.rng.choice([16, 20, 32]), channels, 3, 3))
    if x.dtype.itemsize >= 4 and b.chance(0.4):
        return [ops.conv_winograd(x, weight, padding=padding, tile=b.rng.choice([2, 4]))]
    return [ops.relu(ops.conv(x, weight, padding=padding))]


def _attention(b: OpenBuilder) -> list[Node]:
    query = b.some(FLOATS, 2)
    if b.example(query.shape[-1]) == 0:
        raise ShapeError("there is nothing to attend with")
    keys = b.exactly(query.dtype, (*query.shape[:-2], b.size(), query.shape[-1]))
    return [ops.attention(query, keys, b.exactly(query.dtype, (*keys.shape[:-1], b.size())), scale=0.25)]


_LAYERS: list[Callable[[OpenBuilder], list[Node]]] = [
    *(_reshuffled, _split_axis, _padded_by_a_size, _shifted, _gradients, _gradients, _gradients),
    *(_selected, _selected, _counted, _dense_layer, _image_layer, _attention),
]
