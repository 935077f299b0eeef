"""The log of an optimization: every firing, numbered, and every refusal, with its reason."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from graphc.ir import Graph, Node


class Numerics(IntEnum):
    """What a rewrite may do to results, from least to most."""

    EXACT = 0
    ROUNDING = 1
    FINITE = 2  # right only if no value is NaN or infinite
    PRECISION = 3  # computes in a narrower dtype


EXACT, ROUNDING, FINITE, PRECISION = Numerics


class Firing(NamedTuple):
    number: int
    rule: str
    numerics: Numerics
    node: Node
    replacement: Node
    tolerance: float = 0.0
    """The share of the node's norm by which the replacement may be off, if it loses precision on purpose."""


class Refused(NamedTuple):
    rule: str
    node: Node
    reason: str


@dataclass
class PassRun:
    name: str
    before: Graph
    after: Graph | None = None
    """None if the pass raised."""
    seconds: float = 0.0
    firings: list[Firing] = field(default_factory=list)
    refusals: list[Refused] = field(default_factory=list)
    declared: Numerics = EXACT
    """What a pass that is not made of rules says of itself. It holds for each of its firings too."""
    declared_tolerance: float = 0.0

    @property
    def changed(self) -> bool:
        after = self.after
        return after is not None and (after.inputs, after.outputs) != (self.before.inputs, self.before.outputs)

    @property
    def numerics(self) -> Numerics:
        """The most that this run may have done to results."""
        return max([self.declared if self.changed else EXACT, *(firing.numerics for firing in self.firings)])

    @property
    def tolerance(self) -> float:
        return max([self.declared_tolerance * self.changed, *(firing.tolerance for firing in self.firings)])


@dataclass
class Log:
    """Give one to `optimize`. Firings past `limit` are skipped, which is how a fault is bisected."""

    limit: int | None = None
    runs: list[PassRun] = field(default_factory=list)
    count: int = 0

    @property
    def firings(self) -> list[Firing]:
        return [firing for run in self.runs for firing in run.firings]

    @property
    def numerics(self) -> Numerics:
        return max((run.numerics for run in self.runs), default=EXACT)

    @property
    def tolerance(self) -> float:
        """The sum of what its runs have stated."""
        return sum(run.tolerance for run in self.runs)


current_log: ContextVar[Log | None] = ContextVar("log", default=None)


def fire(rule: str, node: Node, replacement: Node, numerics: Numerics = EXACT, tolerance: float = 0.0) -> bool:
    """Records that a pass is about to replace `node`. If this returns False, the pass must keep the node."""
    log = current_log.get()
    if log is None:
        return True
    if log.limit is not None and log.count >= log.limit:
        return False
    log.count += 1
    run = log.runs[-1]
    numerics, tolerance = max(numerics, run.declared), tolerance or run.declared_tolerance
    run.firings.append(Firing(log.count, rule, numerics, node, replacement, tolerance))
    return True


def explain(rule: str, node: Node, reason: str) -> None:
    """Records why a pass left `node` as it was."""
    if log := current_log.get():
        log.runs[-1].refusals.append(Refused(rule, node, reason))
