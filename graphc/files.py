"""Writing files so that a failure loses nothing."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphc.errors import GraphcError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a temporary path to write to. If the block ends well, that file takes the place of `path` in one step.

    A pipe or a device has no contents to lose, and is written to directly.
    """
    target = Path(os.path.realpath(path))
    temporary = hidden_beside(target)
    try:
        if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
            yield Path(path)
            return
        temporary.touch(exist_ok=False)
        yield temporary
        flush_to_disk(temporary)
        if target.is_file():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        raise GraphcError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def hidden_beside(path: Path) -> Path:
    """A fresh name in the same folder, with the same suffix."""
    return path.with_name(f".{secrets.token_hex(8)}{path.suffix}")


def flush_to_disk(path: Path) -> None:
    if path.is_file():
        with open(path, "rb+") as file:
            os.fsync(file.fileno())
