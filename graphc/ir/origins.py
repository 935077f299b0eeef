"""Gives each new node its origin, and its place in the order of the program."""

import os
import sys
import sysconfig
from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache
from types import FrameType, TracebackType

from graphc.errors import GraphcError, Origin

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep

current_site: ContextVar[tuple[Origin | None, int | None]] = ContextVar("site", default=(None, None))


class building_at:
    """Nodes built, and errors raised, inside this context get `origin`."""

    __slots__ = ("_site", "_token")

    def __init__(self, origin: Origin | None, position: int | None = None) -> None:
        self._site = origin, position

    def __enter__(self) -> None:
        self._token = current_site.set(self._site)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        current_site.reset(self._token)
        if isinstance(error, GraphcError) and error.origin is None:
            error.origin = self._site[0]


class _Lineage(Origin):
    """An origin that also knows of composites. It equals the plain one, and `.gir` holds only that."""

    composites: tuple[str, ...] = ()
    spelled: str = ""
    steps: tuple[tuple[str, Origin | None], ...] = ()


def composites_of(origin: Origin | None) -> tuple[str, ...]:
    """The composites that a node with this origin is a piece of, outermost first."""
    return origin.composites if isinstance(origin, _Lineage) else ()


def as_piece_of(composites: tuple[str, ...], origin: Origin | None) -> Origin | None:
    if origin is None:
        return None
    lineage = _copied(origin)
    lineage.composites = composites
    return lineage


def as_spelled(composite: str, steps: Iterable[tuple[str, Origin | None]], origin: Origin | None) -> Origin | None:
    """For a composite that was written out. `steps` names ops of its definition, in order, each with its origin."""
    if origin is None:
        return None
    lineage = _copied(origin)
    lineage.spelled, lineage.steps = composite, tuple(steps)
    return lineage


def spelling_of(composite: str, origin: Origin | None) -> tuple[tuple[str, Origin | None], ...]:
    """The steps that `as_spelled` was given. Other ops that have come by the same origin have none."""
    return origin.steps if isinstance(origin, _Lineage) and origin.spelled == composite else ()


def _copied(origin: Origin) -> _Lineage:
    lineage = _Lineage(*origin)
    if isinstance(origin, _Lineage):
        vars(lineage).update(vars(origin))
    return lineage


def user_origin(name: str = "") -> Origin | None:
    """The innermost line on the stack that belongs to neither graphc, NumPy nor Python itself."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame and Origin(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, name)


def is_called_by_package() -> bool:
    """Whether that line is in an installed package."""
    return "-packages" in (user_origin() or Origin()).file


@cache
def is_library_file(file: str) -> bool:
    if file.startswith((_PACKAGE, "<frozen")) or f"-packages{os.sep}numpy{os.sep}" in file:
        return True
    return file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
