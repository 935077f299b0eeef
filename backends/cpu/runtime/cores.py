"""How many threads compiled code should use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from graphc.distributed.job import share_of
from graphc.errors import GraphcError
from graphc.execution.threads import chosen_threads

_MAX_THREADS = 256
_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def thread_count() -> int:
    """The count chosen for the code being compiled, or else GRAPHC_NUM_THREADS, or else the cores at hand."""
    if chosen := chosen_threads.get():
        return min(chosen, _MAX_THREADS)
    setting = os.environ.get("GRAPHC_NUM_THREADS", "").strip()
    if setting:
        if not setting.isdecimal() or not 1 <= int(setting) <= _MAX_THREADS:
            raise GraphcError(f"GRAPHC_NUM_THREADS must be a number from 1 to {_MAX_THREADS}, not {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return share_of(min(cores, *_quotas(), _MAX_THREADS))


def _quotas() -> Iterator[int]:
    """In cores, from either version of Linux's control groups."""
    for controller, files in (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
        for folder in _groups(controller):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _groups(controller: str) -> list[Path]:
    """The process's own group and each one above it, since a systemd slice or a pod may hold the limit."""
    own = PurePosixPath()
    with suppress(OSError, ValueError):
        for _, controllers, path in (line.split(":", 2) for line in _MEMBERSHIPS.read_text().splitlines()):
            if controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
    return [_CGROUPS / controller / group for group in (own, *own.parents)]
