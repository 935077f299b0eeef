"""What is assumed of the symbols while a graph is built, optimized or lowered, and how comparisons are answered.

A comparison that can be proved, or disproved, has that answer. Otherwise:

- While a front end builds a graph, it has the answer that the example sizes give, under a guard. So code that has
  never heard of open sizes is right, though it may need another variant for other sizes.
- Ops, passes and back ends work `structurally`: sizes that are not written alike count as unequal, so each takes the
  path that is right for any size. An order that cannot be proved is an error there.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from graphc.errors import OpenSizeError

from .polynomial import (
    Condition,
    Dim,
    PositivePart,
    Size,
    Symbol,
    constant_of,
    is_open,
    lone_atom,
    of_atom,
    substitute,
    symbol,
    symbols_of,
    terms_of,
)
from .proofs import NO_FACTS, Facts, least

DEFAULT_HINT = 64


class Assumptions:
    def __init__(
        self,
        conditions: Iterable[Condition] = (),
        hints: Mapping[Symbol, int] | None = None,
        *,
        examples: Mapping[Symbol, int] | None = None,
        records: bool = False,
        guards: bool = False,
    ) -> None:
        self.conditions: list[Condition] = []
        self.facts = Facts()
        self.hints = dict(hints or {})
        """Typical values, for cost models."""
        self.examples = dict(examples or {})
        """The values in the call that a graph is being built for."""
        self.records = records or guards
        """Whether what is required joins the conditions."""
        self.guards = guards
        self.bindings: dict[Symbol, Any] = {}
        """The symbols that get their values while the graph runs. Nothing can be guessed about those."""
        self.counters: dict[Symbol, Dim] = {}
        """Likewise those that count the steps of a loop, outermost first, each with the loop's length."""
        self.sizes_from: dict[Any, Any] = {}
        """For a front end to note which of those it has made from what."""
        for condition in conditions:
            self.add(condition)

    def add(self, condition: Condition) -> None:
        excess = lone_atom(condition.slack) or lone_atom(-condition.slack)
        if condition.relation == "==" and type(excess) is PositivePart:  # as in min(n, 512) == n
            part = excess.parts[0]
            condition = Condition(part - constant_of(part), "<=", -constant_of(part))
        if self.facts.verdict(condition) is not True:
            self.conditions.append(condition)
            self.facts.add(condition)

    def new_counter(self, length: Dim) -> Size:
        taken = {*self.counters, *self.hints, *self.examples}
        counter = symbol(
            next(name for number in itertools.count(len(self.counters)) if (name := f"i{number}") not in taken)
        )
        self._count(counter, length)
        return counter

    def _count(self, counter: Size, length: Dim) -> None:
        (name,) = symbols_of(counter)
        self.hints[name], self.counters[name] = max(self.hint(length) // 2, 1), length
        self.facts.count(name, length)

    def in_loop(self, counter: Size | None, length: Dim) -> Assumptions:
        """For the body of a loop. What was known under the counter's name before no longer holds."""
        names = symbols_of(counter)
        inner = Assumptions((), self.hints, examples=self.examples, records=self.records)
        for name, outer_length in self.counters.items():
            if name not in names:
                is_hidden = not names.isdisjoint(symbols_of(outer_length))
                inner._count(of_atom(name), self.facts.over_loops(outer_length) if is_hidden else outer_length)
        if counter is not None:
            inner._count(counter, length)
        for condition in self.conditions:
            if condition.symbols.isdisjoint(names):
                inner.add(condition)
        return inner

    def recording(self) -> Assumptions:
        """A copy that notes what is required, so that a pass can see whether a rewrite would need more."""
        copy = self.in_loop(None, 0)
        copy.records = True
        return copy

    def hint(self, size: Dim) -> int:
        return substitute(size, {name: self.hints.get(name, DEFAULT_HINT) for name in symbols_of(size)})

    def can_guess(self, *sizes: Dim) -> bool:
        names = symbols_of(*sizes)
        return self.guards and names.isdisjoint(self.bindings) and names.isdisjoint(self.counters)

    def guess(self, condition: Condition) -> bool:
        """Without examples, the sizes are typical ones that have no two alike."""
        if not self.can_guess(condition.left, condition.right):
            raise OpenSizeError(f"whether {condition} is known only at run time")
        if condition.symbols <= self.examples.keys():
            holds = condition.substituted(self.examples)
        else:
            holds = condition.relation == "!=" or (condition.relation != "==" and self.hint(condition.slack) >= 0)
        self.add(condition if holds else condition.negated())
        return holds


_NOTHING = Assumptions()
_NOTHING.facts = NO_FACTS
_current: ContextVar[Assumptions] = ContextVar("assumptions", default=_NOTHING)
_structural: ContextVar[bool] = ContextVar("structural", default=True)
current_assumptions = _current.get


@contextmanager
def assuming(assumptions: Assumptions | None) -> Iterator[Assumptions]:
    assumptions = assumptions or _NOTHING
    outer, mode = _current.set(assumptions), _structural.set(not assumptions.guards)
    try:
        yield assumptions
    finally:
        _current.reset(outer)
        _structural.reset(mode)


@contextmanager
def structurally() -> Iterator[None]:
    """For code that is right for any size. It also serves as a decorator."""
    token = _structural.set(True)
    try:
        yield
    finally:
        _structural.reset(token)


def is_guarding() -> bool:
    return not _structural.get()


def same(a: Any, b: Any) -> bool:
    """Whether two sizes, or two shapes, are written alike. It never guards."""
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    return terms_of(a) == terms_of(b) if is_open(a, b) else a == b


def proved(condition: Any) -> bool:
    """Whether a comparison of sizes holds in every call."""
    return bool(_current.get().facts.verdict(condition) if type(condition) is Condition else condition)


def require(condition: Any) -> bool:
    """Makes a comparison a condition of every call. False if it cannot hold, or does not in the example."""
    if type(condition) is not Condition:
        return bool(condition)
    assumptions = _current.get()
    if (verdict := assumptions.facts.verdict(condition)) is not None:
        return verdict
    if condition.substituted(assumptions.examples) is False:
        return False
    if assumptions.records:
        assumptions.add(condition)
    return True


def require_same(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    """As `require`, for two shapes."""
    return len(a) == len(b) and all(require(x == y) for x, y in zip(a, b))


def smaller(a: Dim, b: Dim) -> Dim:
    """`min`, simplified by what is assumed. A front end that has examples takes one side, under a guard."""
    if not is_open(a, b):
        return min(a, b)
    if (takes_first := proved(a <= b)) or proved(b <= a):
        return a if takes_first else b
    if is_guarding() and _current.get().examples and _current.get().can_guess(a, b):
        return a if a <= b else b
    return least(a, b)


def larger(a: Dim, b: Dim) -> Dim:
    return a + b - smaller(a, b)


def is_unbounded(*sizes: Dim) -> bool:
    """Whether a call may bring far more than the hint. What only a loop's counter leaves open has its limit."""
    return is_open(*map(_current.get().facts.over_loops, sizes))


def hint(size: Dim) -> int:
    """A typical value. Speed may depend on it, and correctness may not."""
    return max(_current.get().hint(size), 1) if type(size) is Size else size


def _decide(condition: Condition) -> bool:
    if condition.relation in ("==", "!=") and _structural.get():
        return condition.relation == "!="
    verdict = _current.get().facts.verdict(condition)
    return _current.get().guess(condition) if verdict is None else verdict


def _fix(size: Size) -> int:
    assumptions = _current.get()
    value = substitute(size, assumptions.examples)
    if is_open(value) or not assumptions.can_guess(size):
        raise OpenSizeError(f"the size {size} is known only at run time, and a fixed number is needed here")
    assumptions.add(Condition(size, "==", value))
    return value


Condition.decide, Size.fix = _decide, _fix
