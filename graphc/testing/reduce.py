"""Makes a failing case small, in nodes and in shapes."""

import time
from collections.abc import Callable
from contextlib import suppress

from graphc.errors import GraphcError
from graphc.ir import Array, Graph

from .resize import shrink_shapes
from .shrink import Case, shrink

SHRINKING_SECONDS = 25


def reduced(
    case: Case,
    fails: Callable[[Graph, list[Array]], object],
    *,
    seconds: float = SHRINKING_SECONDS,
    keeps_shapes: bool = False,
) -> Case:
    """The smallest case found within a time limit for which `fails` holds, as it must for `case`."""
    deadline, smallest = time.monotonic() + seconds, case

    def still_fails(graph: Graph, inputs: list[Array]) -> bool:
        nonlocal smallest
        if time.monotonic() > deadline:
            raise TimeoutError
        with suppress(GraphcError):  # that is some other failure
            if fails(graph, inputs):
                smallest = graph, inputs
                return True
        return False

    with suppress(TimeoutError, GraphcError):  # a graph that rejects its inputs has no values to be cut at
        for step in (shrink,) if keeps_shapes else (shrink, shrink_shapes, shrink):
            step(*smallest, still_fails)
    return smallest
