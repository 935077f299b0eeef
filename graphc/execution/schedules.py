"""The file of schedules that `graphc tune` writes, and the way in which it reaches a back end."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

from graphc.errors import GraphcError, ParseError, UnsupportedError
from graphc.files import replacing
from graphc.rewrite import find_backend

_FORMAT, _VERSION = "graphc schedules", 1


@dataclass(frozen=True)
class Schedules:
    cpu: str
    """The one that they were timed on."""
    kernels: Mapping[str, Any]
    """For each kernel's name: its schedule in the back end's terms, or None where the cost model's choice stands."""
    path: str = "the schedules"

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            data = json.loads(Path(path).read_bytes())
        except OSError as error:
            raise ParseError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise ParseError(f"{path} is damaged, or no file of schedules: {error}") from None
        match data:
            case {"format": format, "version": int(version)} if format == _FORMAT and version > _VERSION:
                raise ParseError(f"{path} has version {version} of the format, and this graphc reads up to {_VERSION}")
            case {"format": format, "version": 1, "cpu": str(cpu), "kernels": dict(kernels)} if format == _FORMAT:
                return cls(cpu, kernels, str(path))
        raise ParseError(f"{path} is damaged, or no file of schedules: it needs a format, a version, a cpu and kernels")

    def save(self, path: str | os.PathLike[str]) -> None:
        data = {"format": _FORMAT, "version": _VERSION, "cpu": self.cpu, "kernels": self.kernels}
        with replacing(path) as temporary:
            temporary.write_text(json.dumps(data, indent=1) + "\n")


SchedulesLike: TypeAlias = Schedules | str | os.PathLike[str] | None


class _ScheduledBackend(str):
    """A back end's name. It takes the schedules along to each compile that the name leads to."""

    schedules: Schedules


def with_schedules(backend: str, schedules: SchedulesLike) -> str:
    if schedules is None:
        return backend
    if not isinstance(schedules, Schedules | str | os.PathLike):
        raise GraphcError(f"schedules takes the path of a file that graphc tune wrote, not {type(schedules).__name__}")
    if not getattr(find_backend(backend), "takes_schedules", False):
        raise UnsupportedError(f"the {backend} back end takes no schedules")
    named = _ScheduledBackend(backend)
    named.schedules = schedules if isinstance(schedules, Schedules) else Schedules.load(schedules)
    return named


def options_of(backend: str) -> dict[str, Schedules]:
    """What the back end is to be given besides a graph."""
    return {"schedules": backend.schedules} if isinstance(backend, _ScheduledBackend) else {}
