"""A trace swaps names in the user's modules, which two traces may share. So one thread traces at a time."""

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


class _Holder(NamedTuple):
    progress: Callable[[], int]
    original: Callable[[object], object]
    older_threads: list[threading.Thread]


_LOCK = fork_proof_lock()
_holder: _Holder | None = None


@contextmanager
def tracing(progress: Callable[[], int], original: Callable[[object], object]) -> Iterator[None]:
    """`progress()` changes for as long as the trace is at work, and `original` undoes its swaps."""
    global _holder
    with holding(_LOCK):
        outer, _holder = _holder, _Holder(progress, original, threading.enumerate())
        try:
            yield
        finally:
            _holder = outer


def is_tracing() -> bool:
    return _holder is not None


def original(value: object) -> object:
    """What `value` stands in for in the trace that is running, or else itself."""
    return holder.original(value) if (holder := _holder) else value


def wait_for_other_traces() -> None:
    with holding(_LOCK):
        pass


@contextmanager
def holding(lock: threading.RLock) -> Iterator[None]:
    """A thread that began during a trace that has stalled is most likely what it waits for, and gives up."""
    while True:
        holder = _holder
        before = holder and holder.progress()
        if lock.acquire(timeout=_PATIENCE_SECONDS):
            break
        if holder and holder is _holder and holder.progress() == before:
            if threading.current_thread() not in holder.older_threads:
                raise TraceError(_STALLED)
            warnings.warn(_STALLED, TraceWarning, stacklevel=1)
    try:
        yield
    finally:
        lock.release()
