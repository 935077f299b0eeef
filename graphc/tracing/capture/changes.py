"""What a traced function did to the state around it, found by comparing that state before and after."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from graphc.errors import TraceError
from graphc.execution import Action

from ..arrays.array import TracedArray, is_traced, untraced
from ..arrays.generators import is_stand_in
from ..recorder import TensorState
from ..trees import leaves, map_leaves
from .bytecode import ANY_KEY, ANY_NAME
from .comparing import same_atom, same_contents
from .places import MISSING, Place
from .walk import Captures


@dataclass
class Changes:
    stores: list[tuple[Place, object]] = field(default_factory=list)
    """Traced values that were assigned somewhere. Every call has to assign its own."""
    python: list[Place] = field(default_factory=list)
    """Other state that changed. A compiled call would not change it again."""
    error: TraceError | None = None
    reversals: dict[Place, Callable[[], object]] = field(default_factory=dict)
    """For those of the `python` changes that can be taken back."""

    def undo(self) -> bool:
        """Takes all changes back, if that can be done."""
        if is_possible := self.reversals.keys() >= set(self.python):
            for reversal in self.reversals.values():
                reversal()
        return is_possible


def take_changes(captures: Captures) -> Changes:
    """Lists the changes, and takes every traced value out of the user's objects."""
    captures.code.swap_builtins(False)
    changes = Changes()
    tracked = {(id(place.parent), place.key) for place in captures.mutable}
    places = list(captures.mutable)
    for holder, before in captures.containers:
        now = holder.value
        if isinstance(now, dict):
            if any(map(_holds_size, now)):
                entries = [(map_leaves(untraced, key), value) for key, value in now.items()]
                now.clear()
                now.update(entries)
            for key in [*now, *(key for key in before if key not in now)]:
                new = now.get(key, MISSING)
                ignored = (id(holder), key) in tracked or _is_private_to(holder, key, captures)
                if new is not before.get(key, MISSING) and not ignored:
                    places.append(holder.child(Action.ENTRY, key, before.get(key, MISSING)))
        elif len(now) != len(before) or ((id(holder), 0) not in tracked and not same_contents(before, now)):
            _take_resized(holder, before, captures, changes)
            places = [place for place in places if place.parent is not holder]

    for place in places:
        now = place.current()
        if now is (place.value if place.stand_in is MISSING else place.stand_in):
            continue
        # No guard says what an input held before, so a number put in its place has to be put there by every call.
        replayed = type(place.stand_in) is TracedArray and isinstance(now, int | float | complex | np.generic)
        replayed |= isinstance(now, bool | None) and bool(place.guards)  # a flag has few states, each with its trace
        # A traced number passes for a float too, but only this thread can have stored one.
        if replayed and type(now) is not TracedArray and _may_be_another_threads(place, captures):
            changes.python.append(place)
        elif replayed or holds_traced(now, captures):
            changes.stores.append((place, now))
            place.put(place.value)
        elif not same_atom(place.value, now):
            changes.python.append(place)
            changes.reversals[place] = partial(place.put, place.value)
    for generator in captures.generators.watched:
        if generator.drawn_from and generator.serves_one_call:
            changes.python.append(generator.place)
        elif generator.drawn_from:
            changes.error = generator.error
    changes.python += [generator.place for generator in captures.generators.shared if generator.drawn_from]
    captures.restore()
    changes.python += [place for place, holds in captures.snapshots if not holds(place.value)]
    return changes


def first_change(captures: Captures, trace: Captures) -> str | None:
    """The name of something that is no longer as a walk that swapped nothing found it. The trace's own may swap."""

    def same(before: object, now: object) -> bool:
        return same_atom(before, now) or trace.original(now) is before

    for place in captures.mutable:
        if not same(place.value, place.current()):
            return place.name
    for holder, before in captures.containers:
        ignored = holder in captures.borrowed or holder.name == "globals"
        if not ignored and not same_contents(before, holder.value, same):
            return holder.name
    return next((place.name for place, holds in captures.snapshots if not holds(place.value)), None)


def _may_be_another_threads(place: Place, captures: Captures) -> bool:
    """Of an assignment: whether there is another thread, and nothing in the function's code would explain it."""
    holder = place.parent
    named = place.action is Action.ATTRIBUTE or (holder and (holder.name == "globals" or holder.key == "__dict__"))
    signs = [ANY_NAME, place.key, place.name] if named else [ANY_KEY]
    users = [thread for thread in threading.enumerate() if not thread.name.startswith("graphc ")]
    return len(users) > 1 and captures.code.assigned.isdisjoint(signs)


def _is_private_to(holder: Place, key: object, captures: Captures) -> bool:
    unnamed = key not in captures.code.names and not (holder.in_library and key in captures.code.library_names)
    return _is_dunder(key) or (holder in captures.borrowed and unnamed)


def _is_dunder(key: object) -> bool:
    return isinstance(key, str) and key.startswith("__")


def _take_resized(holder: Place, before: Any, captures: Captures, changes: Changes) -> None:
    now = holder.value
    items = [captures.original(item) for item in now]
    if any(holds_traced(item, captures) for item in items):
        changes.error = TraceError(
            f"a traced value was left in {holder.name}, which later calls would not add to; return it instead"
        )
        items = before
    changes.python.append(holder)
    changes.reversals[holder] = partial(refill, now, before)
    refill(now, items)


def refill(container: Any, items: Any) -> None:
    container.clear()
    container.update(items) if isinstance(container, set) else container.extend(items)


def _holds_size(key: object) -> bool:
    """A size that is hashed has been fixed, so the int can take its place."""
    return type(key) is not str and any(is_traced(part) and part._original is not None for part in leaves(key))


def holds_traced(value: object, captures: Captures) -> bool:
    pending: list[Any] = [value]
    seen = set()
    while pending:
        item = pending.pop()
        if type(item) is TracedArray or (issubclass(type(item), TensorState) and item._array is None):
            return True
        if is_stand_in(item):
            return True
        if id(item) in seen or isinstance(item, type):
            continue
        seen.add(id(item))
        if place := captures.by_identity.get(id(item)):
            if place.value is not item:
                return True
        elif isinstance(item, dict | list | tuple | set | deque):
            pending += item.values() if isinstance(item, dict) else item
        else:
            pending += attributes_of(item).values()
    return False


def attributes_of(value: object) -> dict[str, object]:
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()) if not _is_dunder(name)]
    found = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return found | (vars(value) if type(getattr(value, "__dict__", None)) is dict and not callable(value) else {})
