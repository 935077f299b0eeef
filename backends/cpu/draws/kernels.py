"""The kernel of a draw. It fills its values in C order, on one thread, since each takes up where the last left off."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from graphc import ops
from graphc.analysis.updates import is_large
from graphc.ir import FLOAT64, INT64, Node, TensorType
from graphc.ir.sizes import hint, least

from ...kernels.lowering import Lowering, Operand
from ...loops.index import Index, combine
from ...loops.index_values import index_value
from ...loops.ir import Value
from ...memory.regions import Region
from ..emitters.kernel import KernelBuilder
from ..emitters.point import Point
from . import selections
from .pcg import PcgStream
from .samplers import INLINED, sampler
from .stream import Array, Stream
from .twister import TwisterStream

_CYCLES = 20
_BY_ROWS: dict[str, Callable[..., None]] = {
    "permutation": selections.permutation,
    "dirichlet": selections.dirichlet,
    "multinomial": selections.multinomial,
}
_WEIGHTED = {"weighted": selections.weighted, "weighted_sample": selections.weighted_sample}


def array_in(kernel: KernelBuilder, region: Region) -> Array:
    return Array(kernel.builder.offset(kernel.pointer(region.buffer), region.offset, region.dtype), region.dtype)


def dense_like(region: Region) -> Region:
    return region if region.is_dense else Region.of(region.type)


def _dense_copy(lowering: Lowering, operand: Operand) -> Region:
    region = lowering.region(operand)
    lowering.copy(region, dense := dense_like(region))
    return dense


def lower_draw(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    attrs, count = node.attrs, len(results) - 1
    *states, values = homes = list(map(dense_like, results))
    given, room = [_dense_copy(lowering, x) for x in operands[:count]], _room(node)
    if is_large(states[0].type):
        lowering.copy(given[0], states[0])
        given[0] = states[0]
    kernel = KernelBuilder([region.buffer for region in (*homes, room)])
    before, after = ([array_in(kernel, region) for region in regions] for regions in (given, states))
    if given[0] is states[0]:
        before[0] = after[0]
    if attrs.bits == "PCG64" and (attrs.method in INLINED or attrs.legacy):
        stream: Stream = PcgStream(before, after, lambda table: array_in(kernel, lowering.region(ops.const(table))))
    else:
        stream = (TwisterStream if attrs.bits == "MT19937" else Stream)(attrs.bits, before, after)
    if values.type.size != 0:
        _Filler(lowering, kernel, stream, values).fill(node, operands[count:], room)
    stream.close()
    kernel.builder.finish()
    work = values.type.size + room.type.size
    lowering.run(kernel.launch(_CYCLES * (hint(work) + 1), work=work))
    for home, result in zip(homes, results):
        lowering.copy(home, result)


def _room(node: Node) -> Region:
    """What a method needs to work in."""
    if node.attrs.method == "sample":
        count = math.prod(node.attrs.shape)
        shuffled = least(node.attrs.population, selections.SHUFFLED_SHARE * (count + 1))
        return Region.of(TensorType(INT64, (shuffled + 2 * count + 1,)))
    return Region.of(TensorType(FLOAT64, (2 * node.operands[-1].size if node.attrs.method in _WEIGHTED else 0,)))


class _Filler:
    def __init__(self, lowering: Lowering, kernel: KernelBuilder, stream: Stream, values: Region) -> None:
        self._lowering, self._kernel, self._stream, self._values = lowering, kernel, stream, values
        self._builder, self._array = kernel.builder, array_in(kernel, values)

    def fill(self, node: Node, parameters: Sequence[Operand], room: Region) -> None:
        method, stream, size = node.attrs.method, self._stream, self._builder.const
        count = size(self._values.type.size)
        if method == "sample":
            selections.sample(stream, self._array, count, size(node.attrs.population), array_in(self._kernel, room))
        elif method in _WEIGHTED:
            weights, population = self._vector(parameters[0]), size(parameters[0].shape[0])
            _WEIGHTED[method](stream, self._array, count, weights, population, array_in(self._kernel, room))
        elif method in _BY_ROWS:
            *rows, length = self._values.shape
            given = [self._vector(x) if x.shape else self._element(x, []) for x in parameters]
            with self._kernel.repeat(size(math.prod(rows))) as row:
                _BY_ROWS[method](stream, self._array.after(row * size(length)), size(length), *given)
        else:
            self._independent(method, parameters)

    def _independent(self, method: str, parameters: Sequence[Operand]) -> None:
        drawn, values = sampler(self._stream, method, self._values.dtype), self._values
        if not any(x.shape for x in parameters):
            values = values._replace(shape=(values.type.size,), strides=(1,))
        with ExitStack() as loops:
            place = [loops.enter_context(self._kernel.count(size)) for size in values.shape]
            value = drawn(*(self._element(x, place) for x in parameters))
            self._array[index_value(self._builder, combine(place, values.strides))] = value

    def _element(self, operand: Operand, place: Sequence[Index]) -> Value:
        own = [index if size != 1 else Index() for index, size in zip(place[::-1], operand.shape[::-1])]
        return Point(self._kernel).value(self._lowering.element(operand, own[::-1]))

    def _vector(self, operand: Operand) -> Array:
        return array_in(self._kernel, _dense_copy(self._lowering, operand))
