"""The state that some code can reach, so that it can be run, its changes be listed, and those be taken back."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphc.execution import Action
from graphc.ir import Node, same_bits

from ..arrays import masks
from ..arrays.views import Storage
from ..capture.changes import refill
from ..capture.comparing import same_atom, same_contents
from ..capture.places import MISSING, Place, literal
from ..capture.stand_ins import BUILTINS
from ..capture.walk import Captures
from .flow import Buffer, Journal, UnmergeableError

if TYPE_CHECKING:
    from ..trace import Trace

_STATEFUL_MODULES = {"queue", "_queue", "_hashlib", "hashlib", "_io", "itertools", "threading", "sched", "graphlib"}


class Variables(NamedTuple):
    """What the syntax of a branch or a loop tells of the variables that it sets."""

    dead: frozenset[str] = frozenset()
    unread: frozenset[str] = frozenset()
    """Those that are read only after the function's outermost loop."""
    is_outermost: bool = False
    """Whether it is that loop."""


@dataclass
class Effects:
    """What one run changed."""

    values: dict[Place, object] = field(default_factory=dict)
    nodes: dict[Buffer, Node] = field(default_factory=dict)
    clobbered: set[Storage] = field(default_factory=set)
    rivals: dict[Buffer, frozenset[Buffer]] = field(default_factory=dict)


class Checkpoint:
    def __init__(self, trace: Trace, functions: Sequence[Any], variables: Variables) -> None:
        self.trace, self._flow = trace, trace.flow
        self._walk = walk = Captures(None)
        walk.capture(functions[0], [literal(function, "") for function in functions[1:]])
        cells = {id(cell) for function in functions for cell in function.__closure__ or ()}
        own = [place for place in walk.mutable if place.parent and id(place.parent.value) in cells]
        self.dead = {place for place in own if place.name in variables.dead}
        self.unread = {place for place in own if place.name in variables.unread}
        self._arrays = [(p, p.value.copy()) for p in walk.places if type(p.value) is np.ndarray]
        self._added: dict[tuple[Place, object], Place] = {}
        self.journal = Journal()
        self._saved = trace.flow.steps, dict(trace.flow.rivals), dict(trace.assumptions.sizes_from), trace.error

    @property
    def places(self) -> list[Place]:
        return self._walk.places

    @property
    def variables(self) -> list[Place]:
        return self._walk.mutable

    def holds(self, value: object) -> bool:
        """Whether an object was there before."""
        return id(value) in self._walk.by_identity

    @property
    def obstacle(self) -> str | None:
        """Something whose changes could not be seen, or not be taken back."""
        hidden = (place for place in self._walk.places if _hides_state(place.value))
        generators = (watched.place for watched in self._walk.generators.watched if watched.drawn_from)
        changed = (place for place, holds in self._walk.snapshots if not holds(place.value))
        found = next((p for group in (self._walk.iterators, hidden, generators, changed) for p in group), None)
        return found.name if found else None if self.journal.is_complete else "gradients"

    @contextmanager
    def watching(self) -> Iterator[None]:
        walk = self._walk
        self._flow.journals.append(self.journal)
        try:
            with self.trace.monitor.telling(walk.follow) if walk.code.meets_packages else nullcontext():
                yield
        finally:
            self._flow.journals.remove(self.journal)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """For code that may run any number of times in a call. All that it does is taken back."""
        if obstacle := self.obstacle:
            raise UnmergeableError(f"a branch or a loop that uses {obstacle} cannot stay one")
        for selection in filter(None, (masks.selection_of(place.value) for place in self._walk.places)):
            selection.read()  # its length is to be known outside
            self._saved[2].update(self.trace.assumptions.sizes_from)
        self._flow.depth += 1
        try:
            with self.watching():
                yield
            if self.trace.error is not self._saved[-1] and self.trace.error:  # the user's code has swallowed it
                raise self.trace.error
        finally:
            self._flow.depth -= 1
            self.restore()

    def effects(self) -> Effects:
        if name := next((holder.name for holder, _ in self._resized()), None) or self._changed_array() or self.obstacle:
            raise UnmergeableError(f"a branch or a loop that changes {name} cannot stay one; use an array")
        storages = self.journal.storages.items()
        nodes: dict[Buffer, Node] = {
            storage: storage.node for storage, (old, _, _) in storages if storage.node is not old
        }
        tensors = ((tensor, old, self.trace.node_of(tensor)) for tensor, (old, _) in self.journal.tensors.items())
        nodes |= {tensor: now for tensor, old, now in tensors if now is not old}
        clobbered = {storage for storage, (_, _, before) in storages if storage.clobbered and not before}
        return Effects(self._changed_places(), nodes, clobbered, dict(self._flow.rivals))

    @contextmanager
    def replaying(self, effects: Effects) -> Iterator[None]:
        """Puts the buffers as a run left them, for its values to be read."""
        with self.watching():
            for buffer, node in effects.nodes.items():
                self.substitute(buffer, node)
            self.clobber(effects.clobbered)
            self._flow.rivals = dict(effects.rivals)
            try:
                yield
            finally:
                self.restore()

    def substitute(self, buffer: Buffer, node: Node) -> None:
        """Until the next `restore`. It does not count as a write."""
        if isinstance(buffer, Storage):
            for journal in self._flow.journals:
                journal.note(buffer)
            buffer.node = node
        else:
            self._flow.note_value(buffer, self.trace.node_of(buffer), id(buffer) in self.trace.assigned)
            self.trace.rename(buffer, node)

    def clobber(self, storages: set[Storage]) -> None:
        for storage in storages:
            for journal in self._flow.journals:
                journal.note(storage)
            storage.clobbered = True

    def node_of(self, buffer: Buffer) -> Node:
        return buffer.node if isinstance(buffer, Storage) else self.trace.node_of(buffer)

    def write(self, buffer: Buffer, node: Node) -> None:
        if isinstance(buffer, Storage):
            self.trace.note_write(buffer)
            buffer.node, buffer.written = node, True
        else:
            self.trace.assign(buffer, node)

    def forget_dead(self) -> None:
        """Should one be read after all, that is an error and not an old value."""
        for place in self.dead:
            if place.current() is not MISSING:
                place.put(MISSING)

    def restore(self) -> None:
        trace, journal = self.trace, self.journal
        for holder, before in self._resized():
            refill(holder.value, before)
        for place in self._changed_places():
            place.put(place.value)
        for place, contents in self._arrays:
            if not same_bits(place.value, contents):
                place.value[...] = contents
        for storage, state in journal.storages.items():
            storage.node, storage.written, storage.clobbered = state
        for tensor, (node, was_assigned) in journal.tensors.items():
            trace.rename(tensor, node)
            if not was_assigned:
                trace.assigned.pop(id(tensor), None)
        journal.storages.clear()
        journal.tensors.clear()
        self._flow.steps, rivals, sizes_from, trace.error = self._saved
        self._flow.rivals, trace.assumptions.sizes_from = dict(rivals), dict(sizes_from)

    def _is_unchanged(self, before: object, now: object) -> bool:
        """The trace may have come to swap what is there."""
        return same_atom(before, now) or self.trace.captures.original(now) is before

    def _changed_places(self) -> dict[Place, object]:
        walk = self._walk
        tracked = {(place.parent, place.key) for place in walk.mutable}
        for holder, before in walk.containers:
            if isinstance(now := holder.value, dict) and holder not in walk.borrowed:
                keys = now.keys() - before.keys() if holder.name == "globals" else [*now, *before]
                for key in keys:
                    old, new = before.get(key, MISSING), now.get(key, MISSING)
                    is_ours = holder.name == "globals" and (new is BUILTINS.get(key) or str(key).startswith("__"))
                    if new is not old and (holder, key) not in tracked and not is_ours:
                        self._added.setdefault((holder, key), holder.child(Action.ENTRY, key, old))
        found = ((place, place.current()) for place in (*walk.mutable, *self._added.values()))
        return {place: now for place, now in found if not self._is_unchanged(place.value, now)}

    def _resized(self) -> list[tuple[Place, Any]]:
        """The sequences and sets that have changed in a way that their places do not show."""
        walk = self._walk
        tracked = {place.parent for place in walk.mutable}
        return [
            (holder, before)
            for holder, before in walk.containers
            if isinstance(now := holder.value, list | deque | set)
            if len(now) != len(before) or not (holder in tracked or same_contents(before, now, self._is_unchanged))
        ]

    def _changed_array(self) -> str | None:
        return next((place.name for place, contents in self._arrays if not same_bits(place.value, contents)), None)


def _hides_state(value: object) -> bool:
    """Such as a queue. A file that is written to only shows a message."""
    kind = type(value)
    is_candidate = kind.__module__ in _STATEFUL_MODULES and not callable(value)
    return is_candidate and not isinstance(value, io.TextIOWrapper)
