"""Quicksort of integers in vectors. It leaves out the ranges that nobody wants, and then it is a selection."""

from collections.abc import Callable

import numpy as np

from graphc.ir import INT64, DType
from graphc.ir.sizes import Dim, is_open
from graphc.target import Target

from ....loops.builder import Variable
from ....loops.index import next_power_of_two
from ....loops.ir import PARTITIONED_LANES, Value
from .networks import sorted_vectors

_NETWORKS = 4, 8, 16  # in vectors
_SAMPLED_DEPTH = 40
"""Deeper than this, a pivot halves the range of the keys, so no input takes more passes than that plus its bits."""
_FIELDS = 5


def room_for(length: Dim, dtype: DType, target: Target) -> Dim:
    """The elements of each of the two arrays that a sort works in. A network may reach past the end."""
    return length + _NETWORKS[-1] * target.lanes(dtype)


class Keys:
    """A row of integers in the first of two arrays, between which the partitions go back and forth."""

    def __init__(self, memory: Value, length: Dim, dtype: DType, target: Target) -> None:
        self.builder, self.length, self.dtype, self.lanes = memory.builder, length, dtype, target.lanes(dtype)
        self.spare = self.builder.const(room_for(length, dtype, target))
        """Where the second array starts."""
        self._memory, self._limits = memory, np.iinfo(dtype)
        self._fits_a_network = not is_open(length) and length <= _NETWORKS[-1] * self.lanes

    def read(self, position: Value, lanes: int = 1) -> Value:
        return self.builder.load(self.builder.offset(self._memory, position, self.dtype), self.dtype, lanes)

    def write(self, position: Value, keys: Value) -> None:
        self.builder.store(self.builder.offset(self._memory, position, self.dtype), keys)

    def sort(
        self, part: tuple[Value, Value] | None = None, is_wanted: Callable[[Value, Value], Value] | None = None
    ) -> None:
        """Sorts from a start up to a stop. Ranges for which `is_wanted` fails are left with arbitrary contents."""
        builder = self.builder
        start, stop = part or (builder.const(0), builder.const(self.length))
        vectors = next_power_of_two(-(-self.length // self.lanes)) if self._fits_a_network else _NETWORKS[-1]
        if self._fits_a_network and part is None:
            for number, vector in enumerate(self._sorted(start, stop, vectors, self.length // self.lanes)):
                self.write(start + number * self.lanes, vector)
            return
        for number in range(vectors):  # a network writes back what it found past its range
            self.write(builder.const(self.length) + number * self.lanes, builder.const(0, self.dtype, self.lanes))
        if self._fits_a_network:
            self._network(start, start, stop - start, vectors, 0)
        else:
            self._quicksort(start, stop, is_wanted)

    def _quicksort(self, first: Value, last: Value, is_wanted: Callable[[Value, Value], Value] | None) -> None:
        builder = self.builder
        stack = builder.scratch((_SAMPLED_DEPTH + self._limits.bits + 2) * _FIELDS * INT64.itemsize)
        top = Variable(builder.const(0))

        def push(start: Value, stop: Value, *others: Value) -> None:
            entry = builder.offset(stack, top.get(), INT64)
            for number, field in enumerate((start, stop, *others)):
                builder.store(builder.offset(entry, number, INT64), field)
            is_due = (start < stop) & is_wanted(start, stop) if is_wanted else start < stop
            top.set(top.get() + is_due.to(INT64) * _FIELDS)

        push(first, last, *map(builder.const, (self._limits.min, self._limits.max, 0)))
        with builder.forever():
            builder.leave_if(top.get().equals(0))
            top.set(below := top.get() - _FIELDS)
            entry = builder.offset(stack, below, INT64)
            start, stop, low, high, depth = (
                builder.load(builder.offset(entry, number, INT64), INT64) for number in range(_FIELDS)
            )
            count, here = stop - start, (depth & 1) * self.spare
            with builder.when(count <= _NETWORKS[-1] * self.lanes):
                self._smallest_network(here + start, start, count, 0)
            with builder.otherwise():
                with builder.when(low.equals(high)):
                    self._fill(start, stop, low.to(self.dtype))
                with builder.otherwise():
                    sampled, halfway = self._pivot(here + start, count).to(INT64), (low >> 1) + (high >> 1)
                    pivot = builder.where(depth < _SAMPLED_DEPTH, sampled, halfway + (low & high & 1))
                    pivot = builder.least(pivot, high - 1)  # which parts the copies of the greatest key from the rest
                    lesser = self._partition(here + start, self.spare - here + start, count, pivot.to(self.dtype))
                    push(start + lesser, stop, pivot + 1, high, depth + 1)
                    push(start, start + lesser, low, pivot, depth + 1)

    def _pivot(self, source: Value, count: Value) -> Value:
        builder, lanes, third = self.builder, min(self.lanes, PARTITIONED_LANES), count.quot(3)
        a, b, c = (self.read(source + (third >> 1) + third * number, lanes) for number in range(3))
        medians = builder.greatest(builder.least(a, b), builder.least(builder.greatest(a, b), c))
        return builder.extract(sorted_vectors([medians])[0], lanes // 2)

    def _partition(self, source: Value, destination: Value, count: Value, pivot: Value) -> Value:
        """Gives how many are at most `pivot`. Each vector is stored whole at both ends of the gap that is left."""
        builder, lanes = self.builder, min(self.lanes, PARTITIONED_LANES)
        # The odd ones go first, so that the last gap is exactly one vector.
        odd, keys = count & (lanes - 1), self.read(source, lanes)
        is_odd = builder.lane_numbers(lanes, self.dtype) < odd.to(self.dtype)
        is_greater = (keys > pivot) & is_odd
        self.write(destination, parted := builder.partition(keys, is_greater))
        self.write(destination + count - lanes, parted)
        greater = builder.count(is_greater)
        left, right = Variable(destination + odd - greater), Variable(destination + count - lanes - greater)
        with builder.loop(0, count.quot(lanes)) as block:
            keys = self.read(source + odd + block * lanes, lanes)
            parted, greater = builder.partition(keys, keys > pivot), builder.count(keys > pivot)
            self.write(left.get(), parted)
            self.write(right.get(), parted)
            left.set(left.get() + lanes - greater)
            right.set(right.get() - greater)
        return left.get() - destination

    def _fill(self, start: Value, stop: Value, key: Value) -> None:
        builder = self.builder
        with builder.loop(0, (stop - start).quot(self.lanes) + 1) as block:
            self.write(builder.least(start + block * self.lanes, stop - self.lanes), builder.splat(key, self.lanes))

    def _smallest_network(self, source: Value, start: Value, count: Value, choice: int) -> None:
        vectors, full = _NETWORKS[choice], _NETWORKS[choice - 1] if choice else 0
        if vectors == _NETWORKS[-1]:
            self._network(source, start, count, vectors, full)
            return
        with self.builder.when(count <= vectors * self.lanes):
            self._network(source, start, count, vectors, full)
        with self.builder.otherwise():
            self._smallest_network(source, start, count, choice + 1)

    def _network(self, source: Value, start: Value, count: Value, vectors: int, full: int) -> None:
        """Sorts into the first array. The first `full` vectors are known to be within `count`."""
        for number, vector in enumerate(self._sorted(source, count, vectors, full)):
            position = start + number * self.lanes
            if number >= full:
                vector = self.builder.where(self._within(number, count), vector, self.read(position, self.lanes))
            self.write(position, vector)

    def _sorted(self, source: Value, count: Value, vectors: int, full: int) -> list[Value]:
        rows = [self.read(source + number * self.lanes, self.lanes) for number in range(vectors)]
        for number in range(full, vectors):
            rows[number] = self.builder.where(self._within(number, count), rows[number], self._limits.max)
        return sorted_vectors(rows)

    def _within(self, number: int, count: Value) -> Value:
        positions = range(number * self.lanes, (number + 1) * self.lanes)
        return self.builder.const(positions, self.dtype) < count.to(self.dtype)
