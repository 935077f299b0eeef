"""Schedules a loop nest: splits and merges its variables, orders them, and picks what is vectorized and unrolled."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphc.ir import BOOL, working_dtype

from ..kernels.formulas import Apply, Choice, Formula, Load, Position, cost_of, own_indices, parts_of, walk
from ..kernels.nest import Body, LoopNest
from ..loops.index import Division, Index, Lookup, Var
from ..loops.machine import Machine
from ..memory.regions import Space
from .kernel import Axis, next_power_of_two

_SHORT = 4
_MAX_COPIES = 16
_MAX_CODE = 1500
_MAX_BREAKS = 256
_MAX_LANES = 64
_STACK_BYTES = 256 * 1024
_HORIZONTAL_COST = 12
_ISSUE_WIDTH = 2


@dataclass
class Schedule:
    rewritten: dict[Index, Index]
    """Each index of the nest, in terms of the variables that the loops run over."""
    rows: list[Axis]
    bodies: list[tuple[list[Axis], list[Axis]]]
    """The kept and the reduced axes of each body."""
    cycles: float
    """A rough estimate of the time on one core."""


def schedule(nest: LoopNest, machine: Machine) -> Schedule:
    return _Scheduler(nest, machine).result


class _Sweep:
    """A body, with its indices in terms of the loops as they now are."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.kept, self.reduced = _loops(body.kept), _loops(body.reduced)
        self.formulas = list(walk(body.roots))
        self.targets = [assignment.target for assignment in body.assignments]
        self.indices = {formula: list(found) for formula in self.formulas if (found := own_indices(formula))}
        self.size = sum(map(cost_of, self.formulas))
        self.depends: dict[Formula, set[Var]] = {}
        sizes = Counter(working_dtype(f.dtype).itemsize for f in self.formulas if cost_of(f) and f.dtype != BOOL)
        self.itemsize = max(sizes, key=lambda size: (sizes[size], size), default=1)

    def find_dependences(self) -> None:
        for formula in self.formulas:
            own = (atom for index in self.indices.get(formula, ()) for atom in index.atoms() if isinstance(atom, Var))
            self.depends[formula] = set(own).union(*(self.depends[part] for part in parts_of(formula)))

    def stride(self, formula: Formula, var: Var) -> int | None:
        index = self.indices[formula][0]
        looked_up = any(isinstance(atom, Lookup) and var in self.depends[atom.formula] for atom in index.atoms())
        return None if looked_up else index.stride(var)

    def accesses(self) -> Iterator[Load]:
        return (formula for formula in self.formulas if isinstance(formula, Load))

    def conditions(self) -> Iterator[tuple[Index, int]]:
        for formula, found in self.indices.items():
            if isinstance(formula, Choice):
                yield from zip(found, (size for _, size in formula.conditions))


def _loops(atoms: Sequence[Var]) -> list[Var]:
    return [var for var in atoms if var.extent != 1]


class _Scheduler:
    def __init__(self, nest: LoopNest, machine: Machine) -> None:
        self._nest, self._machine = nest, machine
        self._rows = _loops(nest.rows)
        self._sweeps = [_Sweep(body) for body in nest.bodies]
        groups = [(self._rows, self._sweeps)] * (not nest.in_order)
        groups += [(loops, [sweep]) for sweep in self._sweeps for loops in (sweep.kept, sweep.reduced)]
        for loops, sweeps in groups:
            self._split(loops, sweeps)
            loops.sort(key=functools.partial(self._distance, sweeps=sweeps), reverse=True)
            self._merge(loops, sweeps)
        for sweep in self._sweeps:
            sweep.find_dependences()
        self.result = self._axes()

    def _replace(self, replacements: dict[Var, Index], sweeps: Sequence[_Sweep]) -> None:
        for sweep in sweeps:
            for found in sweep.indices.values():
                found[:] = [index.replacing(replacements) for index in found]

    def _split(self, loops: list[Var], sweeps: Sequence[_Sweep]) -> None:
        """A variable that is divided by a factor of its extent becomes two, and the division goes."""
        while found := next(self._divided(loops, sweeps), None):
            var, factor = found
            outer, inner = Var(var.extent // factor), Var(factor)
            loops[loops.index(var) : loops.index(var) + 1] = outer, inner
            self._replace({var: Index.of(outer) * factor + Index.of(inner)}, sweeps)

    def _divided(self, loops: list[Var], sweeps: Sequence[_Sweep]) -> Iterator[tuple[Var, int]]:
        for index in _indices(sweeps):
            for division in (atom for atom in index.atoms() if isinstance(atom, Division)):
                for var in loops:
                    factor = division.divisor // math.gcd(division.divisor, division.dividend.terms.get(var, 0))
                    if 1 < factor < var.extent and var.extent % factor == 0:
                        yield var, factor

    def _distance(self, var: Var, sweeps: Sequence[_Sweep]) -> float:
        """The stride of `var` in the accesses that cover the most memory."""
        ranked = [
            (len(index.terms), abs(stride) if (stride := index.stride(var)) is not None else 1)
            for sweep in sweeps
            for access in (*sweep.targets, *sweep.accesses())
            if (index := sweep.indices[access][0]).stride(var) != 0
        ]
        return max(ranked, key=lambda pair: pair[0], default=(0, math.inf))[1]

    def _merge(self, loops: list[Var], sweeps: Sequence[_Sweep]) -> None:
        """Two loops become one where every index steps through them as through one."""
        for position in reversed(range(len(loops) - 1)):
            outer, inner = loops[position : position + 2]
            strides = ((index.stride(outer), index.stride(inner)) for index in _indices(sweeps))
            if all(b is not None and a == b * inner.extent for a, b in strides):
                loops[position : position + 2] = [merged := Var(outer.extent * inner.extent)]
                self._replace({outer: Index(), inner: Index.of(merged)}, sweeps)

    def _native_lanes(self, sweeps: Sequence[_Sweep]) -> int:
        return self._machine.vector_bytes // max(sweeps, key=lambda sweep: sweep.size).itemsize

    def _cycles(self, sweep: _Sweep, vector: Var | None) -> float:
        lanes = self._native_lanes([sweep])
        loops = [*self._rows, *sweep.kept, *sweep.reduced]
        trips = {var: -(-var.extent // lanes) if var is vector else var.extent for var in loops}
        total = float(math.prod(trips.values()))
        for formula in sweep.formulas:
            cost, depends = cost_of(formula), sweep.depends[formula]
            indexed = isinstance(formula, Load | Position) and not (vector in self._rows and _is_local(formula))
            if indexed and vector and (stride := sweep.stride(formula, vector)) not in (0, 1):
                is_store = formula in sweep.targets
                shuffled = stride and (0 < stride <= _SHORT if is_store else abs(stride) <= 3)
                cost = 4 if shuffled else min(lanes, vector.extent) * (2 + is_store)
            hoisted = sweep.reduced if depends.isdisjoint(sweep.reduced) else ()
            total += cost * math.prod(
                n for v, n in trips.items() if v in depends or (v.extent > _SHORT and v not in hoisted)
            )
        if vector in sweep.reduced:
            total += _HORIZONTAL_COST * math.prod(n for var, n in trips.items() if var not in sweep.reduced)
        return total / _ISSUE_WIDTH

    def _vector_choices(self) -> tuple[list[Var | None], float]:
        """For each sweep, the variable to vectorize: its own best, or one of the rows for all."""
        own: list[Var | None] = []
        for sweep in self._sweeps:
            sequential = any(assignment.running for assignment in sweep.body.assignments)
            candidates = [*([] if sequential else sweep.reduced[::-1]), *sweep.kept[::-1], None]
            own.append(min(candidates, key=functools.partial(self._cycles, sweep)))
        options = [own]
        if not self._nest.in_order and self._local_bytes() * self._native_lanes(self._sweeps) <= _STACK_BYTES:
            options += [[var] * len(own) for var in self._rows[::-1]]
        costs = [sum(map(self._cycles, self._sweeps, option)) for option in options]
        return options[costs.index(min(costs))], min(costs)

    def _local_bytes(self) -> int:
        return sum(t.buffer.nbytes for sweep in self._sweeps for t in sweep.targets if _is_local(t))

    def _axes(self) -> Schedule:
        vectors, cycles = self._vector_choices()
        rows = [Axis(var) for var in self._rows]
        bodies = [([Axis(var) for var in sweep.kept], [Axis(var) for var in sweep.reduced]) for sweep in self._sweeps]
        row_vector = vectors[0] if vectors[0] in self._rows else None
        room = _STACK_BYTES // max(self._local_bytes(), 1)
        if not self._nest.in_order:
            copies = self._unroll(rows, row_vector, self._sweeps, room // self._native_lanes(self._sweeps))
            self._vectorize(rows, row_vector, self._sweeps, copies, room // copies)
        for sweep, vector, (kept, reduced) in zip(self._sweeps, vectors, bodies):
            copies = self._unroll(kept, vector, [sweep], _MAX_COPIES // _copies(rows)) * _copies(rows)
            for axes in (kept, reduced):
                self._vectorize(axes, vector, [sweep], copies, _MAX_LANES)
            self._break([*kept, *reduced], [sweep], [*rows, *kept, *reduced])
        self._break(rows, self._sweeps, rows)
        rewritten = {
            old: new
            for s in self._sweeps
            for formula, found in s.indices.items()
            for old, new in zip(own_indices(formula), found)
        }
        return Schedule(rewritten, rows, bodies, cycles)

    def _unroll(self, axes: list[Axis], vector: Var | None, sweeps: Sequence[_Sweep], limit: int) -> int:
        """Writes out short loops whose copies share work, decide conditions, or lie inside the vector in memory."""
        size = sum(sweep.size for sweep in sweeps)
        for axis in reversed(axes):
            var, copies = axis.var, _copies(axes) * axis.var.extent
            decides = any(var in index.atoms() for sweep in sweeps for index, _ in sweep.conditions())
            if var is vector or not 0 < var.extent <= _SHORT * (1 + decides) or copies > min(limit, _MAX_COPIES):
                continue
            shares = any(
                isinstance(f, Apply) and s.depends[f] and var not in s.depends[f] for s in sweeps for f in s.formulas
            )
            inside = vector is not None and self._distance(var, sweeps) < self._distance(vector, sweeps)
            axis.unrolled = (decides or shares or inside) and copies * size <= _MAX_CODE * (1 + 3 * decides)
        return _copies(axes)

    def _vectorize(
        self, axes: list[Axis], vector: Var | None, sweeps: Sequence[_Sweep], copies: int, limit: int
    ) -> None:
        """A vector of several registers gives the processor independent work while it waits for results."""
        for axis in axes:
            if axis.var is vector:
                size = copies * max(sweep.size for sweep in sweeps)
                gathers = any(
                    s.stride(a, axis.var) not in (0, 1) and not _is_local(a) for s in sweeps for a in s.accesses()
                )
                registers = 1 if gathers or size > 160 else 2 if size > 60 else 4
                lanes = min(self._native_lanes(sweeps) * registers, _MAX_LANES, next_power_of_two(limit + 1) // 2)
                axis.lanes = max(min(lanes, next_power_of_two(axis.var.extent)), 1)
                axes.append(axes.pop(axes.index(axis)))
                return

    def _break(self, axes: list[Axis], sweeps: Sequence[_Sweep], around: list[Axis]) -> None:
        """Cuts loops where a condition changes. The vector's comes first: a condition within a vector is costly."""
        unrolled = {axis.var for axis in around if axis.unrolled}
        code = sum(sweep.size for sweep in sweeps) * _copies(around)
        for axis in sorted((axis for axis in axes[::-1] if not axis.unrolled), key=lambda axis: axis.lanes == 1):
            found = {b for sweep in sweeps for c in sweep.conditions() for b in _turning_points(*c, axis.var, unrolled)}
            breaks = sorted(b for b in found if 0 < b < axis.var.extent)
            if len(breaks) <= _MAX_BREAKS and (axis.lanes > 1 or code * (len(breaks) + 1) <= _MAX_CODE):
                axis.breaks = breaks
                code *= len(breaks) + 1


def _turning_points(index: Index, size: int, var: Var, unrolled: set[Var]) -> Iterator[int]:
    """The values of `var` at which `0 <= index < size` may change."""
    stride = index.stride(var)
    others = [(atom, factor) for atom, factor in index.terms.items() if atom is not var]
    if not stride or not all(atom in unrolled for atom, _ in others):
        return
    for steps in itertools.product(*(range(0, atom.extent * factor, factor) for atom, factor in others)):
        for bound in (0, size):
            distance = bound - index.constant - sum(steps)
            yield -(-distance // stride) if stride > 0 else distance // stride + 1


def _indices(sweeps: Sequence[_Sweep]) -> Iterator[Index]:
    return (index for sweep in sweeps for found in sweep.indices.values() for index in found)


def _is_local(formula: Formula) -> bool:
    return isinstance(formula, Load) and formula.buffer.space is Space.LOCAL


def _copies(axes: Sequence[Axis]) -> int:
    return math.prod(axis.var.extent for axis in axes if axis.unrolled)
