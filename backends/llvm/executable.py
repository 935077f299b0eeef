"""A graph as machine code in this process."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from graphc.errors import GraphcError
from graphc.execution import CallPlan, Executable, plain_plan
from graphc.ir import Array, Graph, Node, evaluate
from graphc.ops.failures import failure_error
from graphc.ops.indexing import bounds_error

from ..loops.lowering import lower
from ..loops.program import cycles_of
from .emit import emit_module
from .jit import Library, compile_assembly, compile_object
from .memory import SpareWorkspace, address_of, stored
from .pool import thread_count
from .runtime import runtime
from .table import Header, Table
from .target import Target, current_target, host_target, runs_here

_CYCLES_WITH_THE_GIL = 100_000


class _Binding:
    """The program's constants, worked out for one set of stable inputs."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], stable: dict[int, Array]) -> None:
        self.stable = stable
        known = {graph.inputs[position]: array for position, array in stable.items()}
        self._arrays = [stored(evaluate([node], known)[0], node.tensor_type) for node in nodes]
        self.pointers = np.array(list(map(address_of, self._arrays)), np.int64)
        self.tables: dict[CallPlan, Table] = {}


class NativeExecutable(Executable):
    def __init__(self, graph: Graph, target: Target | None = None) -> None:
        super().__init__(graph)
        self._target = target or current_target()
        program = lower(graph, self._target.machine)
        self.arena_bytes = program.arena_bytes
        self._code = compile_object(emit_module(program.functions, self._target), self._target)
        self._constants = program.constants
        self._threads = thread_count() if program.is_parallel else 1
        self._is_long = cycles_of(program.steps) > _CYCLES_WITH_THE_GIL
        self._on_failure = functools.partial(_raise_failure, program.checks)
        self._stable = [position for position, node in enumerate(graph.inputs) if node.attrs.stable]
        self._binding = None if self._stable else _Binding(graph, self._constants, {})
        self._plan = plain_plan(graph, bare=False)
        self._workspace = SpareWorkspace()

    @property
    def constant_bytes(self) -> int:
        """The size of the weights as the kernels read them."""
        return sum(node.tensor_type.nbytes for node in self._constants)

    @functools.cached_property
    def _library(self) -> Library:
        if not runs_here(self._target):
            raise GraphcError(f"code for {self._target.cpu} cannot run on this {host_target().cpu}; unset GRAPHC_CPU")
        return Library(self._code, ["run"], runtime().symbols)

    def __call__(self, *inputs: Array) -> list[Array]:
        binding, stable = self._binding, {position: inputs[position] for position in self._stable}
        if binding is None or not all(map(operator.is_, binding.stable.values(), stable.values())):
            binding = self._binding = _Binding(self.graph, self._constants, stable)
        return list(self._entry(self._plan, binding, _reject)(*inputs))

    def entry(self, plan: CallPlan, otherwise: Callable[..., object]) -> Callable[..., object]:
        if self._binding is None or not runs_here(self._target):
            return otherwise
        return self._entry(plan, self._binding, otherwise)

    def _entry(self, plan: CallPlan, binding: _Binding, otherwise: Callable[..., object]) -> Callable[..., Any]:
        library = self._library
        if plan not in binding.tables:
            program = {
                Header.RUN: library["run"],
                Header.CONSTANTS: address_of(binding.pointers),
                Header.SPARE_WORKSPACE: self._workspace.address,
                Header.WORKSPACE_BYTES: self.arena_bytes,
                Header.POOL: runtime().pool(self._threads),
                Header.RELEASES_GIL: self._is_long,
                Header.ON_FAILURE: id(self._on_failure),
            }
            binding.tables[plan] = Table(plan, self.graph, binding.stable, program)
        return runtime().entry(binding.tables[plan], otherwise, library, binding, self._workspace, self._on_failure)

    def listing(self, stage: str) -> str | None:
        if stage not in ("loops", "llvm", "asm"):
            return None
        program = lower(self.graph, self._target.machine)
        if stage == "loops":
            return str(program)
        text = emit_module(program.functions, self._target)
        return text if stage == "llvm" else compile_assembly(text, self._target)


def _raise_failure(checks: Sequence[Node], status: int, index: int) -> NoReturn:
    check = checks[status - 1]
    error = failure_error(check.attrs.failure) if check.attrs.failure else bounds_error(index, check.attrs.size)
    error.origin = check.origin
    raise error


def _reject(*inputs: Array) -> NoReturn:
    raise GraphcError("the inputs are not arrays of the graph's dtypes and shapes")
