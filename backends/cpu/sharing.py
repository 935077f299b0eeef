"""Two kernels in one pass over a large matrix, as in `(a @ x) @ a`: one works along its rows, and one across them.

The first *rides* on the stream of the second, a few rows at a time, so that one of them finds those in the cache.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.ir.sizes import hint
from graphc.target import Target

from ..kernels.nest import LoopNest, split_reduction
from ..memory.steps import Launch, Step
from .emitters.streams import Rider, stream_kernel
from .emitters.sweeps import sweep_kernel
from .schedules import CanonicalNest, SplitReduction, StreamSchedule, SweepSchedule
from .schedules.choose_streams import ROWS_AT_ONCE, streamed_matrix
from .schedules.choose_sweeps import propose_for_nest
from .schedules.dependence import accesses, in_one_row, in_step, stores
from .schedules.schedule import copies

_MAX_BETWEEN = 8
_MAX_RIDER = 120
_BEYOND_CACHES = 4


class _Earlier(NamedTuple):
    nest: LoopNest
    launches: Sequence[Step]


class SharedPasses:
    def __init__(self, target: Target) -> None:
        self._target, self._earlier = target, list[_Earlier]()

    def is_large(self, launches: Sequence[Launch]) -> bool:
        least = _BEYOND_CACHES * self._target.caches.last
        return any(hint(buffer.nbytes) > least for launch in launches for buffer in launch.buffers)

    def note(self, nest: LoopNest, launches: Sequence[Step]) -> None:
        self._earlier = [*self._earlier[-_MAX_BETWEEN:], _Earlier(nest, launches)]

    def joined(self, nest: LoopNest, launches: Sequence[Launch], steps: list[Step]) -> list[Launch] | None:
        """Takes a recent nest out of `steps`, and gives the launches for it together with this one."""
        for earlier in reversed(self._earlier):
            recent = range(max(len(steps) - _MAX_BETWEEN, 0), len(steps))
            start = next((at for at in recent if steps[at] is earlier.launches[0]), None)
            if start is None:
                continue
            stop = start + len(earlier.launches)
            if not _are_independent(earlier.launches, steps[stop:]):
                continue
            both = self._together(nest, earlier.nest)
            if both is None and _are_independent(earlier.launches, launches):
                both = self._together(earlier.nest, nest)
            if both is not None:
                del steps[start:stop]
                return both
        return None

    def _together(self, across: LoopNest, along: LoopNest) -> list[Launch] | None:
        """`along` runs first."""
        target, whole, rider = self._target, CanonicalNest(across), CanonicalNest(along)
        if not (matrix := streamed_matrix(whole, target)) or matrix.outer or along.in_order:
            return None
        split, sweeps = propose_for_nest(whole, target), propose_for_nest(rider, target)
        if not (isinstance(split, SplitReduction) and isinstance(sweeps, SweepSchedule)):
            return None
        first, second = map(CanonicalNest, split_reduction(across, split.chunks))
        stream, total = propose_for_nest(first, target), propose_for_nest(second, target)
        if not (isinstance(stream, StreamSchedule) and isinstance(total, SweepSchedule)):
            return None
        row_bytes = hint(matrix.column.extent) * matrix.access.dtype.itemsize
        if row_bytes * ROWS_AT_ONCE > target.caches.last or not self._can_ride(
            rider, sweeps, first, matrix.access.buffer
        ):
            return None
        stream = replace(stream, terms=ROWS_AT_ONCE, panels=1)
        launch = stream_kernel(first, stream, Rider(rider, sweeps))
        touched = {access.buffer for access, _ in accesses(first)}
        launch.note_in_step((read, written) for read, written in in_step(rider) if read not in touched)
        return [launch, sweep_kernel(second, total)]

    def _can_ride(self, rider: CanonicalNest, sweeps: SweepSchedule, stream: CanonicalNest, matrix: object) -> bool:
        (depth,), size = stream.bodies[0].reduced, sum(body.size for body in rider.bodies)
        if not sweeps.rows or size > _MAX_RIDER or ROWS_AT_ONCE * rider.local_bytes > self._target.caches.stack:
            return False
        outermost, inner = sweeps.rows[0], sweeps.rows[1:]
        if outermost.extent != depth.extent or outermost.lanes > 1 or outermost.breaks or copies(inner) > 1:
            return False
        if rider.local_bytes and any(axis.lanes > 1 for axis in inner):
            return False
        row, written, shares = rider.loops[outermost.number], stores(rider) | stores(stream), False
        for ours, our_offset in accesses(rider):
            for theirs, their_offset in accesses(stream):
                if ours.buffer.root is theirs.buffer.root:
                    is_alike = (ours.buffer, ours.dtype) == (theirs.buffer, theirs.dtype)
                    is_in_step = is_alike and in_one_row(our_offset, row, their_offset, depth)
                    if not is_in_step and (ours in written or theirs in written):
                        return False
                    shares |= is_in_step and ours.buffer is matrix
        return shares


def _are_independent(first: Sequence[Step], second: Sequence[Step]) -> bool:
    """Whether they are kernels that may change places."""
    sides = [[step for step in side if isinstance(step, Launch) and not step.alongside] for side in (first, second)]
    if sum(map(len, sides)) < len(first) + len(second):
        return False
    touched, written = (
        [{buffer.root for launch in side for buffer in getattr(launch, name)} for side in sides]
        for name in ("buffers", "writes")
    )
    return touched[0].isdisjoint(written[1]) and touched[1].isdisjoint(written[0])
