"""Sizes as polynomials with integer coefficients, over atoms that are never negative.

The form is canonical enough that a size which is reached in two ways is nearly always written alike. With `h` a symbol:

    (h - 3) // 2 + 1           is  (h+1)//2-1       whole multiples leave the quotient
    ((h + 1) // 2 + 1) // 2    is  (h+3)//4         nested quotients are one
    h - least(h, 2)            is  max(h-2,0)       the one form of every minimum and maximum

Arithmetic never asks what is assumed, so a type is the same wherever it is inferred. A constant result is a plain int.
"""

from __future__ import annotations

import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

BEYOND_ANY_SIZE = 2**48
"""Such a constant, like `sys.maxsize`, outweighs all other terms."""
NAME = r"[A-Za-z_][A-Za-z0-9_]*"


class Atom(str):
    """It is its own text, so monomials hash, compare and sort as tuples of strings do."""

    parts: tuple[Dim, ...] = ()

    @classmethod
    def _of(cls, text: str, *parts: Dim) -> Self:
        atom = cls(text)
        atom.parts = parts
        return atom

    def rebuilt(self, *parts: Dim) -> Dim:
        """The same function of other parts."""
        raise NotImplementedError


class Symbol(Atom):
    @property
    def name(self) -> str:
        return json.loads(self) if self.startswith('"') else str(self)


class Quotient(Atom):
    """`max(dividend, 0) // max(divisor, 1)`."""

    def rebuilt(self, *parts: Dim) -> Dim:
        return quotient(*parts) if is_open(self.parts[1]) else parts[0] // parts[1]


class PositivePart(Atom):
    """`max(part, 0)`."""

    def rebuilt(self, *parts: Dim) -> Dim:
        return positive_part(*parts)


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]

if TYPE_CHECKING:
    _Integer = int  # a Size goes wherever a size does
else:
    _Integer = object


def _arithmetic(function: Callable[[Any, Any], Any], on_numbers: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator and its reflection. With a float, the size has to be fixed."""

    def method(reflected: bool) -> Callable[[Size, object], Any]:
        def apply(size: Size, other: Any) -> Any:
            if type(other) is not int and type(other) is not Size:
                if isinstance(other, float | np.floating):
                    return on_numbers(other, int(size)) if reflected else on_numbers(int(size), other)
                if not isinstance(other, int | np.integer | np.bool_ | Condition):
                    return NotImplemented
                other = int(other)
            return function(other, size) if reflected else function(size, other)

        return apply

    return method(False), method(True)


def _fixing(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _arithmetic(lambda a, b: function(int(a), int(b)), function)


def _sum(a: Dim, b: Dim, sign: int = 1) -> Dim:
    if type(b) is int and b == 0:
        return a
    if type(a) is int and a == 0 and sign == 1:
        return b
    terms = dict(terms_of(a))
    for monomial, factor in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + sign * factor
    return from_terms(terms)


def _product(a: Dim, b: Dim) -> Dim:
    for number, other in ((a, b), (b, a)):
        if type(number) is int and number in (0, 1):
            return other if number else 0
    terms: Terms = {}
    for left, f in terms_of(a).items():
        for right, g in terms_of(b).items():
            monomial = tuple(sorted(left + right)) if left and right else left or right
            terms[monomial] = terms.get(monomial, 0) + f * g
    return from_terms(terms)


def _floor_quotient(a: Dim, b: Dim) -> Dim:
    if type(b) is not Size:
        return _over_constant(-a, -b) if b < 0 else _over_constant(a, b)
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    return quotient(a, b) if b > 0 and a >= 0 else int(a) // int(b)


def _over_constant(a: Dim, divisor: int) -> Dim:
    whole = from_terms({monomial: factor // divisor for monomial, factor in terms_of(a).items()})
    rest = {monomial: factor % divisor for monomial, factor in terms_of(a).items() if monomial and factor % divisor}
    if not rest:
        return whole
    if 2 * _leading_term(from_terms(rest))[1] > divisor:  # so that -(-h // 4) is (h+3)//4, and not h-(3*h)//4
        return -((divisor - 1 - a) // divisor)
    unit = math.gcd(divisor, *rest.values())
    rest = {monomial: factor // unit for monomial, factor in rest.items()}
    constant, divisor = constant_of(a) % divisor // unit, divisor // unit
    inner = lone_atom(from_terms(rest))
    if type(inner) is Quotient and not is_open(inner.parts[1]):
        return whole + (inner.parts[0] + constant * inner.parts[1]) // (inner.parts[1] * divisor)
    return whole + _quotient_atom(from_terms(rest) + constant, divisor)


def _quotient_atom(dividend: Dim, divisor: Dim) -> Dim:
    return of_atom(Quotient._of(f"({_grouped(dividend)}//{_grouped(divisor)})", dividend, divisor))


def _power(a: Dim, b: Dim) -> Any:
    return math.prod([a] * b) if type(b) is int and 0 <= b <= 8 else int(a) ** int(b)


def _comparison(relation: str, compare: Callable[[Any, Any], bool]) -> tuple[Any, Any]:
    return _arithmetic(lambda a, b: Condition.of(a, relation, b), compare)


class Size(_Integer):
    """A size that is not a constant. Comparing it gives a `Condition`, and `int()` fixes it under a guard."""

    __slots__ = ("_hash", "_symbols", "terms")
    __array_ufunc__ = None

    fix: ClassVar[Callable[[Size], int]]
    """Set by the assumptions, which depend on this module."""

    terms: Terms
    _hash: int | None
    _symbols: frozenset[Symbol] | None

    __add__, __radd__ = _arithmetic(_sum, operator.add)
    __sub__, __rsub__ = _arithmetic(lambda a, b: _sum(a, b, -1), operator.sub)
    __mul__, __rmul__ = _arithmetic(_product, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(_floor_quotient, operator.floordiv)
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - a // b * b, operator.mod)
    __divmod__, __rdivmod__ = _arithmetic(lambda a, b: (a // b, a % b), divmod)
    __pow__, __rpow__ = _arithmetic(_power, operator.pow)
    __truediv__, __rtruediv__ = _fixing(operator.truediv)
    __lt__, __gt__ = _comparison("<", operator.lt)
    __le__, __ge__ = _comparison("<=", operator.le)
    __eq__, __ne__ = _comparison("==", operator.eq)[0], _comparison("!=", operator.ne)[0]

    def __neg__(self) -> Dim:
        return self * -1

    def __pos__(self) -> Dim:
        return self

    def __abs__(self) -> Dim:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return Size.fix(self)

    def __hash__(self) -> int:
        """By the factors' text, since -1 and -2 hash alike. A collision would have a dict compare, and so guard."""
        if self._hash is None:
            self._hash = hash(frozenset((monomial, str(factor)) for monomial, factor in self.terms.items()))
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return from_terms, (self.terms,)

    def __repr__(self) -> str:
        text = ""
        for monomial, factor in sorted(self.terms.items(), key=lambda t: (t[1] < 0, -len(t[0]), t[0])):
            factors = [str(abs(factor))] * (abs(factor) != 1 or not monomial) + list(monomial)
            is_bare = len(factors) == 1 and monomial and type(monomial[0]) is Quotient and (text or factor > 0)
            text += ("-" if factor < 0 else "+") + (factors[0][1:-1] if is_bare else "*".join(factors))
        return f"0{text}" if text[0] == "-" else text[1:]

    def __format__(self, spec: str) -> str:
        return repr(self)


Dim: TypeAlias = int | Size


class Condition:
    """A comparison of sizes that has not been decided. Its truth value asks the assumptions."""

    __slots__ = ("left", "relation", "right")

    decide: ClassVar[Callable[[Condition], bool]]
    """Set by the assumptions, which depend on this module."""

    RELATIONS: ClassVar = {"==": operator.eq, "!=": operator.ne, "<=": operator.le, "<": operator.lt}

    def __init__(self, left: Dim, relation: str, right: Dim) -> None:
        self.left, self.relation, self.right = left, relation, right

    @staticmethod
    def of(left: Dim, relation: str, right: Dim) -> Any:
        """A bool, if the sides are written alike or their constants decide."""
        if terms_of(left) == terms_of(right):
            return relation in ("==", "<=")
        a, b = constant_of(left), constant_of(right)
        is_constant = not is_open(left, right) or abs(a - b) > BEYOND_ANY_SIZE
        return Condition.RELATIONS[relation](a, b) if is_constant else Condition(left, relation, right)

    @property
    def slack(self) -> Dim:
        """What is not negative where an inequality holds, and 0 where the sides are equal."""
        return self.right - self.left - (self.relation == "<")

    @property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_of(self.left, self.right)

    def negated(self) -> Condition:
        if self.relation in ("==", "!="):
            return Condition(self.left, "!=" if self.relation == "==" else "==", self.right)
        return Condition(self.right, "<" if self.relation == "<=" else "<=", self.left)

    def substituted(self, values: Mapping[Symbol, Dim]) -> Any:
        return Condition.of(substitute(self.left, values), self.relation, substitute(self.right, values))

    def __bool__(self) -> bool:
        return Condition.decide(self)

    def __index__(self) -> int:
        return int(bool(self))

    def __and__(self, other: object) -> bool:
        return bool(self) and bool(other)

    def __or__(self, other: object) -> bool:
        return bool(self) or bool(other)

    def __mul__(self, other: Any) -> Any:
        return bool(self) * other

    def __add__(self, other: Any) -> Any:
        return bool(self) + other

    __rand__, __ror__, __rmul__, __radd__ = __and__, __or__, __mul__, __add__

    def __hash__(self) -> int:
        return hash(repr(self))

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other) if isinstance(other, Condition) else bool(self) == other

    def __repr__(self) -> str:
        size, relation, other = self.left, self.relation, self.right
        if not is_open(size):
            size, relation, other = other, relation.replace("<", ">"), size
        shift = 0 if is_open(other) or other < constant_of(size) else constant_of(size)
        return f"{size - shift} {relation} {other - shift}"


def symbol(name: str) -> Size:
    """The size of this name. Any text will do."""
    return of_atom(Symbol(name if re.fullmatch(NAME, name) else json.dumps(name)))


def is_open(*sizes: object) -> bool:
    return Size in map(type, sizes)


def as_dim(value: Any) -> Dim:
    """As `operator.index`, but a Size stays open."""
    return value if type(value) is Size else operator.index(value)


def terms_of(size: Dim) -> Terms:
    return size.terms if type(size) is Size else {(): size} if size else {}


def from_terms(terms: Terms) -> Any:
    if 0 in terms.values():
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if len(terms) <= (() in terms):
        return terms.get((), 0)
    size = object.__new__(Size)
    size.terms, size._hash, size._symbols = terms, None, None
    return size


def of_atom(atom: Atom) -> Size:
    return from_terms({(atom,): 1})


def lone_atom(size: Dim) -> Atom | None:
    """The atom that the size is, with no factor and nothing added."""
    terms = list(terms_of(size).items())
    return terms[0][0][0] if len(terms) == 1 and len(terms[0][0]) == terms[0][1] == 1 else None


def constant_of(size: Dim) -> int:
    return terms_of(size).get((), 0)


def atoms_of(size: Dim) -> list[Atom]:
    """Those of its own terms, in a fixed order."""
    return sorted({atom for monomial in terms_of(size) for atom in monomial})


def symbols_of(*sizes: Dim | None) -> frozenset[Symbol]:
    found = frozenset[Symbol]()
    for size in sizes:
        if type(size) is Size:
            if size._symbols is None:
                inner = ([atom] if type(atom) is Symbol else symbols_of(*atom.parts) for atom in atoms_of(size))
                size._symbols = frozenset[Symbol]().union(*inner)
            found |= size._symbols
    return found


def map_atoms(size: Dim, replace: Callable[[Atom], Any]) -> Any:
    """The polynomial's value where each of its own atoms is what `replace` gives."""
    values = {atom: replace(atom) for atom in atoms_of(size)}
    return sum(math.prod(map(values.__getitem__, monomial), start=f) for monomial, f in terms_of(size).items())


def substitute(size: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    """With some symbols replaced. If all are, by ints, it is an int."""
    if type(size) is not Size or symbols_of(size).isdisjoint(values):
        return size

    def replace(atom: Atom) -> Dim:
        if type(atom) is Symbol:
            return values[atom] if atom in values else of_atom(atom)
        return atom.rebuilt(*(substitute(part, values) for part in atom.parts))

    return map_atoms(size, replace)


def simplest(*sizes: Dim) -> Dim:
    """The one that stands for sizes that are required to be equal, whatever their order."""
    return min(sizes, key=lambda size: (is_open(size), len(repr(size)), repr(size)))


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial that gives `dividend` when it is multiplied by `divisor`, if there is one."""
    if not is_open(dividend, divisor):
        return None if divisor == 0 or dividend % divisor else dividend // divisor
    if not terms_of(divisor):
        return None
    result: Dim = 0
    top, scale = _leading_term(divisor)
    while terms_of(dividend):
        monomial, factor = _leading_term(dividend)
        if factor % scale or (rest := _without(monomial, top)) is None:
            return None
        term = from_terms({rest: factor // scale})
        result, dividend = result + term, dividend - term * divisor
    return result


def quotient(dividend: Dim, divisor: Dim) -> Dim:
    """`dividend // divisor`, for a caller who knows that the one is not negative and the other positive."""
    if type(divisor) is not Size:
        return (dividend if type(dividend) is Size else max(dividend, 0)) // max(divisor, 1)
    exact = exact_quotient(dividend, divisor)
    return _quotient_atom(dividend, divisor) if exact is None else exact


def positive_part(size: Dim) -> Dim:
    factors = terms_of(size).values()
    if all(factor > 0 for factor in factors) or constant_of(size) > BEYOND_ANY_SIZE:
        return size
    if all(factor < 0 for factor in factors) or constant_of(size) < -BEYOND_ANY_SIZE:
        return 0
    unit = math.gcd(*factors) * (1 if _leading_term(size)[1] > 0 else -1)
    part = size // unit
    return abs(unit) * of_atom(PositivePart._of(f"max({part},0)", part)) + (size if unit < 0 else 0)


def _leading_term(size: Dim) -> tuple[Monomial, int]:
    return max(terms_of(size).items(), key=lambda term: (len(term[0]), term[0]))


def _without(monomial: Monomial, atoms: Iterable[Atom]) -> Monomial | None:
    rest = list(monomial)
    for atom in atoms:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _grouped(size: Dim) -> str:
    atom = lone_atom(size)
    return str(size) if type(size) is not Size else f"({size})" if atom is None else str(atom)
