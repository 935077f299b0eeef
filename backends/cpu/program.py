"""A lowered graph."""

from dataclasses import dataclass
from typing import NamedTuple

from graphc.errors import GraphcError, Origin
from graphc.ir import Node
from graphc.ops.failures import failure_error
from graphc.ops.indexing import bounds_error
from graphc.target import Target

from ..loops.printer import format_function
from ..memory.regions import Buffer
from ..memory.steps import Step, launches
from .run import RunWriter


class Check(NamedTuple):
    """What is needed of a `check_index` node to report its failure."""

    size: int
    failure: str
    origin: Origin | None

    @staticmethod
    def of(node: Node) -> "Check":
        return Check(node.attrs.size, node.attrs.failure, node.origin)

    def error(self, index: int) -> GraphcError:
        error = failure_error(self.failure) if self.failure else bounds_error(index, self.size)
        error.origin = self.origin
        return error


@dataclass
class Program:
    """`run(arguments, constants, workspace, pool)` returns 0, or one more than the number of the check that failed.

    `arguments` points to the inputs and then the outputs. The index that failed a check starts the workspace.
    """

    steps: list[Step]
    constants: list[Node]
    """Nodes of the prologue, to be stored in their formats."""
    offsets: dict[Buffer, int]
    arena_bytes: int
    target: Target
    clocks: Buffer | None = None
    """For profiling: where each launch adds up its nanoseconds and its calls."""

    def __post_init__(self) -> None:
        self._choose_parallel()
        written = RunWriter(self.steps, self.offsets, self.target, self.clocks)
        self.functions, self.checks = written.functions, written.checks
        self._schedules = written.schedules

    def _choose_parallel(self) -> None:
        """A small kernel uses threads too if they wrote what it reads: moving that costs more than a barrier."""
        costs, spread = self.target.costs, set[Buffer]()
        for launch in launches(self.steps):
            follows = sum(buffer.nbytes for buffer in launch.reads if buffer.root in spread) >= costs.migration_bytes
            launch.parallel = launch.tasks > 1 and (launch.cycles >= costs.parallel_kernel or follows)
            written = {buffer.root for buffer in launch.writes}
            spread.update(written) if launch.parallel else spread.difference_update(written)

    @property
    def is_parallel(self) -> bool:
        return any(launch.parallel for launch in launches(self.steps))

    def __str__(self) -> str:
        headings = {function: f"# schedule: {schedule}\n" for function, schedule in self._schedules.items() if schedule}
        return "\n\n".join(headings.get(function, "") + format_function(function) for function in self.functions) + "\n"
