"""Writing files so that a failure loses nothing, and reading them while they are saved again."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from graphc.errors import GraphcError

T = TypeVar("T")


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


class Snapshot:
    """One version of a file that names others. A save must replace it before it changes or removes any of those."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = path.open("rb")  # while it is open, no other file can get its identity
        self._side: BinaryIO | None = None

    def read(self) -> bytes:
        return self.file.read()

    def side_file(self, path: Path) -> BinaryIO:
        """A file that this version names. It stays open until another is asked for, so later saves do not touch it."""
        if self._side is None or self._side.name != str(path):
            if self._side:
                self._side.close()
            self._side = path.open("rb")
            if self.is_replaced():
                raise GraphcError(f"{self.path} was replaced while it was being read")
        return self._side

    def is_replaced(self) -> bool:
        with suppress(OSError):
            return not os.path.samestat(os.fstat(self.file.fileno()), self.path.stat())
        return False

    def close(self) -> None:
        self.file.close()
        if self._side:
            self._side.close()


def read_snapshot(path: Path, read: Callable[[Snapshot], T]) -> T:
    """What `read` makes of one version of the file. If it fails because a save came between, it gets the new one."""
    while True:
        with closing(Snapshot(path)) as snapshot:
            try:
                return read(snapshot)
            except (GraphcError, OSError):
                if not snapshot.is_replaced():
                    raise


def hidden_beside(path: Path) -> Path:
    """A fresh name in the same folder, with the same suffix."""
    return path.with_name(f".{secrets.token_hex(8)}{path.suffix}")


def flush_to_disk(path: Path) -> None:
    if path.is_file():
        with open(path, "rb+") as file:
            os.fsync(file.fileno())
