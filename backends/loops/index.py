"""Index arithmetic: sums of multiples of loop variables, simplified with the help of their ranges."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from graphc.ir.sizes import Dim, current_assumptions, exact_quotient, hint, is_open, larger, proved, quotient
from graphc.ir.sizes.polynomial import from_terms, terms_of

from .ir import Value

if TYPE_CHECKING:
    from ..kernels.formulas import Formula


@dataclass(eq=False, slots=True)
class Var:
    """An integer from 0 to `extent - 1`. Once loops exist, `value` holds it."""

    extent: int
    value: Value | None = None


@dataclass(eq=False, slots=True)
class Lookup:
    """An index that is read from memory: the value of `formula`, which has been checked against `extent`."""

    extent: int
    formula: Formula


@dataclass(frozen=True, slots=True)
class Division:
    """The quotient, or the remainder, of an index that is never negative."""

    dividend: Index
    divisor: int
    remainder: bool

    @property
    def extent(self) -> int:
        if self.remainder:
            return self.divisor
        return exact_quotient(self.dividend.high + 1, self.divisor) or quotient(self.dividend.high, self.divisor) + 1


Atom: TypeAlias = Var | Lookup | Division


class Index:
    """Its constant and its factors may be open sizes."""

    __slots__ = ("_bounds", "_hash", "constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[Atom, int] | None = None) -> None:
        self.constant, self.terms, self._hash = constant, terms or {}, 0
        self._bounds: tuple[int, int] | None = None

    @staticmethod
    def of(atom: Atom) -> Index:
        return Index(0, {atom: 1}) if varies(atom.extent) else Index()

    @property
    def low(self) -> int:
        return (self._bounds or self._find_bounds())[0]

    @property
    def high(self) -> int:
        return (self._bounds or self._find_bounds())[1]

    def _find_bounds(self) -> tuple[int, int]:
        """They need hold only where every loop runs."""
        low = high = self.constant
        for atom, factor in self.terms.items():
            rising, reach = larger(factor, 0), atom.extent - 1
            low, high = low + (factor - rising) * reach, high + rising * reach
        self._bounds = low, high
        return self._bounds

    def __hash__(self) -> int:
        self._hash = self._hash or hash((self.constant, frozenset(self.terms.items())))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.constant + other, self.terms)
        return combine([self, other], [1, 1])

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        return Index(self.constant * factor, {atom: own * factor for atom, own in self.terms.items() if factor})

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        quotients = {atom: exact_quotient(f, divisor) for atom, f in self.terms.items()}
        whole = Index(0, {atom: q for atom, q in quotients.items() if q is not None})
        rest = Index(self.constant, {atom: f for atom, f in self.terms.items() if quotients[atom] is None})
        shift = _multiples_below(rest.low, divisor)
        whole, rest = whole + shift, rest - shift * divisor
        if proved(rest.high < divisor):
            return whole, rest
        # A factor a little over the divisor, as in overlapping windows, takes a whole step of the quotient.
        over = Index(0, {atom: 1 for atom, factor in rest.terms.items() if proved(factor > divisor)})
        if over.terms and proved((less := rest - over * divisor).low >= 0) and proved(less.high < divisor):
            return whole + over, less
        units = {common_factor(factor, divisor): None for factor in rest.terms.values()}
        for unit in sorted((unit for unit in units if unit != 1), key=hint, reverse=True):
            # Where rest is unit * coarse + fine, and fine stays below the unit, only coarse has to be divided.
            fine = Index(rest.constant, {a: f for a, f in rest.terms.items() if exact_quotient(f, unit) is None})
            if proved(fine.high < (_multiples_below(fine.low, unit) + 1) * unit):
                coarse, fine = divmod(rest, unit)
                quotient, remainder = divmod(coarse, divisor // unit)
                return whole + quotient, remainder * unit + fine
        return whole + Index.of(Division(rest, divisor, False)), Index.of(Division(rest, divisor, True))

    def substitute(self, replace: Callable[[Var | Lookup], Index]) -> Index:
        parts = [
            divmod(atom.dividend.substitute(replace), atom.divisor)[atom.remainder]
            if type(atom) is Division
            else replace(atom)  # type: ignore[arg-type]
            for atom in self.terms
        ]
        return combine(parts, list(self.terms.values()), self.constant)

    def replacing(self, replacements: Mapping[Var, Index]) -> Index:
        return self.substitute(lambda atom: replacements.get(atom) or Index.of(atom))  # type: ignore[arg-type]

    def atoms(self) -> Iterator[Atom]:
        """Those inside divisions too."""
        for atom in self.terms:
            yield atom
            if isinstance(atom, Division):
                yield from atom.dividend.atoms()

    def stride(self, var: Var) -> int | None:
        """How far the index moves when `var` grows by one; None if that varies."""
        for atom in self.terms:
            if type(atom) is Division and var in atom.dividend.atoms():
                return None
        return self.terms.get(var, 0)

    def without(self, var: Var) -> Index:
        return Index(self.constant, {atom: factor for atom, factor in self.terms.items() if atom is not var})


def varies(extent: Dim) -> bool:
    """Whether a loop of this extent may have a second step."""
    return is_open(extent) or extent > 1


def common_factor(a: Dim, b: Dim) -> Dim:
    """A divisor of both, which for ints is the greatest. `b` is not negative."""
    if not is_open(a, b):
        return math.gcd(a, b)
    if exact_quotient(a, b) is not None:
        return b
    if exact_quotient(b, a) is not None and (proved(a >= 0) or proved(a <= 0)):
        return larger(a, -a)
    return math.gcd(*terms_of(a).values(), *terms_of(b).values())


def _multiples_below(low: Dim, divisor: Dim) -> Dim:
    """A number of divisors that is at most `low`; the greatest, if both are ints."""
    if not is_open(divisor):
        return low // divisor
    evident = (
        exact_quotient(from_terms({m: f for m, f in terms_of(low).items() if m or keep}), divisor) for keep in (1, 0)
    )
    for count in (*(count for count in evident if count is not None), 0, -1):
        if proved(low >= count * divisor):
            return count
    return -quotient(larger(-low, 0) + divisor - 1, divisor)


def combine(parts: Sequence[Index], factors: Sequence[int], constant: int = 0) -> Index:
    """The sum of `part * factor`."""
    terms: dict[Atom, int] = {}
    for part, factor in zip(parts, factors, strict=True):
        constant += part.constant * factor
        for atom, own in part.terms.items():
            terms[atom] = terms[atom] + own * factor if atom in terms else own * factor
    if not all(terms.values()):
        terms = {atom: factor for atom, factor in terms.items() if factor}
    for atom, factor in terms.items():
        if type(atom) is Division and atom.remainder:
            quotient = Division(atom.dividend, atom.divisor, False)
            if terms.get(quotient) == factor * atom.divisor:
                others = {other: f for other, f in terms.items() if other not in (atom, quotient)}
                return combine([Index(constant, others), atom.dividend], [1, factor])
    return Index(constant, terms)


def unflatten(flat: Index, shape: Sequence[int]) -> list[Index]:
    """The position that is number `flat` in C order."""
    position = [Index()] * len(shape)
    outermost = next((axis for axis, size in enumerate(shape) if varies(size)), len(shape))
    for axis in reversed(range(outermost, len(shape))):
        flat, position[axis] = (Index(), flat) if axis == outermost else divmod(flat, shape[axis])
    return position


def variables(shape: Sequence[int]) -> list[Var]:
    return [Var(size) for size in shape]


def extent_of(loops: Sequence[Var]) -> int:
    return math.prod(var.extent for var in loops)


def least_extent_of(loops: Sequence[Var]) -> int:
    """A number of steps that the loops have at least, if they have any."""
    return math.prod(int(max(current_assumptions().facts.range_of(var.extent)[0], 1)) for var in loops)


def next_power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def bind(loops: Sequence[Var], flat: Index) -> dict[Var, Index]:
    """The values of nested loops at step number `flat`."""
    return dict(zip(loops, unflatten(flat, [var.extent for var in loops])))


def indices(atoms: Sequence[Var]) -> list[Index]:
    return [Index.of(var) for var in atoms]
