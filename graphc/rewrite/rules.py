"""Rules, and the one driver that applies them."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np

from graphc import ops
from graphc.analysis.prologue import follows_from_weights
from graphc.errors import GraphcError, PassError
from graphc.ir import Graph, Kind, Node, Op, ancestors, interchangeable

from .log import Numerics, explain, fire
from .plugins import raised_at
from .rebuild import rebuild

_FIRINGS_PER_NODE = 50
_SPARE_FIRINGS = 5000


class Refusal(NamedTuple):
    """What a rule returns when it matches a node but must not, or should not, rewrite it."""

    reason: str


class RuleError(PassError):
    """A rule that raised, returned what cannot replace its node, or never stopped firing."""

    rule = ""

    @classmethod
    def of(cls, rule: str, what_it_did: str) -> "RuleError":
        error = cls(f"the rule {rule} {what_it_did}")
        error.rule = rule
        return error


Outcome: TypeAlias = Node | Refusal | None


@dataclass(frozen=True)
class Rule:
    name: str
    targets: tuple[Op | Kind, ...]
    """The ops, or kinds of op, that it is tried on. Empty means all."""
    numerics: Numerics
    function: Callable[[Node], Outcome]
    open_sizes: bool = False
    """Whether a plug-in's rule may meet a Size. If not, a graph is compiled for each set of shapes."""
    tolerance: float = 0.0
    """If it loses precision on purpose: the share of a value's norm by which its replacement may be off."""

    def __call__(self, node: Node) -> Outcome:
        return self.function(node)

    @property
    def description(self) -> str:
        return (self.function.__doc__ or "").strip().partition("\n")[0]

    def applies_to(self, op: Op) -> bool:
        return not self.targets or op in self.targets or op.kind in self.targets


def rule(
    *targets: Op | Kind, numerics: Numerics, open_sizes: bool = False, tolerance: float = 0.0
) -> Callable[[Callable[[Node], Outcome]], Rule]:
    """Makes a rule of a function that returns a replacement for a node, a `Refusal`, or None."""
    for target in targets:
        if not isinstance(target, Op | Kind):
            raise PassError(f"a rule is tried on ops, such as ops.add, or on kinds of op, not on {target!r}")
    check_numerics(numerics)
    check_tolerance(tolerance, numerics)
    return lambda function: Rule(function.__name__, targets, numerics, function, open_sizes, tolerance)


def is_built_in(function: object) -> bool:
    return (getattr(function, "__module__", None) or "").startswith("graphc.")


def check_numerics(numerics: object) -> None:
    if not isinstance(numerics, Numerics):
        raise PassError(f"numerics is one of graphc.rewrite's {', '.join(Numerics.__members__)}, not {numerics!r}")


def check_tolerance(tolerance: object, numerics: Numerics) -> None:
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not 0 <= float(tolerance) < math.inf:
        raise PassError(f"a tolerance is a share of a value's norm, such as 0.05, not {tolerance!r}")
    if tolerance and numerics is not Numerics.PRECISION:
        raise PassError(f"a rewrite that states a tolerance has numerics=PRECISION, not {numerics.name}")


def uses(node: Node) -> int:
    """Inside a rule: how many times `node` is an operand or an output."""
    return _current_walk().uses.get(node, 1)


def is_weight(node: Node) -> bool:
    """Inside a rule: whether `node` follows from constants and stable inputs alone."""
    return node.op is ops.constant or _current_walk().is_weight(node)


def scalar_of(node: Node) -> float | None:
    """The value of a constant with one element, even if it has been broadcast; None for any other node."""
    while node.op is ops.broadcast or node.op is ops.reshape:
        node = node.operands[0]
    value = ops.value_of(node)
    if value is None or value.size != 1:
        return None
    return value.astype(np.float32).item() if value.dtype.kind == "V" else value.item()


def apply_rules(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """Rewrites until no rule fires. Raises PassError for rules that never stop."""
    rules_for = functools.cache(lambda op: [rule for rule in rules if rule.applies_to(op)])
    if not any(map(rules_for, {node.op for node in graph.nodes})):
        return graph
    budget = _SPARE_FIRINGS + _FIRINGS_PER_NODE * len(graph.nodes)
    fired: Counter[str] = Counter()
    refused: set[tuple[str, Node]] = set()

    def rewrite_once(node: Node) -> Node | None:
        for rule in rules_for(node.op):
            outcome = _try(rule, node)
            if isinstance(outcome, Refusal):
                if (rule.name, node) not in refused:
                    refused.add((rule.name, node))
                    explain(rule.name, node, outcome.reason)
            elif outcome is not None and outcome is not node:
                _check_replacement(rule, node, outcome)
                if fire(rule.name, node, outcome, rule.numerics, rule.tolerance):
                    fired[rule.name] += 1
                    return outcome
        return None

    def visit(node: Node, original: Node) -> Node:
        while (replacement := rewrite_once(node)) is not None:
            if fired.total() > budget:
                raise RuleError.of(fired.most_common(1)[0][0], f"keeps firing: stopped after {budget} rewrites")
            node = replacement
        walk.hand_over(original, node)
        return node

    while True:
        walk, before = _Walk(graph), fired.total()
        token = _walk.set(walk)
        try:
            graph = rebuild(graph, visit)
        finally:
            _walk.reset(token)
        if fired.total() == before:
            return graph


def _try(rule: Rule, node: Node) -> Outcome:
    try:
        return rule(node)
    except MemoryError:
        raise
    except Exception as error:
        failure = RuleError.of(rule.name, f"raised {type(error).__name__} on {node.op.name} of {node.type}: {error}")
        failure.origin = raised_at(error)
        raise failure from error


def _check_replacement(rule: Rule, node: Node, replacement: object) -> None:
    if not isinstance(replacement, Node):
        raise RuleError.of(rule.name, f"returned {replacement!r}, not a node, a Refusal or None")
    if not interchangeable(node.type, replacement.type):
        raise RuleError.of(rule.name, f"replaced {node.op.name} of {node.type} by {replacement.type}")


class _Walk:
    """What rules may ask about the graph during one walk over it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.uses: dict[Node, int] = defaultdict(int, graph.uses)
        self._weights = {node: node.attrs.stable for node in graph.inputs}

    def is_weight(self, root: Node) -> bool:
        for node in ancestors([root], stop=self._weights):
            self._weights[node] = follows_from_weights(node, self._weights.__getitem__)
        return self._weights[root]

    def hand_over(self, original: Node, replacement: Node) -> None:
        if replacement is not original:
            self.uses[replacement] = max(self.uses[replacement] - 1, 0) + self._graph.uses[original]


_walk: ContextVar[_Walk] = ContextVar("walk")


def _current_walk() -> _Walk:
    if (walk := _walk.get(None)) is None:
        raise GraphcError("uses and is_weight answer only while a pass applies rules; elsewhere, read graph.uses")
    return walk
