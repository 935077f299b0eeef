"""Starts the thread pool."""

import ctypes
import math
import os
from pathlib import Path

from graphc.distributed.job import share_of
from graphc.errors import GraphcError

from . import threads
from .memory import address_of, aligned_bytes, libc

_MAX_THREADS = 256


def thread_count() -> int:
    """GRAPHC_NUM_THREADS, or else the cores that this process may use."""
    setting = os.environ.get("GRAPHC_NUM_THREADS", "").strip()
    if setting:
        if not setting.isdecimal() or not 1 <= int(setting) <= _MAX_THREADS:
            raise GraphcError(f"GRAPHC_NUM_THREADS must be a number from 1 to {_MAX_THREADS}, not {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return share_of(min(cores, _container_quota(), _MAX_THREADS))


def _container_quota() -> int:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return _MAX_THREADS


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
