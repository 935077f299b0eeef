"""A thread count for some compiled code alone. A back end reads it as it compiles, and the code keeps it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

chosen_threads: ContextVar[int | None] = ContextVar("chosen_threads", default=None)
"""None leaves the count to the back end."""


@contextmanager
def compiling_for_threads(count: int | None) -> Iterator[None]:
    token = chosen_threads.set(count)
    try:
        yield
    finally:
        chosen_threads.reset(token)
