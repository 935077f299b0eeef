"""Writes the first half of a split reduction that runs across the rows of a large array. For `x @ a`:

for chunk, panel in tasks:
  total[chunk, panel] = 0
  for k in chunk, by 4:
    ...                                     # rows k to k + 3 of a nest that shares this pass over `a`
    for j in panel, by 16:
      total[chunk, j : j + 16] += x[k] * a[k, j : j + 16] + ... + x[k + 3] * a[k + 3, j : j + 16]
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc import ops
from graphc.ir import FLOAT64, is_float, working_dtype

from ...kernels.arithmetic import apply, convert
from ...kernels.formulas import Apply, identity_of
from ...kernels.nest import Assignment
from ...loops.index import Index, Var, bind, extent_of, unflatten
from ...loops.index_values import index_value
from ...loops.ir import Value
from ...memory.regions import Buffer, Space
from ...memory.steps import Launch
from ..schedules import Axis, CanonicalNest, StreamSchedule, SweepSchedule
from .kernel import BlockRange, KernelBuilder, Span
from .point import Point
from .sweeps import LoopWriter, assign, flops_of, work_of


class Rider(NamedTuple):
    """A nest whose outermost loop runs in step with the stream's reduced one."""

    nest: CanonicalNest
    schedule: SweepSchedule


def stream_kernel(nest: CanonicalNest, schedule: StreamSchedule, rider: Rider | None = None) -> Launch:
    return _StreamWriter(nest, schedule, rider).write()


class _StreamWriter:
    def __init__(self, nest: CanonicalNest, schedule: StreamSchedule, rider: Rider | None) -> None:
        self._nest, self._schedule, self._rider = nest, schedule, rider
        (self._body,) = nest.source.bodies
        self._sums = [assignment for assignment in self._body.assignments if assignment.combiner]
        self._lost = {
            a.destination: replace(a.destination, buffer=Buffer(Space.ARENA, a.destination.buffer.nbytes))
            for a in self._sums
            if a.combiner is ops.add and a.value.dtype == FLOAT64 and not nest.source.is_product
        }
        """What rounding has taken from each total, as an Accumulator keeps it."""
        self._nests = [nest, *([rider.nest] if rider else [])]
        stores = [store for each in self._nests for body in each.bodies for store in body.stores]
        self._kernel = KernelBuilder(store.buffer for store in (*stores, *self._lost.values()))

    def write(self) -> Launch:
        kernel, nest, schedule, chunks = self._kernel, self._nest, self._schedule, self._nest.source.chunks
        assert chunks
        (depth,), outer = nest.bodies[0].reduced, [nest.loops[axis.number] for axis in schedule.outer]
        steps, shape = Axis(depth.extent, together=schedule.terms), (extent_of(outer), chunks.extent, schedule.panels)
        with kernel.count(math.prod(shape), kernel.divide(math.prod(shape))) as task:
            line, chunk, panel = unflatten(task, shape)
            origin = Point(kernel, nest.rewritten).given({chunks: chunk} | bind(outer, line))
            columns = self._part(panel, schedule.column.blocks, schedule.panels) if schedule.panels > 1 else None
            loops = LoopWriter(kernel, nest.loops, {schedule.column.number: columns})

            def results() -> Iterator[list[Point]]:
                return loops.visit([origin], [schedule.column, *schedule.sharing])

            for points in results():
                self._start(points)
            for places in kernel.groups(steps, self._part(chunk, steps.blocks, chunks.extent)):
                if self._rider:
                    self._ride(self._rider, places)
                for points in results():
                    self._take_in(points, depth, places)
            for points in results() if self._lost else ():
                self._finish(points)
        cycles = schedule.cycles + (self._rider.schedule.cycles if self._rider else 0)
        return kernel.launch(cycles, sum(map(flops_of, self._nests)), schedule, sum(map(work_of, self._nests)))

    def _part(self, number: Index, items: int, parts: int) -> BlockRange:
        start, stop = (index_value(self._kernel.builder, (number + step) * items).quot(parts) for step in (0, 1))
        return start, stop

    def _ride(self, rider: Rider, places: Sequence[Index]) -> None:
        nest, schedule = rider
        first, *rows = schedule.rows
        origin = Point(self._kernel, nest.rewritten)
        points = [origin.at(nest.loops[first.number], Span(place)) for place in places]
        LoopWriter(self._kernel, nest.loops, {}).rows(points, nest, replace(schedule, rows=tuple(rows)))

    def _start(self, points: Sequence[Point]) -> None:
        for point in points:
            for total in self._sums:
                start = point.builder.const(
                    identity_of(total.combiner, total.destination.dtype), total.destination.dtype
                )
                point.store(total.destination, start)
                if lost := self._lost.get(total.destination):
                    point.store(lost, start)

    def _take_in(self, points: Sequence[Point], depth: Var, places: Sequence[Index]) -> None:
        """A product goes on from its totals. Any other sum adds these terms up first, for the sake of its rounding."""
        is_product = self._nest.source.is_product
        partials = [[point.value(a.destination) if is_product else None for a in self._sums] for point in points]
        for place in places:
            inner = [point.given({depth: place}) for point in points]
            if not is_product:
                assign(inner, self._body)
            for point, row in zip(inner, partials):
                row[:] = (self._with_term(point, total, so_far) for total, so_far in zip(self._sums, row))
        for point, row in zip(points, partials):
            for total, partial in zip(self._sums, row):
                assert partial is not None
                point.store(total.destination, partial if is_product else self._flushed(point, total, partial))

    def _with_term(self, point: Point, total: Assignment, so_far: Value | None) -> Value:
        assert total.combiner
        term, dtype = total.value, total.value.dtype
        if self._nest.source.is_product:
            assert isinstance(term, Apply) and so_far is not None
            return apply(ops.fma, dtype, *map(point.value, term.args), so_far)
        dtype = FLOAT64 if total.combiner is ops.mul and is_float(dtype) else working_dtype(dtype)
        value = convert(point.value(term), dtype)
        return value if so_far is None else apply(total.combiner, dtype, value, so_far)

    def _flushed(self, point: Point, total: Assignment, partial: Value) -> Value:
        assert total.combiner
        before = point.value(total.destination)
        after = apply(total.combiner, before.dtype, partial := convert(partial, before.dtype), before)
        if lost := self._lost.get(total.destination):
            taken = after - before
            point.store(lost, point.value(lost) + ((before - (after - taken)) + (partial - taken)))
        return after

    def _finish(self, points: Sequence[Point]) -> None:
        for point in points:
            for place, lost in self._lost.items():
                total = point.value(place)
                point.store(place, point.builder.where(abs(total) < math.inf, total + point.value(lost), total))
