"""Starts the thread pool."""

import ctypes
import os

from . import threads
from .memory import address_of, aligned_bytes, libc


class Pool:
    """Its threads run no Python, and last as long as the process."""

    def __init__(self, size: int, worker: int) -> None:
        self._size, self._worker = size, worker
        self._memory = aligned_bytes(size * threads.SLOT_BYTES)
        self.address = address_of(self._memory)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # the threads outlive the interpreter's clean-up
        self._start()
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._memory[:] = 0
        ctypes.c_int64.from_address(self.address + threads.THREADS).value = self._size
        for number in range(1, self._size):
            slot = self.address + number * threads.SLOT_BYTES
            libc.pthread_mutex_init(ctypes.c_void_p(slot + threads.MUTEX), None)
            libc.pthread_cond_init(ctypes.c_void_p(slot + threads.CONDITION), None)
            # If a thread cannot be started, callers simply take its share back.
            handle = ctypes.c_void_p()
            libc.pthread_create(ctypes.byref(handle), None, ctypes.c_void_p(self._worker), ctypes.c_void_p(slot))
