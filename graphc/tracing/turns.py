"""A trace swaps names in the user's modules, which two traces may share. So threads take turns to trace."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from graphc.errors import TraceError
from graphc.locks import fork_proof_lock

_PATIENCE_SECONDS = 10.0

_TURN = fork_proof_lock()
_tracer: int | None = None


@contextmanager
def turn_to_trace() -> Iterator[None]:
    global _tracer
    with holding(_TURN):
        outer, _tracer = _tracer, threading.get_ident()
        try:
            yield
        finally:
            _tracer = outer


def wait_for_other_traces() -> None:
    """While one runs, names are swapped, and guards fail that would otherwise hold."""
    with holding(_TURN):
        pass


@contextmanager
def holding(lock: threading.RLock) -> Iterator[None]:
    """Gives up if the thread that is tracing stays in one wait for another thread, which may well be this one."""
    waiting = _tracers_wait()
    while not lock.acquire(timeout=_PATIENCE_SECONDS):
        if waiting and waiting is _tracers_wait():
            raise TraceError(
                "this call needs a trace, but another thread's traced function is waiting for a thread; "
                "make the call once beforehand, or make it from that function itself"
            )
        waiting = _tracers_wait()
    try:
        yield
    finally:
        lock.release()


def _tracers_wait() -> FrameType | None:
    frame = sys._current_frames().get(_tracer) if _tracer else None
    return frame if frame and frame.f_code.co_filename == threading.__file__ else None
