"""Writes the first steps of a call plan: those that fetch each place, and the guards on what they find.

The walk notes on each place what must hold of it alone. The guards that relate several places are made here.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from graphc.execution import Action, CallPlan

from ..recorder import TensorState, current_recorder
from .places import Place

if TYPE_CHECKING:
    from ..trace import Trace


class GuardWriter:
    def __init__(self, plan: CallPlan) -> None:
        self._plan = plan
        self.registers: dict[Place, int] = {}
        self.fetched: dict[int, object] = {}
        """What the fetches find for the call that was traced."""

    def register(self, place: Place) -> int:
        if place not in self.registers:
            parent = [self.register(place.parent)] if place.parent else []
            self.registers[place] = self._fetch(place.action, parent, place.key, place.value, place.name)
        return self.registers[place]

    def _fetch(self, action: Action, parent: list[int], key: object, value: object, subject: str) -> int:
        register = self._plan.add(action, *parent, detail=key, subject=subject)
        self.fetched[register] = value
        return register

    def attribute(self, place: Place, *names: str) -> int:
        register, value = self.register(place), place.value
        for name in names:
            value = getattr(value, name)
            register = self._fetch(Action.ATTRIBUTE, [register], name, value, place.name)
        return register

    def guard(self, trace: "Trace") -> None:
        """Adds all the guards under which a later call would do just what the traced one did."""
        self._plan.add(Action.IS, self._plan.add(Action.CONTEXT, detail=current_recorder), subject="recording")
        for place in trace.captures.places:
            self._guard_place(place)
        self._guard_overlaps(trace)
        self._guard_identities(trace)

    def _guard_place(self, place: Place) -> None:
        add = partial(self._plan.add, subject=place.name)
        if place.same_as and place.action is not Action.LITERAL:
            add(Action.SAME, self.register(place), self.register(place.same_as))
        for action, detail in place.guards:
            if place.action is not Action.LITERAL or action not in (Action.IS, Action.TYPE):
                add(action, self.register(place), detail=detail)
        if isinstance(place.value, TensorState) and not place.same_as:
            if place.input is not None and place.input.tensor_type.is_open:
                add(Action.IS, self.attribute(place, "_type", "format"), detail=place.value._type.format)
                add(Action.ARRAY, self.attribute(place, "_array"), detail=place.input.type)
            else:
                add(Action.EQUALS, self.attribute(place, "_type"), detail=place.value._type)

    def _guard_overlaps(self, trace: "Trace") -> None:
        """What is written must overlap other things exactly as it did in the trace."""
        add = self._plan.add
        written = {id(place.value): place for place, storage in trace.arrays.items() if storage.written}
        for place in trace.arrays:
            if (alias := written.get(id(place.value), place)) is not place:
                self._relate(Action.SAME, [alias], [place])
        self._relate(Action.APART, list(written.values()), [p for p in trace.arrays if id(p.value) not in written])
        if trace.compares_objects:
            self._relate(Action.OTHER, list(trace.arrays), [])
        for place, storage in trace.arrays.items():
            for flag in ["writeable"] * storage.written + ["c_contiguous"] * trace.needs_c_order:
                add(Action.IS, self.attribute(place, "flags", flag), detail=getattr(place.value.flags, flag))

    def _guard_identities(self, trace: "Trace") -> None:
        """An object that is changed must not be one that the trace took for another."""
        changed = {*trace.assigned, *trace.gradients}
        for place, _ in trace.changes.stores:
            assert place.parent
            changed.add(id(place.parent.value))
        alike: dict[object, dict[int, Place]] = defaultdict(dict)
        for place in trace.captures.places:
            if (
                isinstance(place.value, TensorState)
                or place.guards[:1] == [(Action.TYPE, type(place.value))]
                or (place.action is Action.ATTRIBUTE and place.key == "__dict__")
            ):
                tensor_type = place.value._type if isinstance(place.value, TensorState) else None
                if tensor_type and trace.assumptions.examples:
                    tensor_type = tensor_type.with_shape((0,) * tensor_type.ndim)
                alike[type(place.value), tensor_type].setdefault(id(place.value), place)
        for group in alike.values():
            marked, others = ([p for key, p in group.items() if (key in changed) is side] for side in (True, False))
            self._relate(Action.OTHER, marked, others)

    def _relate(self, action: Action, marked: Sequence[Place], others: Sequence[Place]) -> None:
        """One guard for all the places, since one for each pair would cost a deep model more than its kernels."""
        if marked and len(places := [*marked, *others]) > 1:
            names = f"{places[0].name} and {places[1].name if len(places) == 2 else 'other values'}"
            self._plan.add(action, *map(self.register, places), detail=len(marked), subject=f"the overlap of {names}")
