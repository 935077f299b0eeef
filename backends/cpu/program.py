"""A lowered graph."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from graphc.errors import GraphcError, Origin
from graphc.ir import Graph, Node
from graphc.ir.sizes import Assumptions, Condition, assuming, hint, is_open, is_unbounded
from graphc.ops.failures import failure_error
from graphc.ops.indexing import bounds_error
from graphc.ops.open_sizes import broken_condition
from graphc.target import Target

from ..loops.index import varies
from ..loops.printer import format_function
from ..memory.regions import Buffer
from ..memory.steps import Bind, Launch, Regime, Step, cycles_of, launches, launches_in_context, spread_loops
from .measure import SizeTable, measure_function
from .run import Check, RunWriter
from .strides import DENSE, Strides

_COLD_CYCLES = 1000
"""A driver without loops is not optimized if the kernels take this long for each of its instructions."""


class Failure(NamedTuple):
    """What is needed of a check to report that it failed."""

    size: int
    failure: str
    origin: Origin | None
    condition: Condition | None

    @staticmethod
    def of(check: Check) -> "Failure":
        attrs = check.node.attrs
        return Failure(attrs.get("size", 0), attrs.get("failure", ""), check.node.origin, check.condition)

    def error(self, first: int, second: int) -> GraphcError:
        """Takes the two words that the workspace starts with."""
        if self.condition is not None:
            error: GraphcError = broken_condition(self.condition, first, second)
        else:
            size = second if is_open(self.size) else self.size
            error = failure_error(self.failure) if self.failure else bounds_error(first, size)
        error.origin = self.origin
        return error


@dataclass
class Program:
    """`run(arguments, constants, workspace, pool)` returns 0, or one more than the number of the check that failed.

    `arguments` points to the inputs and then the outputs. The index that failed a check starts the workspace.
    With open sizes `run` also takes a size table that `measure` has completed; `offsets` and `arena_bytes` are then
    those for the hints.
    """

    steps: list[Step]
    constants: list[Node]
    """Nodes of the prologue, to be stored in their formats."""
    offsets: dict[Buffer, int]
    arena_bytes: int
    target: Target
    clocks: Buffer | None = None
    """For profiling: where each launch adds up its `CLOCK_WORDS`."""
    open_graph: Graph | None = None
    assumptions: Assumptions | None = None
    """Both are given if there are open sizes."""
    strides: Strides = DENSE

    def __post_init__(self) -> None:
        self.sizes = SizeTable(self.open_graph, self.strides.hints) if self.open_graph else None
        with assuming(self.assumptions) as assumptions:
            self._choose_parallel()
            if self.sizes:
                self.sizes.offsets = {buffer: self.sizes.reserve(1) for buffer in self.offsets}
            written = RunWriter(self.steps, self.offsets, self.target, self.clocks, self.sizes)
            self.functions, self.checks = written.functions, written.checks
            if self.sizes:
                self.functions.append(measure_function(self.sizes, assumptions, self.steps, self.offsets))
            if all(isinstance(step, Launch | Regime | Bind) for step in self.steps):
                cycles = cycles_of(self.steps)
                for function in self.functions:
                    function.is_cold = function.exported and function.instructions * _COLD_CYCLES < cycles
        self._schedules = written.schedules

    def _choose_parallel(self) -> None:
        """A small kernel uses threads too if they wrote what it reads: moving that costs more than a barrier."""
        costs, spread = self.target.costs, set[Buffer]()
        for launch in launches_in_context(self.steps):
            moved = sum(hint(buffer.nbytes) for buffer in launch.reads if buffer.root in spread)
            worth = max(launch.cycles / costs.parallel_kernel, moved / costs.migration_bytes)
            launch.parallel = varies(launch.tasks) and (worth >= 1 or is_unbounded(launch.work))
            launch.parallel_from = hint(launch.work) / worth if worth else math.inf
            written = {buffer.root for buffer in launch.writes}
            spread.update(written) if launch.parallel and worth >= 1 else spread.difference_update(written)
        for launch in launches(list(spread_loops(self.steps))):
            launch.parallel = False

    @property
    def is_parallel(self) -> bool:
        return any(launch.parallel for launch in launches(self.steps)) or any(spread_loops(self.steps))

    def __str__(self) -> str:
        headings = {function: f"# schedule: {schedule}\n" for function, schedule in self._schedules.items() if schedule}
        return "\n\n".join(headings.get(function, "") + format_function(function) for function in self.functions) + "\n"
