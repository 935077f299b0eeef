"""Puts a loop nest into the form that schedules speak of.

A loop that an index divides is split, so that the division goes. Loops are then ordered by stride, and merged where
memory is contiguous. So `x.reshape(6, 4).T` into `y: [4, 6]` has two loops, and `x + 1` has one whatever its rank.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from graphc.ir import BOOL, working_dtype
from graphc.ir.sizes import exact_quotient, hint

from ...kernels.formulas import Choice, Formula, Load, cost_of, own_indices, parts_of, walk
from ...kernels.nest import LoopBody, LoopNest
from ...loops.index import Division, Index, Lookup, Var, common_factor, varies
from ...memory.regions import Space


class CanonicalBody:
    """A body, with its indices in terms of the canonical loops."""

    def __init__(self, source: LoopBody) -> None:
        self.source = source
        self.kept, self.reduced = _proper(source.kept), _proper(source.reduced)
        self.formulas = list(walk(source.roots))
        self.accesses = [formula for formula in self.formulas if isinstance(formula, Load)]
        self.stores = [assignment.destination for assignment in source.assignments]
        self.is_running = any(assignment.running for assignment in source.assignments)
        self.indices = {formula: list(found) for formula in self.formulas if (found := own_indices(formula))}
        self.size = sum(map(cost_of, self.formulas))
        """Roughly, its instructions."""
        self.depends: dict[Formula, frozenset[Var]] = {}
        sizes = Counter(working_dtype(f.dtype).itemsize for f in self.formulas if cost_of(f) and f.dtype != BOOL)
        self.itemsize = max(sizes, key=lambda size: (sizes[size], size), default=1)
        """The commonest one."""

    def find_dependences(self) -> None:
        for formula in self.formulas:
            own = (atom for index in self.indices.get(formula, ()) for atom in index.atoms() if isinstance(atom, Var))
            self.depends[formula] = frozenset(own).union(*(self.depends[part] for part in parts_of(formula)))

    def stride(self, formula: Formula, var: Var) -> int | None:
        index = self.indices[formula][0]
        looked_up = any(isinstance(atom, Lookup) and var in self.depends[atom.formula] for atom in index.atoms())
        return None if looked_up else index.stride(var)

    def conditions(self) -> Iterator[tuple[Index, int]]:
        for formula, found in self.indices.items():
            if isinstance(formula, Choice):
                yield from zip(found, (size for _, size in formula.conditions))


class CanonicalNest:
    def __init__(self, source: LoopNest) -> None:
        self.source = source
        self.rows = _proper(source.rows)
        self.bodies = [CanonicalBody(body) for body in source.bodies]
        groups = [(self.rows, self.bodies)] * (not source.in_order)
        groups += [(loops, [body]) for body in self.bodies for loops in (body.kept, body.reduced)]
        for loops, bodies in groups:
            _split(loops, bodies)
            loops.sort(key=functools.partial(dominant_stride, bodies=bodies), reverse=True)
            _merge(loops, bodies)
        for body in self.bodies:
            body.find_dependences()
        self.loops = [*self.rows, *(var for body in self.bodies for var in (*body.kept, *body.reduced))]
        """By the numbers that a schedule knows them by."""
        own = {store.buffer for body in self.bodies for store in body.stores if is_local(store)}
        self.local_bytes = sum(buffer.nbytes for buffer in own)
        """What one row keeps on the stack."""

    @property
    def rewritten(self) -> dict[Index, Index]:
        """Each index of the source, in terms of these loops."""
        pairs = (zip(own_indices(formula), found) for body in self.bodies for formula, found in body.indices.items())
        return {old: new for each in pairs for old, new in each}

    @property
    def can_split(self) -> bool:
        """Whether its only loops within a row are one reduction's."""
        first, *later = self.source.bodies
        is_plain = not (self.source.in_order or self.source.is_split or self.bodies[0].is_running)
        return (
            is_plain
            and bool(self.bodies[0].reduced)
            and not _proper(first.kept)
            and not any(body.kept or body.reduced for body in later)
        )


def is_local(formula: Formula) -> bool:
    return isinstance(formula, Load) and formula.buffer.space is Space.LOCAL


def dominant_stride(var: Var, bodies: Sequence[CanonicalBody]) -> float:
    """The stride of `var` in the accesses that cover the most memory."""
    ranked = [
        (len(index.terms), max(hint(stride), hint(-stride)) if (stride := index.stride(var)) is not None else 1)
        for body in bodies
        for access in (*body.stores, *body.accesses)
        if (index := body.indices[access][0]).stride(var) != 0
    ]
    return max(ranked, key=lambda pair: pair[0], default=(0, math.inf))[1]


def _proper(loops: Sequence[Var]) -> list[Var]:
    return [var for var in loops if var.extent != 1]


def _indices(bodies: Sequence[CanonicalBody]) -> Iterator[Index]:
    return (index for body in bodies for found in body.indices.values() for index in found)


def _replace(replacements: dict[Var, Index], bodies: Sequence[CanonicalBody]) -> None:
    for body in bodies:
        for found in body.indices.values():
            found[:] = [index.replacing(replacements) for index in found]


def _split(loops: list[Var], bodies: Sequence[CanonicalBody]) -> None:
    while found := next(_divided(loops, bodies), None):
        var, factor = found
        outer, inner = Var(var.extent // factor), Var(factor)
        loops[loops.index(var) : loops.index(var) + 1] = outer, inner
        _replace({var: Index.of(outer) * factor + Index.of(inner)}, bodies)


def _divided(loops: list[Var], bodies: Sequence[CanonicalBody]) -> Iterator[tuple[Var, int]]:
    """The variables that are divided by a factor of their extent, each with that factor."""
    for index in _indices(bodies):
        for division in (atom for atom in index.atoms() if isinstance(atom, Division)):
            for var in loops:
                factor = division.divisor // common_factor(division.dividend.terms.get(var, 0), division.divisor)
                if varies(factor) and varies(exact_quotient(var.extent, factor) or 0):
                    yield var, factor


def _merge(loops: list[Var], bodies: Sequence[CanonicalBody]) -> None:
    """Two loops become one where every index steps through them as through one."""
    for position in reversed(range(len(loops) - 1)):
        outer, inner = loops[position : position + 2]
        strides = ((index.stride(outer), index.stride(inner)) for index in _indices(bodies))
        if all(b is not None and a == b * inner.extent for a, b in strides):
            loops[position : position + 2] = [merged := Var(outer.extent * inner.extent)]
            _replace({outer: Index(), inner: Index.of(merged)}, bodies)
