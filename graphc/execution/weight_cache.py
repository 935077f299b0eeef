"""Values that hold large arrays, such as packed weights, in a folder of the disk cache that has a bound of its own.

An entry is a checksum, a pickle, and the arrays' bytes, which are used where the file is mapped.
"""

import itertools
import mmap
import os
import pickle
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from graphc.errors import GraphcError

from . import disk_cache

LEAST_BYTES = 2**20
"""Less is kept with the code."""
_FOLDER, _DEFAULT_MEGABYTES = "weights", 2048
_ALIGNMENT, _CHECKSUM_BYTES = 64, 16
_DELAY_SECONDS = 0.05


def max_bytes() -> int:
    setting = os.environ.get("GRAPHC_WEIGHT_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise GraphcError(f"GRAPHC_WEIGHT_CACHE_MB must be a whole number of megabytes, not {setting!r}")
    return int(setting) * 2**20


def write(key: str, head: bytes, buffers: Sequence[memoryview]) -> None:
    """The buffers must never change, since a thread writes them later."""
    if (nbytes := sum(buffer.nbytes for buffer in buffers)) < LEAST_BYTES:
        disk_cache.write(key, pickle.dumps((head, list(map(bytes, buffers)))))
    elif nbytes <= (limit := max_bytes()) and (directory := disk_cache.folder(_FOLDER)):
        with suppress(RuntimeError):  # no thread could be started
            arguments = key, head, buffers, directory, limit
            threading.Thread(target=_store, args=arguments, name="graphc weights", daemon=False).start()


def _store(key: str, head: bytes, buffers: Sequence[memoryview], directory: Path, limit: int) -> None:
    time.sleep(_DELAY_SECONDS)  # the call that waits for these weights comes first
    contents = pickle.dumps((head, [buffer.nbytes for buffer in buffers]))
    parts: list[bytes | memoryview] = [len(contents).to_bytes(8, "little"), contents]
    end = _CHECKSUM_BYTES + sum(map(len, parts))
    for buffer in buffers:
        parts += bytes(-end % _ALIGNMENT), buffer
        end = _aligned(end) + buffer.nbytes
    checksum = xxhash.xxh3_128(key.encode())
    for part in parts:
        checksum.update(part)
    disk_cache.store(key, directory, [checksum.digest(), *parts])
    disk_cache.trim(directory, limit)


def has(key: str) -> bool:
    """Whether there is a large entry, damaged or not."""
    return (directory := disk_cache.folder(_FOLDER)) is not None and disk_cache.path_of(key, directory).exists()


def read(key: str) -> tuple[bytes, Sequence[Any]] | None:
    """The head and the buffers."""
    if (small := disk_cache.read(key)) is not None:
        return pickle.loads(small)
    if not max_bytes() or (directory := disk_cache.folder(_FOLDER)) is None:
        return None
    try:
        with (path := disk_cache.path_of(key, directory)).open("rb") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError):  # the second for an empty file
        return None
    checksum, rest = xxhash.xxh3_128(key.encode()), mapped[_CHECKSUM_BYTES:]
    checksum.update(rest)
    if checksum.digest() != mapped[:_CHECKSUM_BYTES]:
        return None
    disk_cache.note_use(path)
    end = 8 + int.from_bytes(rest[:8], "little")
    head, sizes = pickle.loads(rest[8:end])
    starts = itertools.accumulate(map(_aligned, sizes), initial=_aligned(_CHECKSUM_BYTES + end))
    return head, [mapped[start : start + size] for start, size in zip(starts, sizes)]


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % _ALIGNMENT
