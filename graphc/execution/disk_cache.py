"""A folder of optimized graphs and compiled code. Any trouble with it only means that code is compiled again."""

import hashlib
import os
import secrets
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import numpy as np

MAX_BYTES = 256 * 2**20
_SUFFIX = ".graphc"
_BLOCK_BYTES = 4096
_WRITES_BETWEEN_TRIMS = 32

_is_suspended = ContextVar("is_suspended", default=False)


@contextmanager
def suspended() -> Iterator[None]:
    """For code and weights that are made only to be tried."""
    token = _is_suspended.set(True)
    try:
        yield
    finally:
        _is_suspended.reset(token)


def folder(name: str = "code") -> Path | None:
    """None if the cache is switched off, cannot be made, or could be written by someone else."""
    setting = os.environ.get("GRAPHC_CACHE_DIR")
    if _is_suspended.get():
        return None
    if setting == "" or not hasattr(os, "geteuid"):  # on Windows, a file's status does not say who may write it
        return None
    if setting is None:
        import platformdirs

        setting = platformdirs.user_cache_dir("graphc")
    path = Path(setting, name)
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except OSError:
        return None
    return path if status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) else None


@cache
def _versions() -> str:
    """The sources stand for the version of graphc, since people who experiment with a compiler edit it."""
    names = ["ir", "ops", "target", "analysis", "transforms", "rewrite", "execution", "quantization", "amp"]
    names += ["tracing/numpy", "onnx", "passes", "backends"]
    files = (
        file
        for root in sys.modules["graphc"].__path__
        for name in names
        for file in sorted(Path(root, name).rglob("*.py"))
    )
    stamps = [(file.name, (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    return hashlib.sha256(repr((np.__version__, sys.version, stamps)).encode()).hexdigest()


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr((_versions(), parts)).encode()).hexdigest()


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def path_of(key: str, directory: Path) -> Path:
    return directory / f"{key}{_SUFFIX}"


def note_use(path: Path) -> None:
    """What was used last is dropped last."""
    with suppress(OSError):
        os.utime(path)


def read(key: str) -> bytes | None:
    if (directory := folder()) is None:
        return None
    try:
        entry = (path := path_of(key, directory)).read_bytes()
    except OSError:
        return None
    note_use(path)
    checksum, contents = entry[:32], entry[32:]
    return contents if checksum == _checksum(key, contents) else None


def write(key: str, contents: bytes) -> None:
    if (directory := folder()) is None or len(contents) > MAX_BYTES // _WRITES_BETWEEN_TRIMS:
        return
    store(key, directory, [_checksum(key, contents), contents])
    if int(key, 16) % _WRITES_BETWEEN_TRIMS == 0:  # listing a large folder takes longer than a small compile
        trim(directory)


def store(key: str, directory: Path, parts: Iterable[bytes | memoryview]) -> None:
    """No fsync: an entry that a crash cuts short fails its checksum."""
    temporary = path_of(secrets.token_hex(8), directory)
    with suppress(OSError):
        try:
            with temporary.open("wb") as file:
                file.writelines(parts)
            temporary.replace(path_of(key, directory))
        finally:
            temporary.unlink(missing_ok=True)


def trim(directory: Path, limit: int = MAX_BYTES) -> None:
    entries = []
    for path in directory.glob(f"*{_SUFFIX}"):
        with suppress(OSError):
            entries.append((path.stat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += max(status.st_size, _BLOCK_BYTES)
        if total > limit:
            with suppress(OSError):
                path.unlink()
