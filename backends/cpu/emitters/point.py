"""A point in a kernel's loops, where formulas become instructions: scalar if no lane differs, vector otherwise."""

import functools
import itertools
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import NamedTuple

import numpy as np

from graphc.ir import INT32, DType
from graphc.ir.sizes import is_open, larger, proved
from graphc.ir.sizes.polynomial import constant_of

from ...kernels import arithmetic
from ...kernels.formulas import Apply, Choice, Formula, Load, Number, Position, holds
from ...loops.builder import Variable
from ...loops.index import Division, Index, Lookup, Var
from ...loops.index_values import index_value, variable_terms
from ...loops.ir import Value
from ...memory.regions import Buffer, Space
from ..schedules.schedule import SQUARE_BYTES, SQUARE_STEPS
from .kernel import KernelBuilder, Span
from .shuffles import transposed

_MAX_SHUFFLED_STRIDE = 3
_MAX_INTERLEAVED = 16


def _varies(index: Index) -> bool:
    for atom in index.terms:
        if _varies(atom.dividend) if type(atom) is Division else type(atom) is Var and _is_vector(atom.value):
            return True
    return False


def _is_vector(value: Value | None) -> bool:
    return value is not None and value.lanes > 1


class _Beside(NamedTuple):
    """Which of the steps of a loop that are written side by side a point is."""

    var: Var
    position: int
    steps: int


class Point:
    def __init__(self, kernel: KernelBuilder, rewritten: Mapping[Index, Index] | None = None) -> None:
        """`rewritten` gives the indices of formulas in terms of the loops, where a schedule has changed those."""
        self.kernel, self.builder = kernel, kernel.builder
        self.lanes = self.count = 1
        self.row = 0
        """Which of the rows in flight this is. It picks a copy of the local buffers."""
        self.row_lanes = 1
        self.known: MutableMapping[Formula, Value] = {}
        self._rewritten = rewritten or {}
        self._bound: dict[Var, Index] = {}
        self._lane = Var(1)
        self._ragged = False
        self._beside: _Beside | None = None

    def at(self, var: Var, span: Span) -> "Point":
        """The point one loop further in."""
        inner = self.given({var: span.start})
        if span.lanes > 1:
            inner.lanes, inner.count = span.lanes, span.count
            inner._lane = Var(span.count, self._lane_numbers(span))
            inner._bound[var] += Index.of(inner._lane)
        return inner

    def side_by_side(self, var: Var, spans: Sequence[Span]) -> list["Point"]:
        """For consecutive steps of one loop."""
        points = [self.at(var, span) for span in spans]
        for position, point in enumerate(points if len(points) > 1 else ()):
            point._beside = _Beside(var, position, len(points))
        return points

    def _lane_numbers(self, span: Span) -> Value:
        """Lanes past the count repeat the last."""
        if is_open(span.count):
            return self.builder.least(self.builder.lane_numbers(span.lanes), span.count - 1)
        return self.builder.const([min(lane, span.count - 1) for lane in range(span.lanes)])

    def given(self, values: Mapping[Var, Index]) -> "Point":
        return self._with(_bound={**self._bound, **values}, known={})

    def _branch(self) -> "Point":
        return self._with(known=ChainMap({}, self.known))

    def _with(self, **changes: object) -> "Point":
        vars(inner := object.__new__(Point)).update(vars(self), **changes)
        return inner

    def resolve(self, index: Index) -> Index:
        return self._rewritten.get(index, index).substitute(self._resolved)

    def _resolved(self, atom: Var | Lookup) -> Index:
        if isinstance(atom, Lookup):
            return Index.of(Var(atom.extent, arithmetic.wrapped_index(self.value(atom.formula), atom.extent)))
        return self._bound.get(atom) or Index.of(atom)

    def value(self, formula: Formula) -> Value:
        if (value := self.known.get(formula)) is None:
            value = self.known[formula] = self._computed(formula)
        return value

    def _computed(self, formula: Formula) -> Value:
        match formula:
            case Apply(dtype, op, args, attrs):
                return arithmetic.apply(op, dtype, *map(self.value, args), **vars(attrs))
            case Load():
                return self._load(formula)
            case Number(dtype, number):
                return self.builder.const(number, dtype)
            case Position(dtype, index):
                if not (index := self.resolve(index)).terms and not is_open(index.constant) and dtype.kind in "iu":
                    return self.builder.const(np.int64(index.constant).astype(dtype), dtype)
                return arithmetic.convert(self._narrow_index(index, dtype), dtype)
            case Choice():
                return self._choose(formula)
        raise AssertionError(f"{formula} was never given")

    def _narrow_index(self, index: Index, dtype: DType) -> Value:
        """Twice as many lanes fit a register as int32."""
        stride = index.stride(self._lane)
        fits = dtype == INT32 or (proved(index.high < 2**31) and proved(index.low > -(2**31)))
        if not stride or is_open(stride) or not fits:
            return index_value(self.builder, index)
        first = index_value(self.builder, index - Index.of(self._lane) * stride).to(INT32)
        return first + self.builder.const([lane * stride for lane in range(self.lanes)], INT32)

    def _choose(self, choice: Choice) -> Value:
        builder = self.builder
        conditions = [(self.resolve(index), size) for index, size in choice.conditions]
        if any(holds(*condition) is False for condition in conditions):
            return self.value(choice.otherwise)
        tests = [
            index_value(builder, index).bits_as("u8") < size for index, size in conditions if not holds(index, size)
        ]
        if not tests:
            return self.value(choice.then)
        inside = functools.reduce(Value.__and__, tests)
        if inside.lanes > 1:
            both = self._branch()
            both._ragged = True
            return builder.where(inside, both.value(choice.then), both.value(choice.otherwise))
        result = Variable(builder.const(0, choice.dtype, self.lanes))
        with builder.when(inside):
            result.set(self._branch().value(choice.then))
        with builder.otherwise():
            result.set(self._branch().value(choice.otherwise))
        return result.get()

    def _offset(self, place: Load) -> Index:
        offset = self.resolve(place.offset)
        if place.buffer.space is not Space.LOCAL:
            return offset
        offset = (offset + self.row * (place.buffer.nbytes // place.dtype.itemsize)) * self.row_lanes
        return offset + Index.of(self._lane) if self.row_lanes > 1 else offset

    def address(self, buffer: Buffer, offset: Index, dtype: DType) -> Value:
        def varying_part() -> Value:
            pointer = self.kernel.pointer(buffer)
            for _, terms in itertools.groupby(variable_terms(self.builder, offset), key=lambda term: term.block.depth):
                pointer = self.builder.offset(pointer, functools.reduce(Value.__add__, terms), dtype)
            return pointer

        fixed = constant_of(offset.constant)
        key = buffer, dtype.itemsize, offset.constant - fixed, *offset.terms.items()
        return self.builder.offset(self.builder.once(key, varying_part), fixed, dtype)

    def _address(self, place: Load, offset: Index) -> Value:
        return self.address(place.buffer, offset, place.dtype)

    def _first_lane(self, offset: Index) -> tuple[Index, int] | None:
        """The offset of lane 0 and the step to the next, if the lanes are evenly spaced."""
        stride = offset.stride(self._lane)
        first = offset.without(self._lane) if stride else offset
        return None if stride is None or _varies(first) else (first, stride)

    def _addresses(self, place: Load, offset: Index, clamp_to: int | None = None) -> list[Value]:
        if clamp_to is None and not is_open(self.count) and (spacing := self._first_lane(offset)):
            return [self._address(place, spacing[0] + lane * spacing[1]) for lane in range(self.count)]
        builder, offsets = self.builder, index_value(self.builder, offset)
        start = self.kernel.pointer(place.buffer)
        if clamp_to is not None:
            offsets = builder.least(builder.greatest(offsets, 0), larger(clamp_to - 1, 0))
            if not proved(clamp_to > 0):  # the buffer may be empty
                start = builder.where(builder.const(clamp_to) > 0, start, builder.scratch(place.dtype.itemsize))
        lanes = range(offsets.lanes if is_open(self.count) or offsets.lanes == 1 else self.count)
        return [builder.offset(start, builder.extract(offsets, i), place.dtype) for i in lanes]

    def _load(self, place: Load) -> Value:
        builder, offset = self.builder, self._offset(place)
        read = functools.partial(builder.load, dtype=place.dtype, constant=self.kernel.only_reads(place.buffer))
        size = self._elements(place)
        # Lanes that a choice will discard must still read inside the buffer.
        clamp_to = size if self._ragged and not self._stays_inside(place, offset, size) else None
        if clamp_to is None and (spacing := self._first_lane(offset)):
            first, stride = spacing
            if stride in (0, 1):
                return read(
                    self._address(place, first), lanes=self.lanes if stride else 1, count=self.count if stride else 1
                )
            if not is_open(stride, self.count) and abs(stride) <= _MAX_SHUFFLED_STRIDE and self.count > 2:
                reach = (self.count - 1) * abs(stride)
                lowest = reach if stride < 0 else 0
                if abs(stride) == 2:  # whole pairs are whole vectors, and serve both parts of a complex number
                    odd = constant_of((first - lowest).constant) % 2
                    if holds(first - lowest - odd, size - reach - 1):
                        lowest, reach = lowest + odd, reach + 1
                span = read(self._address(place, first - lowest), lanes=reach + 1)
                return builder.shuffle(
                    span, span, [lowest + min(i, self.count - 1) * stride for i in range(self.lanes)]
                )
            if (column := self._transposed(place, first, stride)) is not None:
                return column
        scalars = [read(address) for address in self._addresses(place, offset, clamp_to)]
        value = scalars[0] if len(scalars) == 1 else builder.pack(scalars, self.lanes)
        if clamp_to is None or proved(clamp_to > 0):
            return value
        self.kernel.makes_up_values = True
        return builder.where(builder.const(clamp_to) > 0, value, builder.const(0, place.dtype))

    def _transposed(self, place: Load, first: Index, stride: int) -> Value | None:
        """If the points beside this one read the next elements, all load the same short rows and take a column each."""
        side, beside = SQUARE_BYTES // place.dtype.itemsize, self._beside
        if not beside or is_open(self.count) or self.lanes % side or not self.kernel.only_reads(place.buffer):
            return None
        step = self._rewritten.get(place.offset, place.offset).stride(beside.var)
        if step not in SQUARE_STEPS or step > side or side == 1:
            return None
        sharing = side // step
        if beside.position - beside.position % sharing + sharing > beside.steps:
            return None
        corner = first - (column := beside.position % sharing * step + constant_of(first.constant) % step)
        # A condition on the other points may be false.
        ends = corner, corner + (self.count - 1) * stride
        if not all(holds(end, self._elements(place) - side + 1) for end in ends):
            return None

        def columns() -> list[Value]:
            addresses = (
                self._address(place, corner + min(lane, self.count - 1) * stride) for lane in range(self.lanes)
            )
            return transposed([self.builder.load(at, place.dtype, side, constant=True) for at in addresses])

        return self.builder.once((place.buffer, place.dtype, corner, stride, self.lanes, self.count), columns)[column]

    def _stays_inside(self, place: Load, offset: Index, size: int) -> bool:
        """In lanes that are discarded, a remainder or a looked-up index has a value even if its range is empty."""
        looks_up = any(type(atom) is Lookup for atom in place.offset.atoms())
        if not holds(offset, size) or (looks_up and self.kernel.makes_up_values):
            return False
        return proved(size > 0) or not (looks_up or any(type(atom) is Division for atom in offset.atoms()))

    def _elements(self, place: Load) -> int:
        copies = self.kernel.local_copies if place.buffer.space is Space.LOCAL else 1
        return place.buffer.nbytes // place.dtype.itemsize * copies

    def store(self, place: Load, value: Value) -> None:
        builder, offset = self.builder, self._offset(place)
        value = builder.splat(arithmetic.convert(value, place.dtype), self.lanes)
        spacing = self._first_lane(offset)
        if spacing and (spacing[1] == 1 or self.count == 1):
            builder.store(self._address(place, spacing[0]), value, self.count)
        else:
            stores = list(enumerate(self._addresses(place, offset)))
            # Lanes past an open count have the address of the last, which must win.
            for lane, address in reversed(stores) if is_open(self.count) else stores:
                builder.store(address, builder.extract(value, lane))


class Store(NamedTuple):
    point: Point
    place: Load
    value: Value


def store_all(stores: Sequence[Store]) -> None:
    """Vectors whose lanes interleave in memory are shuffled together, and stored as one.

    They may be copies of a short unrolled loop, or the results of a butterfly.
    """
    spacings = [_spacing(store) for store in stores]
    numbers = {(stores[number].place.buffer, spacing): number for number, spacing in enumerate(spacings) if spacing}
    done: set[int] = set()
    for buffer, (first, stride) in numbers:
        found = (numbers.get((buffer, (first + step, stride))) for step in range(stride))
        group = [other for other in found if other is not None and other not in done]
        if len(group) == stride and len(numbers) == sum(map(bool, spacings)):
            _store_interleaved([stores[other] for other in group], first)
            done.update(group)
    for number, (point, place, value) in enumerate(stores):
        if number not in done:
            point.store(place, value)


def _spacing(store: Store) -> tuple[Index, int] | None:
    """The offset of lane 0 and the step to the next, if that leaves room for a few other vectors."""
    point = store.point
    spacing = None if is_open(point.count) or point.count == 1 else point._first_lane(point._offset(store.place))
    return spacing if spacing and not is_open(spacing[1]) and 1 < spacing[1] <= _MAX_INTERLEAVED else None


def _store_interleaved(stores: Sequence[Store], offset: Index) -> None:
    (point, place, _), builder = stores[0], stores[0].point.builder
    parts = [builder.splat(arithmetic.convert(store.value, place.dtype), point.lanes) for store in stores]
    while len(parts) > 2:
        parts = [builder.shuffle(a, b, range(2 * a.lanes)) for a, b in zip(parts[::2], [*parts[1::2], parts[-1]])]
    picks = [copy * point.lanes + lane for lane in range(point.count) for copy in range(len(stores))]
    builder.store(point._address(place, offset), builder.shuffle(parts[0], parts[1], picks))
