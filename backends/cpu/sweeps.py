"""Writes the kernel for a loop nest: elementwise work and reductions, row by row."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from graphc.ir import FLOAT64, is_float

from ..kernels.formulas import Apply, walk
from ..kernels.nest import Assignment, Body, LoopNest, new_place
from ..loops.index import Index, Var
from ..loops.machine import Machine
from .accumulators import TERMS_BETWEEN_FLUSHES, Accumulator
from .kernel import Axis, Kernel, Launch, Share, Span, next_power_of_two
from .point import Point, index_value, store_all
from .sweep_costs import Schedule, schedule

_ENOUGH_TASKS = 16
_CHUNK_CYCLES = 4000
_MAX_CHUNKS = 48


def sweep_kernels(nest: LoopNest, machine: Machine) -> list[Launch]:
    plan = schedule(nest, machine)
    if chunks := _chunks(nest, plan):
        return [_kernel(part, schedule(part, machine)) for part in _in_two_steps(nest, chunks)]
    return [_kernel(nest, plan)]


def _chunks(nest: LoopNest, plan: Schedule) -> int:
    """Into how many parts to cut a reduction that has too few rows to share out. Only the shapes decide."""
    (first, *later), (kept, reduced) = nest.bodies, plan.bodies[0]
    if not reduced or kept or nest.in_order or any(a.running for a in first.assignments):
        return 0
    if any(body.kept or body.reduced for body in later) or _parallel_axis(plan.rows)[1] >= _ENOUGH_TASKS:
        return 0
    chunks = min(int(plan.cycles // _CHUNK_CYCLES), _MAX_CHUNKS, _parallel_axis(reduced)[1])
    return chunks - chunks % (8 if chunks >= 8 else 2)


def _in_two_steps(nest: LoopNest, count: int) -> tuple[LoopNest, LoopNest]:
    first, chunk = nest.bodies[0], Var(count)
    parts, totals = [], []
    for assignment in first.assignments:
        if assignment.combiner:
            dtype = assignment.value.dtype
            partial = new_place(FLOAT64 if is_float(dtype) else dtype, [chunk, *nest.rows])
            totals.append(Assignment(assignment.target, partial, assignment.combiner))
            assignment = dataclasses.replace(assignment, target=partial)
        parts.append(assignment)
    return (
        LoopNest(nest.rows, [dataclasses.replace(first, assignments=parts)], chunks=chunk),
        LoopNest(nest.rows, [Body(totals, reduced=[chunk]), *nest.bodies[1:]]),
    )


def _parallel_axis(axes: Sequence[Axis]) -> tuple[Axis | None, int]:
    """The outermost loop that is long enough to share out, or else the longest; and its number of blocks."""
    best = max(
        (axis for axis in axes if not axis.unrolled), key=lambda axis: min(axis.blocks, _ENOUGH_TASKS), default=None
    )
    return best, best.blocks if best else 1


def _kernel(nest: LoopNest, plan: Schedule) -> Launch:
    kernel = Kernel(assignment.target.buffer for body in nest.bodies for assignment in body.assignments)
    row_lanes = max((axis.lanes for axis in plan.rows), default=1)
    kernel.local_copies = row_lanes * math.prod(axis.var.extent for axis in plan.rows if axis.unrolled)
    for point, shares in _tasks(kernel, nest, plan):
        for points in _visit([point], plan.rows, shares):
            for row, each in enumerate(points):
                each.row, each.row_lanes = row, row_lanes
            for body, (kept, reduced) in zip(nest.bodies, plan.bodies):
                for inner in _visit(points, kept, shares):
                    _reduce(inner, body, reduced, shares)
    return kernel.launch(sum(map(_flops, nest.bodies)) * math.prod(var.extent for var in nest.rows))


def _flops(body: Body) -> float:
    """For one row."""
    each = sum(1 + (formula.op == "fma") for formula in walk(body.roots) if isinstance(formula, Apply))
    each += sum(assignment.combiner is not None for assignment in body.assignments)
    return each * math.prod(var.extent for var in (*body.kept, *body.reduced))


def _tasks(kernel: Kernel, nest: LoopNest, plan: Schedule) -> Iterator[tuple[Point, dict[Axis | None, Share | None]]]:
    origin = Point(kernel, plan.rewritten)
    if nest.chunks is None:
        axis, blocks = _parallel_axis(plan.rows)
        yield origin, {axis: kernel.share(1 if nest.in_order else blocks, plan.cycles)}
        return
    count, (axis, blocks) = nest.chunks.extent, _parallel_axis(plan.bodies[0][1])
    with kernel.count(count, kernel.share(count, plan.cycles)) as chunk:
        start, stop = (index_value(kernel.builder, (chunk + step) * blocks) // count for step in (0, 1))
        yield origin.at(nest.chunks, Span(chunk)), {axis: (start, stop)}


def _visit(points: list[Point], axes: Sequence[Axis], shares: dict[Axis | None, Share | None]) -> Iterator[list[Point]]:
    """Writes the loops over `axes`. In each body there is a point for every copy of the unrolled axes."""
    looped = next((axis for axis in axes if not axis.unrolled), None)
    if looped is None:
        values = list(itertools.product(*(range(axis.var.extent) for axis in axes)))
        yield [p.given({axis.var: Index(v) for axis, v in zip(axes, value)}) for p in points for value in values]
        return
    for span in looped.spans(points[0].kernel, shares.get(looped)):
        yield from _visit([p.at(looped.var, span) for p in points], [a for a in axes if a is not looped], shares)


def assign(points: Sequence[Point], body: Body) -> None:
    """A body without reductions. All copies compute before any stores, so that they can share their work."""
    for point in points:
        for step in body.steps:
            point.value(step)
    for assignment in body.assignments:
        if not assignment.combiner:
            store_all(points, assignment.target, [point.value(assignment.value) for point in points])


def _reduce(points: list[Point], body: Body, axes: list[Axis], shares: dict[Axis | None, Share | None]) -> None:
    reductions = [assignment for assignment in body.assignments if assignment.combiner]
    inner_lanes = max((axis.lanes for axis in axes), default=1)
    lanes, terms = max(points[0].lanes, inner_lanes), math.prod(axis.blocks for axis in axes)
    totals = [
        [Accumulator(point.builder, a.combiner or "", a.value.dtype, lanes, terms, a.running) for a in reductions]
        for point in points
    ]
    flushed = [total for row in totals for total in row if total.flushes]
    for outer in _visit(points, axes[:-1], shares):
        for inner in _innermost(outer, axes[-1], shares.get(axes[-1]), flushed) if axes else [outer]:
            assign(inner, body)
            for point, row in zip(inner, totals):
                for assignment, total in zip(reductions, row):
                    so_far = total.add(point.value(assignment.value), point.count if inner_lanes > 1 else lanes)
                    if assignment.running:
                        point.store(assignment.target, so_far)
    for point, row in zip(points, totals):
        for assignment, total in zip(reductions, row):
            if not assignment.running:
                point.store(assignment.target, total.result(across_lanes=inner_lanes > 1))


def _innermost(
    points: list[Point], axis: Axis, share: Share | None, flushed: list[Accumulator]
) -> Iterator[list[Point]]:
    """The innermost loop of a reduction, in groups of a few blocks if sums must be flushed after each."""
    kernel, builder = points[0].kernel, points[0].builder
    if not flushed:
        yield from _visit(points, [axis], {axis: share})
        return
    size, first = TERMS_BETWEEN_FLUSHES, 0
    for start, blocks, count in axis.runs():
        low: Any = builder.greatest(share[0] - first, 0) if share else 0
        high: Any = builder.least(share[1] - first, blocks) if share else blocks
        groups = builder.greatest(high - low + (size - 1), 0) // size if share else -(-blocks // size)
        with kernel.repeat(groups) as group:
            with kernel.repeat(
                builder.least(high - low - group * size, size) if share or blocks % size else size
            ) as step:
                block = low + group * size + step
                span = Span(Index.of(Var(blocks, block)) * count + start, count, next_power_of_two(count))
                yield [point.at(axis.var, span) for point in points]
            for total in flushed:
                total.flush()
        first += blocks
