"""Watches the function while it is traced, to learn which code really runs.

The walk in `walk.py` finds all that the user's code might read. What runs tells it which code of installed packages
to follow as well, and afterwards which of its guards matter.
"""

import functools
import gc
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, TypeAlias

import numpy as np

from .bytecode import Line, mentions, names_in
from .libraries import Owner, owner_of_code, package_of_scope

Listener: TypeAlias = Callable[[CodeType, dict[str, object]], None]
"""Is given a piece of code and its globals, just before that runs."""

_Hook: TypeAlias = tuple[Callable[[], object], Callable[[Any], None]]
_TRACE_HOOK: _Hook = sys.gettrace, sys.settrace
_PROFILE_HOOK: _Hook = sys.getprofile, sys.setprofile
_SIDE_EFFECTS = {"importlib", "logging", "warnings", "_py_warnings"}
_HANDS_OFF_WORK = {"threading", "queue", "concurrent", "multiprocessing", "asyncio"}


class Monitor:
    def __init__(self, own_package: str, on_identity_test: Callable[[], None]) -> None:
        self.names: set[str] = set()
        """The globals and attributes on the lines that ran."""
        self.variables: set[str] = set()
        """Those that are not attributes."""
        self.saw_everything = True
        """Not if it stopped early, another thread may have done some of the work, or a debugger took the hook over."""
        self._own_package, self._on_identity_test = own_package, on_identity_test
        self._collecting_thread: int | None = None
        self._sees_lines = True
        self._listeners: list[Listener] = []
        self._seen: dict[int, CodeType] = {}
        self._unrun: dict[int, dict[int | None, Line]] = {}

    @contextmanager
    def running(self, until: set[object] | None) -> Iterator[None]:
        """Once all the names in `until` have run there is nothing left to learn, and Python gets its speed back."""
        self._awaited = until
        # A debugger or a coverage tool keeps the trace hook. The profile hook shows calls, but not lines.
        self._sees_lines = sys.gettrace() is None or sys.getprofile() is not None
        current, install = _TRACE_HOOK if self._sees_lines else _PROFILE_HOOK
        seen, unrun, outer = self._seen, self._unrun, current()

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            if (key := id(frame.f_code)) not in seen:
                self._first_call(frame)
            return self._on_line(frame, event, argument) if key in unrun else None

        self._outermost, self._stop = sys._getframe(2), functools.partial(install, outer)
        # Around those of other libraries, which also run in the middle of whatever has allocated.
        gc.callbacks[:] = self._before_collection, *gc.callbacks, self._after_collection
        install(on_call)
        try:
            yield
        finally:
            gc.callbacks.remove(self._before_collection)
            gc.callbacks.remove(self._after_collection)
            self.saw_everything &= current() is on_call
            install(outer if current() in (on_call, None) else current())
            del self._outermost, self._stop

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For work of graphc's own that runs other packages, as compiling does."""
        current, install = _TRACE_HOOK if self._sees_lines else _PROFILE_HOOK
        hook = current()
        install(None)
        try:
            yield
        finally:
            install(hook)

    @contextmanager
    def telling(self, listener: Listener) -> Iterator[None]:
        self._listeners.append(listener)
        self._seen.clear()
        try:
            yield
        finally:
            self._listeners.pop()

    def _before_collection(self, phase: str, info: object) -> None:
        if phase == "start":
            self._collecting_thread = threading.get_ident()

    def _after_collection(self, phase: str, info: object) -> None:
        if phase == "stop":
            self._collecting_thread = None

    def _first_call(self, frame: FrameType) -> None:
        code, package = frame.f_code, package_of_scope(frame.f_globals)
        if (owner := owner_of_code(code, frame.f_globals, self._own_package)) is Owner.SYSTEM:
            if package not in _HANDS_OFF_WORK or not self._is_side_effect(frame):
                self._seen[id(code)] = code
                self.saw_everything &= package not in _HANDS_OFF_WORK
        elif not self._is_side_effect(frame):
            self._seen[id(code)] = code
            for listener in self._listeners:
                listener(code, frame.f_globals)
            if owner is Owner.EXTENSION:
                self.names |= names_in(code)
            elif self._sees_lines:
                own = {line for _, _, line in code.co_lines()}
                self._unrun[id(code)] = {n: line for n, line in mentions(code).lines.items() if n in own}
            else:
                self._note(mentions(code).lines.values(), frame)

    def _is_side_effect(self, frame: FrameType) -> bool:
        """An import, a message or a finalizer is no part of what the function computes."""
        if self._collecting_thread == threading.get_ident():  # which may be in the middle of any of our own code
            return True
        for caller, _ in traceback.walk_stack(frame):
            if caller is self._outermost:
                break
            if package_of_scope(caller.f_globals) in _SIDE_EFFECTS:
                return True
        return False

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        if not (lines := self._unrun.get(id(frame.f_code))):
            return None
        if line := lines.pop(frame.f_lineno, None):
            self._note([line], frame)
        return self._on_line

    def _note(self, lines: Iterable[Line], frame: FrameType) -> None:
        for names, variables, compared in lines:
            self.names |= names
            self.variables |= variables
            if any(name is None or isinstance(frame.f_globals.get(name), np.ndarray) for name in compared):
                self._on_identity_test()
            if self._awaited is not None:
                self._awaited -= names
        if self._awaited == set():
            self._stop()
