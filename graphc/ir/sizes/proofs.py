"""Proves that a size is not negative. What it proves is true; it does not prove all that is true.

To show `h - 2 * ((h + 1) // 2) + 1 >= 0`, the quotient, whose factor is negative, gives way to its upper bound
`(h + 1) / 2`. That leaves 0. To show `h * w - w >= 0` where `h >= 1` is known, h is counted from 1: that is `h * w`.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from .polynomial import (
    Atom,
    Condition,
    Dim,
    PositivePart,
    Quotient,
    Size,
    Symbol,
    atoms_of,
    constant_of,
    from_terms,
    is_open,
    lone_atom,
    map_atoms,
    of_atom,
    positive_part,
    substitute,
    symbols_of,
    terms_of,
)

_MAX_STEPS = 5
_MAX_REMEMBERED = 50_000


class Facts:
    """Conditions that are taken to hold, and what follows from them."""

    def __init__(self) -> None:
        self._ranges: dict[Atom, tuple[int, float]] = {}
        self._slacks: list[Dim] = []
        """Sizes that are not negative, and say more than a range can."""
        self._unequal: set[str] = set()
        self._known: dict[tuple[Dim, int], bool] = {}
        self._counters: dict[Symbol, Dim] = {}
        """The last value of each loop counter, outermost first."""

    def count(self, name: Symbol, length: Dim) -> None:
        """The symbol is below `length`. That says nothing of a size without it, since the loop may not run."""
        self._counters[name] = length - 1
        self._ranges[name] = 0, max(self.range_of(self.over_loops(length))[1] - 1, 0)
        self._known = {}

    def over_loops(self, size: Dim) -> Dim:
        """A size with no counter in it, which is no smaller at any step."""
        for name, last in reversed(self._counters.items()):
            size = upper_bound(size, {name: greatest(last, 0)})
        return size

    def add(self, condition: Condition) -> None:
        slack = condition.slack
        if condition.relation != "!=":
            for side in (slack, -slack)[: 1 + (condition.relation == "==")]:
                self._add_slack(side)
        elif self.is_not_negative(slack) or self.is_not_negative(slack := -slack):
            self._add_slack(slack - 1)
        else:
            self._unequal |= {repr(slack), repr(-slack)}
        self._known = {}

    def _add_slack(self, slack: Dim) -> None:
        constant, atoms = constant_of(slack), atoms_of(slack)
        factor = terms_of(slack).get((*atoms,), 0)
        if len(atoms) != 1 or lone_atom((slack - constant) // (factor or 1)) is None:
            self._slacks += [slack] * is_open(slack)
            return
        (atom,), (low, high) = atoms, self.range_of(of_atom(atoms[0]))
        low, high = (max(low, -(constant // factor)), high) if factor > 0 else (low, min(high, constant // -factor))
        self._ranges[atom] = int(low), high
        if type(atom) is not Symbol and not any(map(is_open, atom.parts[1:])):
            part, unit = (*atom.parts, 1)[:2]
            if low > 0:
                self._add_slack(part - int(low) * unit)
            if high < math.inf:
                self._add_slack((int(high) + 1) * unit - 1 - part)

    def verdict(self, condition: Condition) -> bool | None:
        """None if neither it nor its opposite can be proved."""
        slack = condition.slack
        if condition.relation in ("<", "<="):
            return True if self.is_not_negative(slack) else False if self.is_not_negative(-slack - 1) else None
        if self.is_not_negative(slack) and self.is_not_negative(-slack):
            return condition.relation == "=="
        if repr(slack) in self._unequal or self.is_not_negative(slack - 1) or self.is_not_negative(-slack - 1):
            return condition.relation == "!="
        return None

    def range_of(self, size: Dim) -> tuple[float, float]:
        low: float = 0
        high: float = 0
        for monomial, factor in terms_of(size).items():
            ends = [factor * _product(bounds) for bounds in zip((1, 1), *map(self._atom_range, monomial))]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def _atom_range(self, atom: Atom) -> tuple[int, float]:
        known_low, known_high = self._ranges.get(atom, (0, math.inf))
        if type(atom) is Symbol:
            return known_low, known_high
        low, high = self.range_of(atom.parts[0])
        least_divisor, greatest_divisor = self.range_of(atom.parts[1]) if type(atom) is Quotient else (1, 1)
        low = max(low, 0) // max(greatest_divisor, 1)
        high = high if high == math.inf else max(high, 0) // max(least_divisor, 1)
        return max(int(low), known_low), min(high, known_high)

    def is_not_negative(self, size: Dim, steps: int = _MAX_STEPS) -> bool:
        if type(size) is not Size:
            return size >= 0
        if min(size.terms.values()) > 0:
            return True
        known = self._known if len(self._known) < _MAX_REMEMBERED else {}
        if (proved := known.get((size, steps))) is None:
            proved = known[size, steps] = self._proves(size, steps)
        self._known = known
        return proved

    def _proves(self, size: Size, steps: int) -> bool:
        low, high = self.range_of(size)
        if low >= 0 or high < 0:
            return low >= 0
        counted_from_least = map_atoms(size, lambda atom: of_atom(atom) + self._atom_range(atom)[0])
        if min(terms_of(counted_from_least).values()) > 0:
            return True
        name = next((name for name in reversed(self._counters) if name in symbols_of(size)), None)
        if name is not None and _is_linear_in(size, name):  # it is least at one end of the loop
            factor = size.terms.get((name,), 0) if sum(name in monomial for monomial in size.terms) == 1 else 0
            ends = [0] * (factor >= 0) + [self._counters[name]] * (factor <= 0)
            if all(self.is_not_negative(substitute(size, {name: end}), steps) for end in ends):
                return True
        return steps > 0 and any(
            all(self.is_not_negative(part, steps - 1) for part in parts) for parts in self._reductions(size)
        )

    def _reductions(self, size: Size) -> Iterator[list[Dim]]:
        """Lists of sizes. If those of any list are not negative, neither is `size`."""
        for slack in self._slacks:
            if symbols_of(slack) <= symbols_of(size):
                own = terms_of(slack)
                pairs = ((factor, own.get(monomial, 0)) for monomial, factor in size.terms.items() if monomial)
                if pair := next(((abs(a), abs(b)) for a, b in pairs if a * b > 0), None):
                    yield [size * pair[1] - slack * pair[0]]
        atom = max((atom for atom in atoms_of(size) if atom.parts), key=len, default=None)
        if atom is None:
            return
        if type(atom) is PositivePart:
            cases = [map_atoms(size, lambda a, v=v: v if a == atom else of_atom(a)) for v in (0, *atom.parts)]  # type: ignore[misc]
            rises = all(factor > 0 for monomial, factor in size.terms.items() if atom in monomial)
            is_linear = all(monomial.count(atom) < 2 for monomial in size.terms)
            yield from ([case] for case in cases) if rises and is_linear else [cases]
        elif not is_open(atom.parts[1]) and all(monomial.count(atom) < 2 for monomial in size.terms):
            yield [_without_quotient(size, atom)]


def _is_linear_in(size: Size, name: Symbol) -> bool:
    is_buried = any(name in symbols_of(*atom.parts) for atom in atoms_of(size))
    return not is_buried and all(monomial.count(name) < 2 for monomial in size.terms)


def _product(bounds: tuple[float, ...]) -> float:
    return 0 if 0 in bounds else math.prod(bounds)


def _without_quotient(size: Size, atom: Atom) -> Dim:
    """A lower bound of `size` times the quotient's divisor."""
    dividend, divisor = atom.parts
    total: Dim = divisor - 1  # the size is an integer, so it is enough that it exceeds -1
    for monomial, factor in size.terms.items():
        others = from_terms({tuple(a for a in monomial if a != atom): factor})
        total += others * (divisor if atom not in monomial else dividend - (divisor - 1) * (factor > 0))
    return total


NO_FACTS = Facts()


def greatest(a: Dim, b: Dim) -> Dim:
    """`max`, with no guard."""
    if not is_open(a, b):
        return max(a, b)
    if NO_FACTS.is_not_negative(a - b):
        return a
    return b if NO_FACTS.is_not_negative(b - a) else b + positive_part(a - b)


def least(a: Dim, b: Dim) -> Dim:
    """`min`, with no guard."""
    return a + b - greatest(a, b)


def upper_bound(size: Dim, bounds: Mapping[Symbol, Dim]) -> Dim:
    """A size that is no smaller, for any values of these symbols from 0 to their bounds."""
    return _ends(size, bounds)[1]


def _ends(size: Dim, bounds: Mapping[Symbol, Dim]) -> tuple[Dim, Dim]:
    if symbols_of(size).isdisjoint(bounds):
        return size, size

    def of(atom: Atom) -> tuple[Dim, Dim]:
        if type(atom) is Symbol:
            return (0, bounds[atom]) if atom in bounds else (of_atom(atom), of_atom(atom))
        (low, high), *divisors = (_ends(part, bounds) for part in atom.parts)
        return (
            atom.rebuilt(greatest(low, 0), *(greatest(top, 1) for _, top in divisors)),
            atom.rebuilt(greatest(high, 0), *(greatest(bottom, 1) for bottom, _ in divisors)),
        )

    ends: list[Any] = [0, 0]
    for monomial, factor in terms_of(size).items():
        for side in (0, 1):
            ends[side] += math.prod((of(atom)[side == (factor > 0)] for atom in monomial), start=factor)
    return ends[0], ends[1]
