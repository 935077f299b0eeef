"""What plug-ins have added to back ends, in terms that a tool can use without knowing any back end."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from graphc.ir import Op


class Extension(NamedTuple):
    kind: str
    """Such as "lowering", "scheduler" or "loop pass"."""
    name: str
    op: Op | None = None
    """The one op that it serves. Without one it has a say in every kernel, and can be left out."""
    left_out: Callable[[], AbstractContextManager[object]] = nullcontext


LISTERS: list[Callable[[], Iterable[Extension]]] = []
"""A back end that takes extensions adds a function that lists them, in the order in which they run."""


def extensions() -> list[Extension]:
    return [extension for lister in LISTERS for extension in lister()]
