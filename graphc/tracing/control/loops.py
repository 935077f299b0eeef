"""Runs a Python loop in a trace: step by step while that records little, and else rolled."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from graphc.ir.origins import user_origin
from graphc.ir.sizes import Dim, is_open

from ..arrays.array import is_traced, user_size
from .branches import REFUSALS, put
from .checkpoint import Checkpoint, Variables
from .conditions import choice, decided, negation, truth
from .flow import UnmergeableError
from .iterables import Items
from .merging import Maybe, Promotion, UnsettledError
from .peeling import EdgesError
from .rolling import Rolling, SwapError

if TYPE_CHECKING:
    from ..trace import Trace

_UNROLLED_STEPS, _UNROLLED_INNER_STEPS = 300, 100
_UNROLLED_INNER_TRIPS = 8
"""With more, a loop within a rolled one is better vectorized."""
_UNROLLED_LAYER_STEPS = 2000
"""For a loop over Tensors, whose layers gain most from passes that do not look into loops."""
_COPIED_LOOPS = 6
"""How many rolled loops an unrolled one may leave."""
_PEELED = 2
"""How many first steps may run apart from the rest, for types to settle."""
_SKIPPED_STEPS = 4
_REPEATABLE = {list, tuple, str, dict, set, frozenset, type({}.keys()), type({}.values()), type({}.items())}


class Loop:
    def __init__(
        self, trace: Trace, body: Any, test: Any, stopped: Callable[[], object] | None, variables: Variables
    ) -> None:
        """`test` is that of a `while`, and `stopped` reads the flag that a `break` or a `return` sets."""
        self._trace, self._flow, self._site = trace, trace.flow, user_origin()
        self._body, self._test, self._stopped, self._variables = body, test, stopped, variables
        self._roots = [function for function in (body, test, stopped) if function]
        self._key = body.__code__, self._flow.rolled_depth > 0
        self._items: Items | None = None
        self._count: Dim | None = None
        self._reason: Exception | None = None
        self._minds_edges, self._last_steps = stopped is None, 0
        """Whether steps at either end may yet be taken apart from the rest, and how many at the end are."""

    def over(self, items: Items | None) -> None:
        """Runs a `for` loop over the items, or else the `while` loop."""
        self._items = items
        if items and not is_traced(items.count):
            self._count = items.count  # type: ignore[assignment]
        with self._running():
            self._run(self._tested(0))

    def unrolled_over(self, iterable: Iterable[object]) -> None:
        """An iterator may not be asked for more than it would be untraced, so there an exit has to be known."""
        going: Any = True
        with self._running():
            for item in iterable:
                going = self._step_if(going, lambda item=item: self._after(self._body(item)))  # type: ignore[misc]
                if (going := going if type(iterable) in _REPEATABLE else decided(self._trace, going)) is False:
                    break

    @contextlib.contextmanager
    def _running(self) -> Any:
        self._flow.loop_depth += 1
        try:
            yield
        finally:
            self._flow.loop_depth -= 1
        if self._variables.is_outermost and self._variables.unread:
            for place in Checkpoint(self._trace, self._roots, self._variables).unread:
                if type(maybe := place.current()) is Maybe:
                    put(place, maybe.value if decided(self._trace, maybe.is_set) else maybe.otherwise)

    def _tested(self, position: Any) -> Any:
        if self._test:
            return self._test()
        assert self._items
        return truth(position < self._items.count) if is_traced(self._items.count) else True

    def _after(self, _: object, position: Any = None) -> Any:
        """Whether to go on after a step."""
        going = negation(truth(self._stopped())) if self._stopped else True
        if position is None or going is False or self._count is not None:
            return going
        return choice(going, lambda: self._tested(position + 1), lambda: False, self._roots)

    def _step(self, position: Any) -> Any:
        return self._after(self._body(self._items.at(position)) if self._items else self._body(), position)

    def _step_if(self, going: Any, step: Callable[[], Any]) -> Any:
        return step() if going is True else choice(going, step, lambda: False, self._roots, self._variables)

    def _run(self, going: Any) -> None:
        flow, position, peels = self._flow, 0, _PEELED + 1
        first_going, first_step, first_tensor, first_roll = going, flow.steps, flow.tensors_made, flow.loops_rolled
        # The first time, a step shows what the loop costs. If it is then rolled, that step is taken back.
        is_new = self._key not in flow.step_costs and self._may_roll(going) and not self._must_roll(going)
        start = Checkpoint(self._trace, self._roots, self._variables) if is_new and going is not False else None
        with contextlib.ExitStack() as watch:
            watch.enter_context(start.watching() if start else contextlib.nullcontext())
            while going is not False and self._has_step(position):
                if position:
                    budget = _UNROLLED_INNER_STEPS if flow.rolled_depth else _UNROLLED_STEPS
                    budget = _UNROLLED_LAYER_STEPS if flow.tensors_made > first_tensor else budget
                    spent = (flow.steps - first_step) / budget + (flow.loops_rolled - first_roll) / _COPIED_LOOPS
                    flow.step_costs[self._key] = (
                        spent / position if self._count is not None else math.inf if spent > 1 else 0
                    )
                if peels and self._may_roll(going) and (self._must_roll(going) or self._is_long(position, going)):
                    if start and position and not start.obstacle:
                        start.restore()
                        position, going = 0, first_going
                    start = None
                    watch.close()
                    if self._rolled(position, going, may_peel=peels > 1 and self._can_peel(going)):
                        flow.step_costs.setdefault(self._key, 0)
                        return
                    if isinstance(edges := self._reason, EdgesError):
                        self._minds_edges, self._last_steps = False, edges.last
                        for _ in range(edges.first):
                            going, position = self._step(position), position + 1
                        continue
                    peels = peels - 1 if isinstance(self._reason, UnsettledError) else 0
                    if not peels:
                        flow.unrollable.add(self._key)
                        flow.unrolled_because = str(self._reason).partition("\n")[0]
                going = self._plain_step(position, going, is_last_resort=not peels)
                position += 1
        flow.step_costs.setdefault(self._key, 0)

    def _has_step(self, position: int) -> bool:
        """Of an open count, this is asked only when the loop cannot be rolled."""
        return self._count is None or is_open(self._count) or position < self._count

    def _plain_step(self, position: int, going: Any, is_last_resort: bool) -> Any:
        trace, count = self._trace, self._count
        try:
            if count is None:
                return decided(trace, going) and self._step(position)
            if is_open(count):
                with trace.step():
                    if is_last_resort or not self._may_roll(going):
                        self._count = count = operator.index(count)
                    if not position < count:
                        return False
        except REFUSALS as error:
            if count is None and not is_traced(going):
                raise
            trace.error = None if trace.error is error else trace.error
            with trace.step():
                raise self._reason or error from None
        return self._step_if(going, lambda: self._step(position))

    def _must_roll(self, going: Any) -> bool:
        return is_traced(going) if self._count is None else is_open(self._count)

    def _may_roll(self, going: Any) -> bool:
        flow, count = self._flow, self._count
        if count is None and is_traced(going):
            return self._key not in flow.unrollable or not flow.can_follow
        if is_open(count) and not self._trace.assumptions.can_guess(count):  # type: ignore[arg-type]
            return True
        is_avoided = flow.caution.unrolls or self._site in flow.caution.sites or self._key in flow.unrollable
        # Unrolled, a `while` on plain values has a gradient.
        return not (is_avoided or self._trace.captures.iterators or (count is None and self._trace.differentiators))

    def _can_peel(self, going: Any) -> bool:
        if self._count is None:
            return going is True or self._flow.can_follow
        return not is_open(self._count) or self._trace.assumptions.can_guess(self._count)

    def _is_long(self, position: int, going: Any) -> bool:
        cost, count = self._flow.step_costs.get(self._key, 0), self._count
        if count is None:
            return cost > 1
        if self._flow.rolled_depth and count > _UNROLLED_INNER_TRIPS:
            return True
        return count - position > _SKIPPED_STEPS if is_traced(going) else count > 1 and cost * count > 1

    def _rolled(self, first: int, going: Any, may_peel: bool) -> bool:
        count = None if self._count is None else self._count - first - self._last_steps
        if count is not None and self._last_steps and not count > 0:  # the first steps have used up the middle
            count, self._last_steps = count + self._last_steps, 0
        for steps in (1, 2):

            def step(position: Any, steps: int = steps) -> Any:
                at = position * steps + first if first or steps > 1 else position
                going = self._step(at)
                return going if steps == 1 else self._step_if(going, lambda: self._step(at + 1))

            can_pair = steps == 1 and count is not None and not is_open(count) and not self._stopped
            promotion = Promotion.WIDE if may_peel else Promotion.ANY
            try:
                checkpoint = Checkpoint(self._trace, [*self._roots], self._variables)
                trips = count if count is None or steps == 1 else count // 2
                rolling = Rolling(self._trace, checkpoint, (self._key, steps), step, trips, going, promotion)
                rolling.roll(can_pair, self._minds_edges and steps == 1)
            except Exception as error:
                self._reason = error if isinstance(error, REFUSALS) else UnmergeableError(f"this loop fails: {error}")
                if not isinstance(error, SwapError) or count is None or count % 2:
                    break
            else:
                for left in range(self._last_steps, 0, -1):
                    self._step(user_size(self._trace, self._count - left))  # type: ignore[operator]
                return True
        return False
