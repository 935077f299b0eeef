"""Every error that graphc raises on purpose, and the place in the user's code that it points to."""

import linecache
import os
from typing import NamedTuple

__all__ = [
    "BoundsError",
    "DTypeError",
    "GraphcError",
    "OpenSizeError",
    "Origin",
    "ParseError",
    "PassError",
    "ScheduleWarning",
    "ShapeError",
    "TraceError",
    "TraceWarning",
    "UnsupportedError",
    "VerifyError",
]


class Origin(NamedTuple):
    """Where a node came from: a line of Python, a name (a module path or an ONNX node), or both."""

    file: str = ""
    line: int = 0
    function: str = ""
    name: str = ""

    def __str__(self) -> str:
        place = f"{os.path.basename(self.file)}:{self.line} in {self.function}" if self.file else ""
        return f"{place} ({self.name})" if place and self.name else place or self.name

    def with_source(self) -> str:
        """The place, followed by the text of the line if it can be read."""
        # A loaded graph may name any file as an origin, and only Python source is to be quoted.
        is_source = self.file in linecache.cache or (self.file.endswith(".py") and os.path.isfile(self.file))
        source = linecache.getline(self.file, self.line).strip() if is_source else ""
        return f"{self}:  {source}" if source else str(self)


class GraphcError(Exception):
    """The base of graphc's errors. Its message ends with the user's line, where one is known."""

    origin: Origin | None = None
    failure = ""
    """The name of the check, if a call has failed one."""

    def __str__(self) -> str:
        message = super().__str__()
        return f"{message}\n  {self.origin.with_source()}" if self.origin else message


class ShapeError(GraphcError, ValueError):
    """Shapes, axes or attributes that do not fit an op."""


class DTypeError(GraphcError, TypeError):
    """A dtype that an op does not take."""


class BoundsError(GraphcError, IndexError):
    """An index outside its axis."""


class TraceError(GraphcError):
    """Code that cannot be recorded as a graph."""


class ParseError(GraphcError, ValueError):
    """Text or a file that cannot be read. For `.gir` text it has the place, counted from 1, and the reason apart."""

    file: str | None = None
    line: int | None = None
    column: int | None = None
    reason: str | None = None


class VerifyError(GraphcError):
    """A graph that breaks a rule of the IR."""


class PassError(GraphcError):
    """A pipeline that names no known pass, or a pass that misbehaves."""


class UnsupportedError(GraphcError, NotImplementedError):
    """A valid request that graphc cannot carry out."""


class OpenSizeError(TraceError, UnsupportedError):
    """A size that is known only at run time, where a fixed number is needed."""


class TraceWarning(UserWarning):
    """A trace that is right, but will be slower than its author hopes."""


class ScheduleWarning(UserWarning):
    """Stored schedules that do not apply. The cost model's are used."""
