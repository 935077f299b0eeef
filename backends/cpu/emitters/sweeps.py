"""Writes the kernel for a loop nest: elementwise work and reductions, row by row."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from graphc import ops
from graphc.ir.sizes import is_open

from ...kernels.formulas import Apply, walk
from ...kernels.nest import LoopBody
from ...loops.builder import ValueLike
from ...loops.index import Index, Var, extent_of, varies
from ...loops.index_values import index_value
from ...memory.steps import Launch
from ..schedules import Axis, CanonicalNest, SweepSchedule
from ..schedules.dependence import in_step
from ..schedules.schedule import Axes, copies
from .accumulators import TERMS_BETWEEN_FLUSHES, Accumulator
from .kernel import BlockRange, KernelBuilder, Span
from .point import Point, Store, store_all

_TERMS_BETWEEN_TESTS = 32


def sweep_kernel(nest: CanonicalNest, schedule: SweepSchedule) -> Launch:
    kernel = KernelBuilder(store.buffer for body in nest.bodies for store in body.stores)
    for point, part in _tasks(kernel, nest, schedule):
        LoopWriter(kernel, nest.loops, {schedule.parallel: part}).rows([point], nest, schedule)
    launch = kernel.launch(schedule.cycles, flops_of(nest), schedule, work_of(nest))
    launch.note_in_step(in_step(nest))
    return launch


def flops_of(nest: CanonicalNest) -> int:
    return sum(map(_flops, nest.source.bodies)) * extent_of(nest.rows)


def work_of(nest: CanonicalNest) -> int:
    return extent_of(nest.rows) * sum(extent_of([*body.kept, *body.reduced]) for body in nest.bodies)


def _flops(body: LoopBody) -> int:
    """For one row."""
    each = sum(1 + (formula.op is ops.fma) for formula in walk(body.roots) if isinstance(formula, Apply))
    each += sum(assignment.combiner is not None for assignment in body.assignments)
    return each * extent_of([*body.kept, *body.reduced])


def _tasks(
    kernel: KernelBuilder, nest: CanonicalNest, schedule: SweepSchedule
) -> Iterator[tuple[Point, BlockRange | None]]:
    """The point at which a task begins, and its blocks of the parallel loop."""
    origin, chunks = Point(kernel, nest.rewritten), nest.source.chunks
    axes = *schedule.rows, *schedule.bodies[0][1]
    blocks = next((axis.blocks for axis in axes if axis.number == schedule.parallel), 1)
    if chunks is None:
        yield origin, kernel.divide(blocks) if varies(blocks) else None
        return
    with kernel.count(chunks.extent, kernel.divide(chunks.extent)) as chunk:
        start, stop = (index_value(kernel.builder, (chunk + step) * blocks).quot(chunks.extent) for step in (0, 1))
        yield origin.at(chunks, Span(chunk)), (start, stop)


def assign(points: Sequence[Point], body: LoopBody) -> None:
    """A body without reductions. All copies compute before any stores, so that they can share their work."""
    for point in points:
        for step in body.steps:
            point.value(step)
    for _, alike in itertools.groupby(body.assignments, key=lambda assignment: assignment.destination.buffer):
        plain = [assignment for assignment in alike if not assignment.combiner]
        store_all([Store(point, a.destination, point.value(a.value)) for a in plain for point in points])


class LoopWriter:
    def __init__(self, kernel: KernelBuilder, loops: Sequence[Var], parts: dict[int | None, BlockRange | None]) -> None:
        """`parts` has, by a loop's number, the blocks that this call runs; of the other loops it runs all."""
        self._kernel, self._loops, self._parts = kernel, loops, parts

    def rows(self, outer: list[Point], nest: CanonicalNest, schedule: SweepSchedule) -> None:
        row_lanes = max((axis.lanes for axis in schedule.rows), default=1)
        is_plain = nest.source.is_product and len(outer) * math.prod(axis.together for axis in schedule.rows) > 1
        in_flight = len(outer) * row_lanes * copies(schedule.rows)
        self._kernel.local_copies = max(self._kernel.local_copies, in_flight)
        for points in self.visit(outer, schedule.rows):
            for row, each in enumerate(points):
                each.row, each.row_lanes = row, row_lanes
            for body, (kept, reduced) in zip(nest.source.bodies, schedule.bodies):
                for inner in self.visit(points, kept):
                    self.reduce(inner, body, reduced, is_plain)

    def visit(self, points: list[Point], axes: Sequence[Axis]) -> Iterator[list[Point]]:
        """Writes the loops over `axes`. In each body there is a point for every copy of the unrolled axes."""
        looped = next((axis for axis in axes if not axis.unrolled), None)
        if looped is None:
            loops = [self._loops[axis.number] for axis in axes]
            values = list(itertools.product(*(map(Index, range(axis.extent)) for axis in axes)))
            yield [point.given(dict(zip(loops, value))) for point in points for value in values]
            return
        var, part = self._loops[looped.number], self._parts.get(looped.number)
        if looped.together > 1:
            steps = (list(map(Span, places)) for places in self._kernel.groups(looped, part))
        else:
            steps = ([span] for span in self._kernel.spans(looped, part))
        for spans in steps:
            inner = [each for point in points for each in point.side_by_side(var, spans)]
            yield from self.visit(inner, [axis for axis in axes if axis is not looped])

    def reduce(self, points: list[Point], body: LoopBody, axes: Axes, is_plain: bool) -> None:
        """Plain sums are never flushed, like those of a register tile."""
        reductions = [(assignment, assignment.combiner) for assignment in body.assignments if assignment.combiner]
        inner_lanes = max((axis.lanes for axis in axes), default=1)
        lanes, terms = max(points[0].lanes, inner_lanes), 1 if is_plain else math.prod(axis.blocks for axis in axes)
        totals = [
            [(a, Accumulator(point.builder, op, a.value.dtype, lanes, terms, a.running)) for a, op in reductions]
            for point in points
        ]
        flushed = [total for row in totals for _, total in row if total.flushes]
        every = [total for row in totals for _, total in row]
        only_reduces = len(reductions) == len(body.assignments) and inner_lanes > 1 and axes[-1].lanes > 1
        settling = every if only_reduces and all(total.settles for total in every) else []
        for outer in self.visit(points, axes[:-1]):
            grouped = flushed or settling
            for inner in (
                self._in_groups(outer, axes[-1], flushed, settling) if grouped else self.visit(outer, axes[-1:])
            ):
                assign(inner, body)
                for point, row in zip(inner, totals):
                    for assignment, total in row:
                        if is_plain and isinstance(term := assignment.value, Apply) and point.count == lanes:
                            total.add_product(*map(point.value, term.args))
                            continue
                        so_far = total.add(point.value(assignment.value), point.count if inner_lanes > 1 else lanes)
                        if assignment.running:
                            point.store(assignment.destination, so_far)
        for point, row in zip(points, totals):
            for assignment, total in row:
                if not assignment.running:
                    point.store(assignment.destination, total.result(across_lanes=inner_lanes > 1))

    def _in_groups(
        self, points: list[Point], axis: Axis, flushed: list[Accumulator], settling: list[Accumulator]
    ) -> Iterator[list[Point]]:
        """The innermost loop of a reduction, in groups of a few blocks, after each of which the sums are flushed.

        Once all that are `settling` have their results, the groups that remain are skipped.
        """
        kernel, builder, part = self._kernel, self._kernel.builder, self._parts.get(axis.number)
        size, first = TERMS_BETWEEN_FLUSHES if flushed else _TERMS_BETWEEN_TESTS, 0
        for run in axis.runs():
            blocks = run.blocks
            if is_open(run.count):
                with kernel.if_any(run, part, first) as only:
                    yield [point.at(self._loops[axis.number], kernel.span(axis, run, only)) for point in points]
                for total in flushed:
                    total.flush()
                first += blocks
                continue
            low: ValueLike = builder.greatest(part[0] - first, 0) if part else 0
            high: ValueLike = builder.least(part[1] - first, blocks) if part else blocks
            groups = builder.greatest(high - low + (size - 1), 0).quot(size) if part else -(-blocks // size)
            with kernel.repeat(groups) as group:
                steps = builder.least(high - low - group * size, size) if part or blocks % size else size
                if settling:
                    steps = builder.where(
                        functools.reduce(operator.and_, map(Accumulator.is_settled, settling)), 0, steps
                    )
                with kernel.repeat(steps) as step:
                    block = low + group * size + step
                    span = kernel.span(axis, run, Index.of(Var(blocks, block)))
                    yield [point.at(self._loops[axis.number], span) for point in points]
                for total in flushed:
                    total.flush()
            first += blocks
