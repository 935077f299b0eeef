"""A branch on a traced value. Both sides are recorded from the same state, and what they changed is merged."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from graphc import ops
from graphc.errors import TraceError, UnsupportedError
from graphc.ir import Graph, Node
from graphc.ir.limits import LimitError, check_nesting
from graphc.ir.origins import user_origin
from graphc.ops.failures import UNEXPECTED

from ..capture.places import MISSING, Place
from ..numpy.registry import try_concrete
from .bodies import OpenGraph, closure_convert, is_unrepeatable
from .checkpoint import Checkpoint, Effects, Variables
from .flow import UnmergeableError
from .merging import (
    ABSENT,
    Column,
    Merger,
    Promotion,
    built,
    columns_of,
    has_shape_of,
    link_aliases,
    optional,
    possible_aliases,
    reading,
)
from .paths import can_be_followed, follow
from .raising import Raised, failure_for, raising_call
from .syntax.exits import RESULT

if TYPE_CHECKING:
    from ..trace import Trace

Side = Callable[[], Any]

REFUSALS = TraceError, UnsupportedError, LimitError, RecursionError
"""Errors that are the tracer's, and not the program's."""


@dataclass
class _Outcome:
    result: object = None
    effects: Effects = field(default_factory=Effects)
    steps: int = 0
    raised: Raised | None = None
    """The `raise` that it ended in, if that is left to a call."""


def branch(trace: Trace, condition: Node, sides: Sequence[Side], roots: Sequence[Any], variables: Variables) -> Any:
    """The result of the side that `condition` picks. `roots` are the user's functions that the sides run."""
    flow, reason = trace.flow, None
    is_avoided = flow.caution.follows or user_origin() in flow.caution.sites
    if not (is_avoided and can_be_followed(trace, condition)):
        try:
            going_on = _Branch(trace, condition, Checkpoint(trace, roots, variables)).merged(sides)
        except Exception as error:
            reason = error
        else:
            return going_on()
    if can_be_followed(trace, condition):
        with trace.step():
            holds = follow(trace, condition)
    elif (known := try_concrete(condition)) is not None:
        holds = bool(known)
    else:
        with trace.step():
            raise (
                reason if isinstance(reason, REFUSALS) else UnmergeableError(f"one side of this branch fails: {reason}")
            )
    return sides[not holds]()


class _Branch:
    def __init__(self, trace: Trace, condition: Node, checkpoint: Checkpoint) -> None:
        self._trace, self._flow, self._condition, self._checkpoint = trace, trace.flow, condition, checkpoint
        self._first_serial, self._first_binding = ops.const(0).order[1], len(trace.assumptions.bindings)

    def merged(self, sides: Sequence[Side]) -> Side:
        """What gives its result. If one side always raises, that is the other side, which then needs no branch."""
        check_nesting(self._flow.depth + 1)
        outcomes = []
        for side, other, taken in zip(sides, sides[::-1], (self._condition, ~self._condition)):
            try:
                outcomes.append(outcome := self._recorded(side))
            except Exception as error:
                if isinstance(error, REFUSALS) or can_be_followed(self._trace, taken) or self._flow.caution.follows:
                    raise
                # Most likely no call goes this way. One that does is traced again, with no loop rolled.
                with self._trace.step():
                    self._flow.expect(~taken, UNEXPECTED)
                self._flow.speculates = self._flow.has_merged = True
                return other
            if outcome.raised:
                with self._trace.step():
                    self._check(taken, outcome.raised, outcome.effects)
                return other
        with self._trace.step(is_tentative=True):
            result = self._joined(outcomes)
        return lambda: result

    def _recorded(self, side: Side) -> _Outcome:
        flow, start = self._flow, self._flow.steps
        with self._checkpoint.attempt():
            try:
                return _Outcome(side(), self._checkpoint.effects(), flow.steps - start)
            except Exception as error:
                if not (raised := flow.raised) or raised.error is not error or raised.may_be_caught:
                    raise
                if raised.nodes:
                    with self._trace.step():
                        raising_call(self._trace, raised)
                return _Outcome(effects=Effects(nodes={flow.token: flow.token.node}), raised=raised)

    def _check(self, taken: Node, raised: Raised, effects: Effects) -> None:
        token = self._flow.token
        if effects.nodes[token] is not token.node:
            self._flow.set_token(*self._cond(taken, [effects.nodes[token]], [token.node]))
        if not raised.nodes:
            self._flow.expect(~taken, failure_for(self._trace, raised))

    def _cond(self, condition: Node, *outputs: list[Node]) -> list[Node]:
        if not outputs[0]:
            return []
        bodies = [OpenGraph("cond", [], None, own, self._first_serial, self._first_binding) for own in outputs]
        (then, otherwise), operands = closed(bodies, hoist=False)
        return ops.unpack(ops.cond(condition, *operands, then=then, otherwise=otherwise))

    def _joined(self, outcomes: list[_Outcome]) -> object:
        trace, checkpoint = self._trace, self._checkpoint
        places = [
            p for p in dict.fromkeys(p for each in outcomes for p in each.effects.values) if p not in checkpoint.dead
        ]
        buffers = list(dict.fromkeys(buffer for each in outcomes for buffer in each.effects.nodes))
        ways, written = [], []
        for outcome in outcomes:
            with checkpoint.replaying(outcome.effects):
                values = [outcome.result, *(outcome.effects.values.get(place, place.value) for place in places)]
                ways.append([reading(trace, value) for value in values])
                written.append(list(map(checkpoint.node_of, buffers)))
        if not all(a.dtype == b.dtype and has_shape_of(a, b) for a, b in zip(*written)):
            raise UnmergeableError("a Tensor gets another type on one side of this branch")

        merger = Merger(checkpoint, promotion_here(trace))
        result, *others = zip(*ways)
        templates = [merger.template("this value", result)]
        templates += (merger.template(name_of(p), ways_of(p, own, checkpoint)) for p, own in zip(places, others))
        columns = [column for template in templates for column in columns_of(template)]
        nodes = self._cond(self._condition, *([*(c.nodes[way] for c in columns), *written[way]] for way in (0, 1)))

        for buffer, node in zip(buffers, nodes[len(columns) :]):
            checkpoint.write(buffer, node)
        checkpoint.clobber(outcomes[0].effects.clobbered | outcomes[1].effects.clobbered)
        merged: dict[Column, Any] = {column: column.value(trace, node) for column, node in zip(columns, nodes)}
        link_aliases(trace, list(merged.values()), possible_aliases(columns, (0, 1), checkpoint))
        for place, template in zip(places, templates[1:]):
            put(place, built(template, merged.__getitem__))
        checkpoint.forget_dead()
        self._flow.has_merged = True
        self._flow.steps += sum(outcome.steps for outcome in outcomes)
        return built(templates[0], merged.__getitem__)


def closed(bodies: Sequence[OpenGraph], hoist: bool | Callable[[Node], bool]) -> tuple[list[Graph], list[Node]]:
    graphs, operands = closure_convert(bodies, hoist)
    if found := next((node.op for graph in graphs for node in graph.nodes if is_unrepeatable(node)), None):
        raise UnmergeableError(f"{found.name} cannot be inside a branch or a loop that stays one")
    return graphs, operands


def promotion_here(trace: Trace) -> Promotion:
    """Outside loops the side that is taken can decide a type. Inside one, that would take a trace for each way."""
    flow = trace.flow
    if flow.rolled_depth or trace.is_in_body:
        return Promotion.ANY
    return Promotion.WIDE if flow.loop_depth or flow.caution.avoids_paths else Promotion.NONE


def name_of(place: Place) -> str:
    return "the result" if place.name == RESULT else place.name


def ways_of(place: Place, ways: Sequence[Any], checkpoint: Checkpoint) -> Sequence[Any]:
    if place.name == RESULT:
        return [ABSENT if way is MISSING else way for way in ways]
    return optional(ways) if place in checkpoint.unread else ways


def put(place: Place, value: object) -> None:
    with contextlib.suppress(KeyError, AttributeError, ValueError) if value is MISSING else contextlib.nullcontext():
        place.put(value)
