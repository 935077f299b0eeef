"""The kernels of `argsort` and `argselect`. Each row is ordered by one thread."""

import math

from graphc.ir import INT64, is_float, working_dtype
from graphc.ir.sizes import hint, is_open
from graphc.target import Target

from ...kernels.arithmetic import convert
from ...kernels.formulas import Load, load
from ...kernels.serial import Argsort
from ...loops.builder import Variable
from ...loops.index import Index, Var, unflatten, varies
from ...loops.ir import Value
from ...memory.regions import Region
from ...memory.steps import Launch
from .kernel import KernelBuilder
from .point import Point

_CYCLES_OF_A_MOVE = 10


class _Row:
    """The elements of a region along `axis`, at one place of the others."""

    def __init__(self, kernel: KernelBuilder, region: Region, place: list[Index], axis: int) -> None:
        self._kernel, self._region, self._place, self._axis = kernel, region, place, axis
        self.builder, self.length = kernel.builder, region.shape[axis]

    def _element(self, position: Value) -> Load:
        along = Index.of(Var(self.length, position))
        return load(self._region, [*self._place[: self._axis], along, *self._place[self._axis + 1 :]])

    def __getitem__(self, position: Value) -> Value:
        return convert(Point(self._kernel).value(self._element(position)), working_dtype(self._region.dtype))

    def __setitem__(self, position: Value, value: Value) -> None:
        Point(self._kernel).store(self._element(position), value)


def argsort_kernel(sort: Argsort, target: Target) -> Launch:
    source, result, axis, last = sort
    written = [result, Region.of(result.type)] if last is None else [result]
    kernel = KernelBuilder([region.buffer for region in written])
    shape = [1 if a == axis else size for a, size in enumerate(source.shape)]
    rows, length = math.prod(shape), hint(source.shape[axis])
    count = min(hint(result.shape[axis]), length)
    moved = count * (1 + math.log(length / count))  # of elements in random order, this many enter a heap
    cycles = hint(rows) * (moved * (count - 1).bit_length() * _CYCLES_OF_A_MOVE + (length - count) * 2)
    may_be_long = cycles >= target.costs.divisible_kernel or is_open(source.type.size)
    part = kernel.divide(rows) if varies(rows) and may_be_long else None
    with kernel.count(rows, part) as row:
        keys, order, *spare = (_Row(kernel, region, unflatten(row, shape), axis) for region in (source, *written))
        if last is None:
            _merge_sort(keys, order, *spare)
        else:
            _Heap(keys, order, last).select()
    return kernel.launch(cycles, work=source.type.size)


def _merge_sort(keys: _Row, order: _Row, spare: _Row) -> None:
    """Bottom-up, back and forth between the result and the spare buffer."""
    builder, length = keys.builder, keys.length

    def merge(old: _Row, new: _Row, width: Value) -> None:
        with builder.loop(0, builder.const(length - 1).quot(2 * width) + 1) as run:
            start = run * 2 * width
            middle, stop = builder.least(start + width, length), builder.least(start + 2 * width, length)
            left, right = Variable(start), Variable(middle)
            with builder.loop(start, stop) as position:
                a, b = left.get(), right.get()
                first, second = old[builder.least(a, length - 1)], old[builder.least(b, length - 1)]
                takes_right = (a >= middle) | ((b < stop) & _sorts_before(keys[second], keys[first]))
                new[position] = builder.where(takes_right, second, first)
                left.set(a + (~takes_right).to(INT64))
                right.set(b + takes_right.to(INT64))

    with builder.loop(0, length) as position:
        order[position] = position
    widths = Variable(builder.const(1))
    with builder.forever():
        builder.leave_if((width := widths.get()) >= length)
        merge(order, spare, width)
        merge(spare, order, width * 2)
        widths.set(width * 4)


class _Heap:
    """Holds the best positions so far, in the result itself, with the worst of them at its root.

    For the last of an order, the keys, the result and the comparison are all seen in a mirror.
    """

    def __init__(self, keys: _Row, order: _Row, mirrored: bool) -> None:
        self._keys, self._order, self._mirrored, self._builder = keys, order, mirrored, keys.builder

    def select(self) -> None:
        builder, count, root = self._builder, self._order.length, self._builder.const(0)
        with builder.loop(0, count) as step:
            self._sift(self._seen(self._keys, step), count - 1 - step, count)
        worst = Variable(self._keys[self._at(root)])
        with builder.loop(count, self._keys.length) as step:
            position = self._seen(self._keys, step)
            key, limit = self._keys[position], worst.get()
            may_be_better = ~(key <= limit if self._mirrored else key >= limit)  # one instruction, NaN aside
            with builder.when(may_be_better, unlikely=True), builder.when(self._better(key, limit)):
                self._sift(position, root, count)
                worst.set(self._keys[self._at(root)])
        with builder.loop(1, count) as step:
            item = self._at(size := count - step)
            self._order[self._seen(self._order, size)] = self._at(root)
            self._sift(item, root, size)

    def _sift(self, item: Value, slot: Value, size: Value | int) -> None:
        """Puts `item` at `slot`, or as far below it as it belongs."""
        builder, hole = self._builder, Variable(slot)
        with builder.forever():
            builder.leave_if((left := hole.get() * 2 + 1) >= size)
            right = builder.least(left + 1, size - 1)
            child = builder.where(self._precedes(self._at(left), self._at(right)), right, left)
            builder.leave_if(self._precedes(moving := self._at(child), item))
            self._order[self._seen(self._order, hole.get())] = moving
            hole.set(child)
        self._order[self._seen(self._order, hole.get())] = item

    def _seen(self, row: _Row, position: Value) -> Value:
        return row.length - 1 - position if self._mirrored else position

    def _at(self, slot: Value) -> Value:
        return self._order[self._seen(self._order, slot)]

    def _better(self, key: Value, other: Value) -> Value:
        return _sorts_before(other, key) if self._mirrored else _sorts_before(key, other)

    def _precedes(self, a: Value, b: Value) -> Value:
        key, other, earlier = self._keys[a], self._keys[b], b < a if self._mirrored else a < b
        return self._better(key, other) | (earlier & ~self._better(other, key))


def _sorts_before(a: Value, b: Value) -> Value:
    return (a < b) | (b.differs(b) & a.equals(a)) if is_float(a.dtype) else a < b
