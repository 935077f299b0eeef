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

    @property
    def changed(self) -> bool:
        after = self.after
        return after is not None and (after.inputs, after.outputs) != (self.before.inputs, self.before.outputs)

    @property
    def numerics(self) -> Numerics:
        """The most that this run may have done to results."""
        return max([self.declared if self.changed else EXACT, *(firing.numerics for firing in self.firings)])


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


current_log: ContextVar[Log | None] = ContextVar("log", default=None)


def fire(rule: str, node: Node, replacement: Node, numerics: Numerics = EXACT) -> bool:
    """Records that a pass is about to replace `node`. If this returns False, the pass must keep the node."""
    log = current_log.get()
    if log is None:
        return True
    if log.limit is not None and log.count >= log.limit:
        return False
    log.count += 1
    run = log.runs[-1]
    run.firings.append(Firing(log.count, rule, max(numerics, run.declared), node, replacement))
    return True


def explain(rule: str, node: Node, reason: str) -> None:
    """Records why a pass left `node` as it was."""
    if log := current_log.get():
        log.runs[-1].refusals.append(Refused(rule, node, reason))
