"""Locks that a forked child does not inherit held."""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401  (so that `fork` takes its lock after ours, since a compile needs it)
import functools
import os
import threading
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar

T = TypeVar("T")
Lock = TypeVar("Lock", bound=AbstractContextManager[object])

_outer: list[AbstractContextManager[object]] = []
_inner: list[AbstractContextManager[object]] = []
_forking = threading.local()


def fork_proof_lock() -> threading.RLock:
    """A reentrant lock that `fork` waits for. Code that holds one may take those that were made before it."""
    _outer.append(lock := threading.RLock())
    return lock


def innermost(lock: Lock) -> Lock:
    """Has `fork` wait for a lock that is only ever taken last."""
    _inner.append(lock)
    return lock


def _take_all() -> None:
    _forking.held = ExitStack()
    for lock in reversed(_inner + _outer):
        _forking.held.enter_context(lock)


def _release_all() -> None:
    _forking.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)


class cached_property(functools.cached_property[T]):
    """Python 3.11's takes one lock for all instances. Here threads may each compute, and all get the first result."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        assert self.attrname
        return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
