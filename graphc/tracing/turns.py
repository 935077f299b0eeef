"""A trace swaps names in the user's modules, which two traces may share. So threads take turns to trace."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphc.errors import TraceError, TraceWarning
from graphc.locks import fork_proof_lock

_PATIENCE_SECONDS = 10.0
_STALLED = (
    "this call needs a trace, but another thread's trace has stalled; "
    "if that function is waiting for this thread, make this call once beforehand"
)


class _Turn(NamedTuple):
    progress: Callable[[], int]
    older_threads: list[threading.Thread]


_LOCK = fork_proof_lock()
_present: _Turn | None = None


@contextmanager
def turn_to_trace(progress: Callable[[], int]) -> Iterator[None]:
    """`progress()` changes for as long as the trace is at work."""
    global _present
    with holding(_LOCK):
        outer, _present = _present, _Turn(progress, threading.enumerate())
        try:
            yield
        finally:
            _present = outer


def wait_for_other_traces() -> None:
    """While one runs, names are swapped, and guards fail that would otherwise hold."""
    with holding(_LOCK):
        pass


@contextmanager
def holding(lock: threading.RLock) -> Iterator[None]:
    """A thread that began during a trace that has stalled is most likely what it waits for, and gives up."""
    while True:
        turn = _present
        before = turn and turn.progress()
        if lock.acquire(timeout=_PATIENCE_SECONDS):
            break
        if turn and turn is _present and turn.progress() == before:
            if threading.current_thread() not in turn.older_threads:
                raise TraceError(_STALLED)
            warnings.warn(_STALLED, TraceWarning, stacklevel=1)
    try:
        yield
    finally:
        lock.release()
