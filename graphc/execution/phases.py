"""Times the phases of a compile, and shows a long one on a terminal."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_QUIET_SECONDS = 2.0
_PHASES = "optimize", "lower", "llvm", "weights"

_seconds: ContextVar[Counter[str] | None] = ContextVar("seconds", default=None)
_bar: ContextVar["_ProgressBar | None"] = ContextVar("bar", default=None)


@contextmanager
def timed(phase: str) -> Iterator[None]:
    if (bar := _bar.get()) and phase in _PHASES:
        bar.phase = phase
    start = time.perf_counter()
    try:
        yield
    finally:
        if (seconds := _seconds.get()) is not None:
            seconds[phase] += time.perf_counter() - start  # type: ignore[assignment]


@contextmanager
def phase_seconds() -> Iterator[dict[str, Any]]:
    """Collects the time that compiles inside it spend in each phase."""
    seconds: Counter[str] = Counter()
    token = _seconds.set(seconds)
    try:
        yield seconds
    finally:
        _seconds.reset(token)


@contextmanager
def showing_progress(name: str) -> Iterator[None]:
    if _bar.get() or sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    token = _bar.set(bar := _ProgressBar(name))
    bar.start()
    try:
        yield
    finally:
        _bar.reset(token)
        bar.done.set()
        bar.join()


@contextmanager
def progress_bar(subject: str, total: float) -> Iterator[Callable[[str, float], None]]:
    """On a terminal. It gives a function that draws it, with a note and with how much is done."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    options = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
    token = _bar.set(_ProgressBar(subject))  # the compiles inside it draw none of their own
    try:
        with Progress(console=console, transient=True, disable=not console.is_terminal, **options) as bar:  # type: ignore[arg-type]
            task = bar.add_task(escape(subject), total=total)
            yield lambda note, done: bar.update(
                task, description=escape(f"{subject}: {note}"), completed=done, refresh=True
            )
    finally:
        _bar.reset(token)


class _ProgressBar(threading.Thread):
    def __init__(self, subject: str) -> None:
        super().__init__(daemon=True)
        self.phase, self.done, self._subject = _PHASES[0], threading.Event(), subject

    def run(self) -> None:
        if self.done.wait(_QUIET_SECONDS):
            return
        with progress_bar(f"compiling {self._subject}", len(_PHASES)) as show:
            while not self.done.is_set():
                show(self.phase, _PHASES.index(self.phase))
                self.done.wait(0.1)
