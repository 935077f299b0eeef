"""What a back end that can compile ahead of time offers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from graphc.ir import Graph, Node


class ObjectFile(NamedTuple):
    code: bytes
    workspace_bytes: int
    checks: Sequence[Node]
    """The `check_index` node behind each status, from 1 on."""
    target: str


@runtime_checkable
class WritesObjects(Protocol):
    def object_file(self, graph: Graph, symbol: str, triple: str | None, cpu: str | None) -> ObjectFile:
        """An object that exports `int symbol(inputs..., outputs..., workspace)`, for an optimized graph."""
