"""The machines that tests lower for, and a scheduler that picks a legal schedule at random."""

import math
import random
from collections import Counter
from dataclasses import replace

from graphc.backends.cpu.schedules import (
    Axis,
    CanonicalNest,
    DotProducts,
    SplitDepth,
    SplitReduction,
    StreamSchedule,
    SweepSchedule,
    Tail,
    TileSchedule,
)
from graphc.backends.cpu.schedules.legality import check_schedule
from graphc.errors import VerifyError
from graphc.ir.sizes import is_open
from graphc.target import Target

MACHINES = {
    "avx512": Target("x86_64-linux-gnu", "skylake-avx512", "", 64, 32, True, True, True),
    "avx2": Target("x86_64-linux-gnu", "haswell", "", 32, 16, False, True, True),
    "neon": Target("aarch64-linux-gnu", "generic", "", 16, 32, False, True, True),
}
_MAX_CODE = 64


class RandomScheduler:
    """It draws any schedule at all until one is legal, so it tests the rules as well as the emitters."""

    def __init__(self, seed, target):
        self._rng, self._target = random.Random(seed), target
        self.used = Counter()

    def __call__(self, kernel, proposal):
        while True:
            schedule = self._for_nest(kernel) if isinstance(kernel, CanonicalNest) else self._for_product(kernel)
            try:
                check_schedule(kernel, schedule, self._target)
            except VerifyError:
                continue
            if not isinstance(schedule, SweepSchedule) or _bodies(schedule) <= _MAX_CODE:
                self.used[type(schedule)] += 1
                return schedule

    def _for_nest(self, nest):
        rng, chance = self._rng, self._rng.random()
        if rng.random() < 0.2:
            return SplitReduction(rng.randint(1, 5))

        def axis(var):
            plain = Axis(var.extent, number=nest.loops.index(var))
            places = (
                [1, 2, 5, var.extent // 2, var.extent - 3, var.extent - 1] if is_open(var.extent) else range(var.extent)
            )
            chosen = rng.sample(range(len(places)), min(rng.choice([0, 0, 1, 2]), len(places)))
            breaks = [places[position] for position in sorted(chosen)]
            options = [{"lanes": 2 ** rng.randint(1, 5)}, {"unrolled": True}, {"together": rng.randint(1, 3)}]
            return replace(plain, breaks=tuple(breaks), **rng.choice(options)) if rng.random() < chance else plain

        def axes(loops):
            return tuple(map(axis, rng.sample(loops, len(loops)) if rng.random() < chance else loops))

        if nest.source.chunks and nest.rows and rng.random() < 0.5:
            rows, cut = axes(nest.rows), rng.randrange(len(nest.rows))
            stream = StreamSchedule(
                rows[:cut], rows[cut], rows[cut + 1 :], rng.randint(1, 4), rng.randint(1, 3), math.inf
            )
            if _copies(rows) <= _MAX_CODE // 4:
                return stream
        bodies = tuple((axes(body.kept), axes(body.reduced)) for body in nest.bodies)
        return SweepSchedule(axes(nest.rows), bodies, rng.choice([None, *range(len(nest.loops))]), math.inf)

    def _for_product(self, product):
        rng, kind = self._rng, self._rng.random()
        if kind < 0.05:
            return DotProducts()
        if kind < 0.2:
            depth = product.loops.depth
            return SplitDepth(
                tuple(rng.choice([1, 2, v.extent]) if is_open(v.extent) else rng.randint(1, 3) for v in depth)
            )
        packed, prefetch, inline_epilogue, parallel = (rng.random() < 0.6 for _ in range(4))
        return TileSchedule(
            rows=rng.randint(1, 5),
            vectors=rng.randint(1, 3),
            lanes=2 ** rng.randint(0, 4),
            flattened=rng.randint(0, 3),
            tail=rng.choice(list(Tail)),
            packed=packed,
            prefetch=prefetch,
            row_blocks=rng.choice([None, None, 1, 2, 5]),
            unroll=rng.randint(1, 4),
            straight_terms=rng.choice([0, 3, 9]),
            inline_epilogue=inline_epilogue,
            parallel=parallel,
            cycles=math.inf,
        )


def _copies(axes):
    return math.prod(axis.extent if axis.unrolled else len(list(axis.runs())) * axis.together for axis in axes)


def _bodies(schedule):
    return _copies(schedule.rows) * max(_copies([*kept, *reduced]) for kept, reduced in schedule.bodies)
