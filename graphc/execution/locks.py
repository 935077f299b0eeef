"""Locks that a forked child does not inherit held."""

import os
import threading
from contextlib import AbstractContextManager


def fork_proof_lock() -> AbstractContextManager[bool]:
    """A reentrant lock that `fork` waits for, so that no child starts from another thread's half-done work."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
