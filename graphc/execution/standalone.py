"""What a back end that can compile ahead of time offers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from graphc.ir import Graph, Node
from graphc.ir.signature import binding_axes
from graphc.ir.sizes import Condition, symbols_of

BAD_SIZES, TOO_LARGE = -1, -2
"""The statuses of a call whose open sizes are refused."""


class ObjectFile(NamedTuple):
    code: bytes
    workspace_bytes: int
    """It means nothing if there are open sizes."""
    checks: Sequence[Node]
    """The `check_index` or `with_sizes` node behind each status, from 1 on."""
    target: str
    conditions: Mapping[int, Condition] = {}
    """By the status of a `with_sizes` node: what did not hold."""


@runtime_checkable
class WritesObjects(Protocol):
    def object_file(self, graph: Graph, symbol: str, triple: str | None, cpu: str | None) -> ObjectFile:
        """An object that exports `int symbol(inputs..., outputs..., workspace)`, for an optimized graph.

        With open sizes, which come in the order of `binding_axes`, it exports these instead:

            int symbol(sizes..., inputs..., outputs..., a shape for each of reported_outputs..., workspace)
            int64_t workspace_symbol(sizes...)
            int shapes_symbol(sizes..., a shape for each of open_outputs...)
        """


def workspace_symbol(symbol: str) -> str:
    return f"{symbol.removesuffix('_run')}_workspace_bytes"


def shapes_symbol(symbol: str) -> str:
    return f"{symbol.removesuffix('_run')}_output_shapes"


def open_outputs(graph: Graph) -> list[int]:
    return [position for position, node in enumerate(graph.outputs) if node.tensor_type.is_open]


def reported_outputs(graph: Graph) -> list[int]:
    """The positions of those whose shapes depend on values."""
    given = binding_axes(graph).keys()
    return [position for position, node in enumerate(graph.outputs) if not symbols_of(*node.shape) <= given]
