"""One row of a region, and loops over it in vectors."""

from collections.abc import Iterator

from graphc.ir.sizes import Dim, is_open

from ....kernels.formulas import Load, load
from ....loops.builder import Builder
from ....loops.index import Index, Var
from ....loops.ir import Value
from ....memory.regions import Region
from ..kernel import KernelBuilder, Span
from ..point import Point


class Row:
    """The elements of a region along `axis`, at one place of the others. An axis of one element is broadcast."""

    def __init__(self, kernel: KernelBuilder, region: Region, place: list[Index], axis: int) -> None:
        self._kernel, self._region, self._axis = kernel, region, axis
        self._place = [Index() if size == 1 else index for index, size in zip(place, region.shape)]
        self.builder, self.length, self.dtype = kernel.builder, region.shape[axis], region.dtype

    def _element(self, position: Value, lanes: int) -> tuple[Point, Load]:
        along = Var(self.length)
        point = Point(self._kernel).at(along, Span(Index.of(Var(self.length, position)), lanes, lanes))
        return point, load(self._region, [*self._place[: self._axis], Index.of(along), *self._place[self._axis + 1 :]])

    def read(self, position: Value, lanes: int = 1) -> Value:
        point, element = self._element(position, lanes)
        return self.builder.splat(point.value(element), lanes)

    def write(self, position: Value, value: Value) -> None:
        point, element = self._element(position, value.lanes)
        point.store(element, value)


def in_vectors(builder: Builder, length: Dim, lanes: int) -> Iterator[tuple[Value, int]]:
    """Writes a loop over whole vectors and one over the rest, and gives the position and the lanes of each body."""
    whole = builder.const(length).quot(lanes) if is_open(length) else length // lanes
    if is_open(length) or whole:
        with builder.loop(0, whole) as block:
            yield block * lanes, lanes
    if is_open(length) or length % lanes:
        with builder.loop(whole * lanes, length) as position:
            yield position, 1
