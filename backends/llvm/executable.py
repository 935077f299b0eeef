"""A graph as machine code in this process."""

import functools
import math
import operator
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NoReturn

from graphc.errors import GraphcError
from graphc.execution import CallPlan, Executable, KernelListing, Profile, plain_plan, timed
from graphc.execution.compiled import compiling
from graphc.execution.schedules import Schedules
from graphc.execution.threads import chosen_threads, compiling_for_threads
from graphc.ir import Array, Graph
from graphc.ir.limits import MAX_BYTES
from graphc.ir.signature import check_conditions, describe_sizes, requirements, sizes_of_call
from graphc.locks import cached_property
from graphc.target import Target, current_target, host_target
from graphc.target.cpus import runs_here, within_host

from ..cpu.listing import list_kernels
from ..cpu.lowering import lower
from ..cpu.measure import ENDLESS, MEASURE
from ..cpu.plugins import Scheduler
from ..cpu.program import Failure, Program
from ..cpu.runtime.constants import BackgroundPacker, Constants
from ..cpu.runtime.cores import thread_count
from ..cpu.runtime.memory import SpareWorkspace
from ..cpu.runtime.table import NO_WORKSPACE, Header, Table
from ..cpu.schedules.stored import StoredSchedules, warn_of_strangers
from ..cpu.strides import DENSE, Strides
from ..kernels.registry import LOWERINGS, Standalone
from ..loops.foreign import foreign_address
from .artifact import Artifact, build_artifact, compile_program
from .emit import emit_module
from .jit import Library, compile_assembly
from .kernels import ModuleCompiler
from .object_file import object_file
from .profiler import profile
from .runtime import runtime
from .strided import StridedPrograms, StridedTables
from .tuning import Search


class NativeExecutable(Executable):
    object_file = staticmethod(object_file)
    calls_lapack = takes_schedules = True

    def __init__(
        self,
        graph: Graph,
        target: Target | None = None,
        artifact: Artifact | None = None,
        *,
        scheduler: Scheduler | None = None,
        schedules: Schedules | None = None,
        strides: Strides = DENSE,
    ) -> None:
        super().__init__(graph)
        self._target, threads = target or within_host(current_target()), thread_count()
        self._scheduler = scheduler = scheduler or StoredSchedules.of(schedules, self._target)
        self._strides = strides
        self._stable = [position for position, node in enumerate(graph.inputs) if node.attrs.stable]
        with BackgroundPacker(graph) as packer:
            self._artifact = artifact or build_artifact(graph, self._target, threads, scheduler, packer.begin, strides)
        if schedules and isinstance(scheduler, StoredSchedules):
            warn_of_strangers(schedules, self._artifact.kernel_names, graph.name)
        recompile = functools.partial(_for_strides, graph, self._target, scheduler, chosen_threads.get())
        self._strided = None if artifact or strides.inputs else StridedPrograms(graph, recompile)
        self._threads = threads if self._artifact.is_parallel else 1
        self._on_failure = functools.partial(_raise_failure, self._artifact.checks)
        self._plan = plain_plan(graph, bare=False)
        self._plain_plans: dict[CallPlan, CallPlan] = {}
        self._workspace = SpareWorkspace(0 if self._artifact.size_words else self.arena_bytes)
        self._bound: tuple[Constants, dict[CallPlan, Table]] | None = None
        if not self._stable:
            self._bind({})

    @property
    def arena_bytes(self) -> int:
        """With open sizes, for their hints."""
        return self._artifact.arena_bytes

    @property
    def constant_bytes(self) -> int:
        """The size of the weights as the kernels read them."""
        return sum(node.tensor_type.nbytes for node in self._artifact.constants)

    @property
    def strided_programs(self) -> list["NativeExecutable"]:
        """Those that have been compiled so far, for arguments that are not dense."""
        return list(self._strided.programs) if self._strided else []

    def can_overwrite(self, pair: tuple[int, int]) -> bool:
        """Whether an output may be written over an input."""
        return pair[1] in self._artifact.overwritable.get(pair[0], ())

    @cached_property
    def _library(self) -> Library:
        if not runs_here(self._target):
            raise GraphcError(f"code for {self._target.cpu} cannot run on this {host_target().cpu}; unset GRAPHC_CPU")
        rows = (LOWERINGS.get(op) for op in {node.op for node in self.graph.walk()})
        imports = {name: at for row in rows if isinstance(row, Standalone) for name, at in row.symbols().items()}
        imports |= {symbol: foreign_address(symbol) for symbol in self._artifact.foreign}
        with timed("link"):
            try:
                return Library(
                    self._artifact.objects,
                    ["run", *[MEASURE] * bool(self._artifact.size_words)],
                    runtime().symbols | imports,
                )
            except RuntimeError as error:
                raise GraphcError("cannot link the code; LLVM has printed the functions that it lacks") from error

    def _bind(self, stable: Mapping[int, Array]) -> tuple[Constants, dict[CallPlan, Table]]:
        bound = self._bound
        if bound is None or not all(map(operator.is_, bound[0].stable.values(), stable.values())):
            with timed("weights"):
                bound = self._bound = Constants(self.graph, self._artifact.constants, stable), {}
        return bound

    def constants(self, stable: Mapping[int, Array]) -> Constants:
        return self._bind(stable)[0]

    def __call__(self, *inputs: Array) -> list[Array]:
        return self._call(self._plan, inputs)

    def run_for(self, plan: CallPlan, *inputs: Array) -> list[Array]:
        if plan not in self._plain_plans:
            plain = plain_plan(self.graph, bare=False)
            plain.copied_back, plain.any_order = plan.copied_back, plan.any_order
            self._plain_plans[plan] = plain
        return self._call(self._plain_plans[plan], inputs)

    def _call(self, plan: CallPlan, inputs: Sequence[Array]) -> list[Array]:
        bound = self._bind({position: inputs[position] for position in self._stable})
        return list(self._entry(plan, functools.partial(_reject, self.graph), *bound)(*inputs))

    def entry(self, plan: CallPlan, otherwise: Callable[..., object]) -> Callable[..., object]:
        if self._bound is None or not runs_here(self._target):
            return otherwise
        return self._entry(plan, otherwise, *self._bound)

    def _entry(
        self, plan: CallPlan, otherwise: Callable[..., object], constants: Constants, tables: dict[CallPlan, Table]
    ) -> Callable[..., Any]:
        if plan not in tables:
            chain = self._strided and StridedTables(self._strided, plan, constants.stable, self._homes(plan))
            tables[plan] = self.table(plan, constants, chain.address if chain else 0, chain)
        return runtime().entry(tables[plan], otherwise)

    def _homes(self, plan: CallPlan) -> dict[int, int]:
        strides, pairs = self._strides, filter(self.can_overwrite, plan.copied_back.items())
        return {output: at for output, at in pairs if at not in strides.inputs or output in strides.homes}

    def table(self, plan: CallPlan, constants: Constants, strided: int, *kept: object) -> Table:
        library = self._library
        program = {
            Header.RUN: library["run"],
            Header.MEASURE: library[MEASURE] if self._artifact.size_words else 0,
            Header.SIZE_WORDS: self._artifact.size_words,
            Header.CONSTANTS: constants.address,
            Header.SPARE_WORKSPACE: self._workspace.address,
            Header.WORKSPACE_BYTES: self.arena_bytes,
            Header.POOL: runtime().pool(self._threads),
            Header.CYCLES: math.ceil(min(self._artifact.cycles, ENDLESS)),
            Header.ON_FAILURE: id(self._on_failure),
            Header.STRIDED: strided,
        }
        kept = *kept, library, constants, self._workspace, self._on_failure, self.graph  # which holds the callbacks
        return Table(plan, self.graph, constants.stable, self._homes(plan), program, self._strides, *kept)

    def profile(self, *inputs: Array) -> Profile:
        return profile(self.graph, lower(self.graph, self._target, self._scheduler), inputs, _loaded)

    def kernels(self) -> list[KernelListing]:
        program = lower(self.graph, self._target, self._scheduler, self._strides, threads=self._threads)
        return list_kernels(program)

    def tune(
        self, inputs: Sequence[Array], is_right: Callable[[Sequence[Array]], bool]
    ) -> Generator[Schedules, None, None]:
        start = self._scheduler.schedules if isinstance(self._scheduler, StoredSchedules) else {}
        return Search(self.graph, self._target, inputs, is_right, _loaded, start).steps()

    def listing(self, stage: str) -> str | None:
        if stage not in ("loops", "llvm", "asm"):
            return None
        program = lower(self.graph, self._target, self._scheduler, self._strides, threads=self._threads)
        if stage == "loops":
            return str(program)
        text = emit_module(program.functions, self._target)
        return text if stage == "llvm" else compile_assembly(text, self._target)


def _loaded(graph: Graph, program: Program, compiler: ModuleCompiler | None = None) -> Executable:
    with compiling(graph.name):
        artifact = compile_program(program, len(graph.inputs), compiler or ModuleCompiler(program.target, 1))
        return NativeExecutable(graph, program.target, artifact)


def _for_strides(
    graph: Graph, target: Target, scheduler: Scheduler | None, threads: int | None, strides: Strides
) -> NativeExecutable:
    with compiling_for_threads(threads):
        return NativeExecutable(graph, target, scheduler=scheduler, strides=strides)


def _raise_failure(checks: Sequence[Failure], status: int, first: int, second: int) -> NoReturn:
    if status == NO_WORKSPACE:
        raise MemoryError(f"Unable to allocate {first / 2**20:,.1f} MiB ({first} bytes) for the call's workspace")
    raise checks[status - 1].error(first, second)


def _reject(graph: Graph, *inputs: Array) -> NoReturn:
    if graph.symbols and all(getattr(x, "dtype", None) == node.dtype for x, node in zip(inputs, graph.inputs)):
        check_conditions(graph, requirements(graph), values := sizes_of_call(graph, [x.shape for x in inputs]))
        given = describe_sizes(graph, values, values) or "its sizes depend on values"
        raise MemoryError(f"{graph.name} would need more than {MAX_BYTES:,} bytes: {given}")
    raise GraphcError("the inputs are not arrays of the graph's dtypes and shapes")
