"""The cost model for loop nests: which loop is vectorized, what is unrolled, and where tasks are cut.

It counts the instructions that each choice of vector axis would run. Take `y[i] = sum(x[i, j] for j)` on float32
`x: [1000, 12]`, with 8 lanes. Each trip counts 1, a contiguous access 1, and a gathered one 2 for each lane.

    vector axis   trips       loads of x    stores of y   across lanes   instructions
    none          1000 * 12   12,000        1,000         0              25,000
    j             1000 * 2    2,000         1,000         1000 * 12      17,000
    i             125 * 12    1500 * 16     125           0              25,625

So j wins. With 3 columns the loads along i are shuffled from whole vectors, at 4 each, and i wins.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphc.ir.sizes import Dim, current_assumptions, hint, is_open, proved
from graphc.target import Target

from ...kernels.formulas import Apply, Formula, Load, Position, cost_of
from ...loops.index import Index, Var, extent_of, next_power_of_two, varies
from .canonical import CanonicalBody, CanonicalNest, dominant_stride, is_local
from .choose_streams import propose_stream, streamed_matrix, with_rows_together
from .schedule import SQUARE_BYTES, SQUARE_STEPS, Axes, Axis, SplitReduction, StreamSchedule, SweepSchedule, copies

_SHORT = 4
_MAX_COPIES = 16
_MAX_CODE = 1500
_MAX_BREAKS = 256
_MAX_LANES = 64
_ENOUGH_TASKS = 16
_MAX_CHUNKS, _OPEN_CHUNKS = 48, 8
_SHARING_ROWS, _MANY_LINES, _SHORT_BODY = 8, 128, 16
_COLLIDING_BYTES = 2048
_WORTH_TRANSPOSING, _TRANSPOSED_CODE = 512, 80
_WORTH_OVERLAPPING, _OVERLAPPED_CODE, _OVERLAPPED_ROWS = 20_000, 160, 4


def propose_for_nest(nest: CanonicalNest, target: Target) -> SweepSchedule | SplitReduction | StreamSchedule:
    """Only shapes decide, never the number of threads, so that no result depends on that."""
    schedule = _CostModel(nest, target).schedule()
    if (nest.can_split or nest.source.chunks) and (matrix := streamed_matrix(nest, target)):
        return propose_stream(nest, matrix, schedule.cycles, target)
    if nest.can_split and _blocks(_parallel_axis(schedule.rows)) < _ENOUGH_TASKS:
        most = _blocks(_parallel_axis(schedule.bodies[0][1]))
        chunks = min(int(schedule.cycles // target.costs.reduction_chunk), _MAX_CHUNKS, most)
        if _may_grow(extent_of(nest.bodies[0].reduced)) and not is_open(extent_of(nest.rows)):
            chunks = max(chunks, _OPEN_CHUNKS)  # a call may bring far more than the hints
        if chunks := chunks - chunks % (8 if chunks >= 8 else 2):
            return SplitReduction(chunks)
    return with_rows_together(nest, schedule, target)


def _may_grow(extent: Dim) -> bool:
    """In a loop, being ready for far more than the hint would cost every step."""
    return is_open(extent) and not current_assumptions().counters


def _parallel_axis(axes: Sequence[Axis]) -> Axis | None:
    """The outermost loop that is long enough to cut into tasks, or else the longest."""

    def worth(axis: Axis) -> int:
        """Threads that divide a short run of memory among them write to the same cache lines."""
        blocks = min(hint(axis.blocks), _ENOUGH_TASKS)
        return -(-blocks // 4) if axis.lanes > 1 and blocks < _ENOUGH_TASKS else blocks

    return max((axis for axis in axes if not axis.unrolled), key=worth, default=None)


def _blocks(axis: Axis | None) -> int:
    return hint(axis.blocks) if axis else 1


class _CostModel:
    def __init__(self, nest: CanonicalNest, target: Target) -> None:
        self._nest, self._target, self._loops = nest, target, nest.loops

    def schedule(self) -> SweepSchedule:
        nest, (vectors, cycles) = self._nest, self._vector_choices()
        rows, bodies = self._plain(nest.rows), []
        if not nest.source.in_order:
            row_vector = vectors[0] if vectors[0] in nest.rows else None
            room = self._target.caches.stack // max(nest.local_bytes, 1)
            self._unroll(rows, row_vector, nest.bodies, room // self._native_lanes(nest.bodies))
            self._vectorize(rows, row_vector, nest.bodies, copies(rows), room // copies(rows))
        for body, vector in zip(nest.bodies, vectors):
            kept, reduced = self._plain(body.kept), self._plain(body.reduced)
            self._unroll(kept, vector, [body], _MAX_COPIES // copies(rows))
            for axes in (kept, reduced):
                self._vectorize(axes, vector, [body], copies([*rows, *kept]), _MAX_LANES)
            self._break(inner := [*kept, *reduced], [body], rows)
            bodies.append((tuple(inner[: len(kept)]), tuple(inner[len(kept) :])))
        self._break(rows, nest.bodies, [])
        self._share_lines(rows)
        self._overlap_short_rows(rows, [reduced for _, reduced in bodies], cycles)
        parallel = _parallel_axis(bodies[0][1] if nest.source.chunks else rows)
        may_be_long = cycles >= self._target.costs.divisible_kernel or _may_grow(extent_of(nest.loops))
        worthwhile = parallel is not None and varies(parallel.blocks) and may_be_long
        is_cut = parallel and (nest.source.chunks or (worthwhile and not nest.source.in_order))
        return SweepSchedule(tuple(rows), tuple(bodies), parallel.number if parallel and is_cut else None, cycles)

    def _plain(self, loops: Sequence[Var]) -> list[Axis]:
        return [Axis(var.extent, number=self._loops.index(var)) for var in loops]

    def _native_lanes(self, bodies: Sequence[CanonicalBody]) -> int:
        return self._target.vector_bytes // max(bodies, key=lambda body: body.size).itemsize

    def _cycles(self, body: CanonicalBody, vector: Var | None) -> float:
        lanes, rows, costs = self._native_lanes([body]), self._nest.rows, self._target.costs
        loops = [*rows, *body.kept, *body.reduced]
        trips = {var: -(-hint(var.extent) // lanes) if var is vector else hint(var.extent) for var in loops}
        total, long = float(math.prod(trips.values())), {var for var in loops if not proved(var.extent <= _SHORT)}

        @functools.cache
        def times(depends: frozenset[Var]) -> int:
            hoisted = body.reduced if depends.isdisjoint(body.reduced) else ()
            return math.prod(n for v, n in trips.items() if v in depends or (v in long and v not in hoisted))

        for formula in body.formulas:
            cost = cost_of(formula)
            indexed = isinstance(formula, Load | Position) and not (vector in rows and is_local(formula))
            if indexed and vector and (stride := body.stride(formula, vector)) not in (0, 1):
                is_store = formula in body.stores
                shuffled = stride and not is_open(stride) and (0 < stride <= _SHORT if is_store else abs(stride) <= 3)
                shuffled = shuffled or (not is_store and self._is_transposed(body, formula, vector))
                cost = (
                    4 if shuffled else (lanes if is_open(vector.extent) else min(lanes, vector.extent)) * (2 + is_store)
                )
            total += cost * times(body.depends[formula])
        if vector in body.reduced:
            total += costs.horizontal_reduction * math.prod(n for var, n in trips.items() if var not in body.reduced)
        return total / costs.issue_width

    def _is_transposed(self, body: CanonicalBody, load: Formula, vector: Var) -> bool:
        """Whether `_share_lines` can make its vectors from short rows."""
        nest, side = self._nest, SQUARE_BYTES // load.dtype.itemsize
        is_plain = len(nest.bodies) == 1 and not (body.kept or body.reduced or nest.local_bytes)
        if not (is_plain and isinstance(load, Load) and body.size <= _SHORT_BODY and body.stride(load, vector)):
            return False
        is_large = hint(extent_of(nest.rows)) >= _WORTH_TRANSPOSING
        return is_large and any(body.stride(load, var) in SQUARE_STEPS and hint(var.extent) > side for var in nest.rows)

    def _vector_choices(self) -> tuple[list[Var | None], float]:
        """For each body, the variable to vectorize: its own best, or one of the rows for all."""
        nest, own = self._nest, []
        for body in nest.bodies:
            candidates = [*([] if body.is_running else body.reduced[::-1]), *body.kept[::-1], None]
            own.append(min(candidates, key=functools.partial(self._cycles, body)))
        options = [own]
        if not nest.source.in_order and nest.local_bytes * self._native_lanes(nest.bodies) <= self._target.caches.stack:
            options += [[var] * len(own) for var in nest.rows[::-1]]
        costs = [sum(map(self._cycles, nest.bodies, option)) for option in options]
        return options[costs.index(min(costs))], min(costs)

    def _unroll(self, axes: list[Axis], vector: Var | None, bodies: Sequence[CanonicalBody], limit: int) -> None:
        """Writes out short loops whose copies share work, decide conditions, or lie inside the vector in memory."""
        size = sum(body.size for body in bodies)
        for position, axis in reversed(list(enumerate(axes))):
            var, count = self._loops[axis.number], copies(axes) * axis.extent
            decides = any(var in index.atoms() for body in bodies for index, _ in body.conditions())
            if (
                var is vector
                or is_open(count)
                or not 0 < var.extent <= _SHORT * (1 + decides)
                or count > min(limit, _MAX_COPIES)
            ):
                continue
            shares = any(
                isinstance(f, Apply) and b.depends[f] and var not in b.depends[f] for b in bodies for f in b.formulas
            )
            inside = vector is not None and dominant_stride(var, bodies) < dominant_stride(vector, bodies)
            if (decides or shares or inside) and count * size <= _MAX_CODE * (1 + 3 * decides):
                axes[position] = replace(axis, unrolled=True)

    def _vectorize(
        self, axes: list[Axis], vector: Var | None, bodies: Sequence[CanonicalBody], count: int, limit: int
    ) -> None:
        """A vector of several registers gives the processor independent work while it waits for results."""
        if vector and (axis := next((axis for axis in axes if self._loops[axis.number] is vector), None)):
            size = count * max(body.size for body in bodies)
            gathers = any(b.stride(a, vector) not in (0, 1) and not is_local(a) for b in bodies for a in b.accesses)
            crowded = any(2 * len(body.stores) >= self._target.vector_registers for body in bodies)
            registers = 1 if gathers or crowded or size > 160 else 2 if size > 60 else 4
            lanes = min(self._native_lanes(bodies) * registers, _MAX_LANES, next_power_of_two(limit + 1) // 2)
            axes.remove(axis)
            useful = max(hint(axis.extent) // 2, self._native_lanes(bodies)) if is_open(axis.extent) else axis.extent
            axes.append(replace(axis, lanes=max(min(lanes, next_power_of_two(useful)), 1)))

    def _share_lines(self, rows: list[Axis]) -> None:
        """A transposition does several rows at once: they share its loads, and the cache lines that those lie in."""
        nest, (body, *others) = self._nest, self._nest.bodies
        if others or body.kept or body.reduced or nest.local_bytes or not rows or rows[-1].lanes == 1:
            return
        vector, code = self._loops[rows[-1].number], body.size * math.prod(len(axis.breaks) + 1 for axis in rows)
        if hint(extent_of(nest.rows)) < _WORTH_TRANSPOSING or code * copies(rows) > _TRANSPOSED_CODE:
            return
        far = [a for a in body.accesses if abs(hint(body.stride(a, vector) or 0)) * a.dtype.itemsize >= SQUARE_BYTES]
        for position, axis in enumerate(rows[:-1]):
            along = [access for access in far if body.stride(access, self._loops[axis.number]) in (*SQUARE_STEPS, -1)]
            if along and not axis.unrolled:
                many_lines = hint(vector.extent) >= _MANY_LINES and code * copies(rows) <= _SHORT_BODY
                itemsize = along[0].dtype.itemsize
                together = max(SQUARE_BYTES // itemsize, _SHARING_ROWS * many_lines)
                # Lines this far apart evict each other, so what is left of one would have to be fetched again.
                collide = many_lines and hint(body.stride(along[0], vector) or 0) * itemsize % _COLLIDING_BYTES == 0
                if collide and hint(axis.extent) >= _MAX_COPIES and copies(rows) == 1:
                    together = max(together, min(self._target.caches.line // itemsize, _MAX_COPIES))
                if together <= hint(axis.extent):
                    rows[position] = replace(axis, together=together)
                    return

    def _overlap_short_rows(self, rows: list[Axis], reductions: Sequence[Axes], cycles: float) -> None:
        """After a short sweep, a row waits for its sum across the lanes. Other rows can use that time."""
        across = [axes for axes in reductions if any(axis.lanes > 1 for axis in axes)]
        is_short = all(len(axes) == 1 and not is_open(axes[0].extent) and axes[0].blocks == 1 for axes in across)
        if not (across and is_short and rows) or cycles < _WORTH_OVERLAPPING or self._nest.source.in_order:
            return
        size = sum(body.size for body in self._nest.bodies)
        fits = size <= _OVERLAPPED_CODE and _OVERLAPPED_ROWS * self._nest.local_bytes <= self._target.caches.first
        if fits and copies(rows) == 1 and rows[-1].lanes == 1 and not rows[-1].breaks:
            rows[-1] = replace(rows[-1], together=_OVERLAPPED_ROWS)

    def _break(self, axes: list[Axis], bodies: Sequence[CanonicalBody], outer: list[Axis]) -> None:
        """Cuts loops where a condition changes. The vector's comes first: a condition within a vector is costly."""
        unrolled = {self._loops[axis.number] for axis in (*outer, *axes) if axis.unrolled}
        code = sum(body.size for body in bodies) * copies([*outer, *axes])
        for axis in sorted((axis for axis in axes[::-1] if not axis.unrolled), key=lambda axis: axis.lanes == 1):
            var = self._loops[axis.number]
            found = {at for body in bodies for c in body.conditions() for at in _turning_points(*c, var, unrolled)}
            inside = sorted((at for at in found if not (proved(at <= 0) or proved(at >= axis.extent))), key=str)
            breaks = tuple(sorted(inside, key=functools.cmp_to_key(_order)))
            if len(breaks) <= _MAX_BREAKS and (axis.lanes > 1 or code * (len(breaks) + 1) <= _MAX_CODE):
                axes[axes.index(axis)] = replace(axis, breaks=breaks)
                code *= len(breaks) + 1


def _order(a: int, b: int) -> int:
    return -1 if proved(a <= b) else 1 if proved(b <= a) else hint(a) - hint(b)


def _turning_points(index: Index, size: int, var: Var, unrolled: set[Var]) -> Iterator[int]:
    """The values of `var` at which `0 <= index < size` may change."""
    stride = index.stride(var)
    others = [(atom, factor) for atom, factor in index.terms.items() if atom is not var]
    if not stride or is_open(*index.terms.values()) or not all(atom in unrolled for atom, _ in others):
        return
    for steps in itertools.product(*(range(0, atom.extent * factor, factor) for atom, factor in others)):
        for bound in (0, size):
            distance = bound - index.constant - sum(steps)
            yield -(-distance // stride) if stride > 0 else distance // stride + 1
