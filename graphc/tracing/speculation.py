"""What a trace has taken for granted and checks at run time, and what is done about a call that fails such a check."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from graphc.errors import GraphcError, Origin
from graphc.ops.failures import INEXACT_INT, OTHER_PATH, UNEXPECTED, BrokenConditionError

from .control.branches import REFUSALS
from .control.flow import Caution
from .control.raising import users_error
from .trace import Trace

_CHEAP_TO_UNROLL = 20_000


class Misprediction(NamedTuple):
    error: GraphcError
    caution: Caution | None
    """What the next trace needs. None if the call only takes another path."""


class Speculation:
    def __init__(self, trace: Trace) -> None:
        flow, assumptions = trace.flow, trace.assumptions
        self._raisers, self._has_followed, self._more_caution = flow.raisers, flow.has_followed, _next_caution(trace)
        checks_sizes = any(not assumptions.can_guess(each.slack) for each in assumptions.conditions)
        self._may_miss = flow.has_followed or flow.speculates or (flow.has_merged and checks_sizes)

    def misprediction(self, error: GraphcError) -> Misprediction | None:
        is_size = isinstance(error, BrokenConditionError)
        if self._more_caution and (is_size or error.failure in (UNEXPECTED, INEXACT_INT)):
            return Misprediction(error, self._more_caution)
        return Misprediction(error, None) if error.failure == OTHER_PATH or (is_size and self._has_followed) else None

    def run(self, call: Callable[[], object]) -> Any:
        """The call's result, or a Misprediction. A failed check of the user's raises the user's exception."""
        try:
            return call()
        except GraphcError as error:
            outcome = self._outcome_of(error)
        if type(outcome) is Misprediction:
            return outcome
        raise outcome  # type: ignore[misc]

    def _outcome_of(self, error: GraphcError) -> Misprediction | BaseException:
        return self.misprediction(error) or users_error(self._raisers, error)

    def entry(self, native: Callable[..., object], otherwise: Callable[..., object]) -> Callable[..., object]:
        if not (self._may_miss or self._raisers):
            return native

        def checked(*args: object, **kwargs: object) -> object:
            try:
                return native(*args, **kwargs)
            except GraphcError as error:
                outcome = self._outcome_of(error)
            if isinstance(outcome, BaseException):
                raise outcome
            return otherwise(*args, **kwargs)

        return checked


def _next_caution(trace: Trace) -> Caution | None:
    flow = trace.flow
    if flow.loops_rolled and not flow.caution.unrolls:
        return dataclasses.replace(flow.caution, unrolls=True)
    return (
        dataclasses.replace(flow.caution, unrolls=True, follows=True)
        if flow.has_merged and not flow.caution.follows
        else None
    )


def caution_after(trace: Trace, error: Exception) -> Caution | None:
    """For another attempt, if the error may come only from a loop's having been rolled or a branch merged."""
    flow = trace.flow
    if not isinstance(error, REFUSALS) and (flow.unrolled_steps > _CHEAP_TO_UNROLL or not flow.has_new_ints):
        return None
    if flow.raised and not isinstance(error, REFUSALS):  # the program's own
        return None
    if sites := getattr(error, "sites", set[Origin]()) - flow.caution.sites:
        return dataclasses.replace(flow.caution, sites=flow.caution.sites | sites)
    return _next_caution(trace)
