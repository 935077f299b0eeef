"""A lowered graph."""

from dataclasses import dataclass

from graphc.ir import Node

from ..memory.in_place import choose_parallel
from ..memory.regions import Buffer
from ..memory.steps import Step, launches
from .run import RunWriter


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
    clocks: Buffer | None = None
    """For profiling: where each launch adds up its nanoseconds and its calls."""

    def __post_init__(self) -> None:
        choose_parallel(self.steps)
        written = RunWriter(self.steps, self.offsets, self.clocks)
        self.functions, self.checks = written.functions, written.checks

    @property
    def is_parallel(self) -> bool:
        return any(launch.parallel for launch in launches(self.steps))

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.functions)) + "\n"
