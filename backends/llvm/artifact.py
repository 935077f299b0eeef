"""All that compiling a graph gives, in a form that the disk cache can keep.

Weights are not part of it. It holds recipes that make the kernels' constants from the graph's own, so one entry
serves every graph of the same structure.
"""

import pickle
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import llvmlite

from graphc import ops
from graphc.execution import disk_cache, timed
from graphc.execution.compiled import compiling
from graphc.execution.optimizing import describe, digest
from graphc.ir import OPS, Attrs, Graph, Literal, Node, ancestors, is_float
from graphc.ir.signature import assumptions_of, requirements
from graphc.ir.sizes import assuming
from graphc.target import Target

from ..cpu.lowering import lower
from ..cpu.plugins import Scheduler, has_plugins
from ..cpu.program import Failure, Program
from ..cpu.runtime.memory import release_free_memory
from ..cpu.schedules.stored import StoredSchedules
from ..cpu.strides import DENSE, Strides
from ..kernels.legalize import legalize
from ..loops.verifier import verify
from ..memory.arguments import overwritable_inputs
from ..memory.steps import cycles_of, launches
from .emit import emit_module
from .kernels import ModuleCompiler
from .runtime import machine_code

_MANY_MODULES = 8

_Recipe: TypeAlias = int | tuple[str, list[int], dict[str, object]]
"""One of the graph's constants by its number, or an op with its operands and attributes."""


class Artifact(NamedTuple):
    objects: list[bytes]
    arena_bytes: int
    is_parallel: bool
    cycles: float
    checks: list[Failure]
    constants: list[Node]
    overwritable: dict[int, frozenset[int]]
    """By output: the inputs that it may be written over."""
    size_words: int
    """The length of its size table, or 0 if it has no open sizes."""
    foreign: list[str]
    """The functions of other libraries that it calls."""
    kernel_names: frozenset[str] = frozenset()
    """Known only if schedules were stored."""


def build_artifact(
    graph: Graph,
    target: Target,
    threads: int,
    scheduler: Scheduler | None,
    lowered: Callable[[list[Node]], object],
    strides: Strides = DENSE,
) -> Artifact:
    """`lowered` is told the constants as soon as they are known, unless the cache has the artifact."""
    with timed("cache"):
        if graph.symbols:
            graph = graph.with_conditions(requirements(graph))
        with assuming(assumptions_of(graph)):
            graph, weights = legalize(graph), _Weights()
        description = describe(
            graph, weights.describe, lambda node: node.op in (ops.check_index, ops.with_sizes) and node.origin
        )
        stored = scheduler if isinstance(scheduler, StoredSchedules) else None
        settings = target, threads, repr(strides), stored and stored.schedules
        key = disk_cache.key_of(llvmlite.__version__, *settings, *description)
        cacheable = scheduler is stored and not has_plugins(node.op for node in graph.walk())
        if cacheable and (entry := disk_cache.read(key)) is not None:
            cached, recipes = pickle.loads(entry)
            return cached._replace(constants=weights.follow(graph, *recipes))
    with compiling(graph.name), ModuleCompiler(target, threads, keeps_kernels=not stored) as compiler:
        if not machine_code.cache_info().currsize:
            compiler.start(machine_code)
        with timed("lower"):
            program = lower(graph, target, scheduler, strides, compiler if cacheable else None, threads)
            if not cacheable:  # LLVM would answer their mistakes with a parse error, or an abort
                verify(program.functions)
        lowered(program.constants)
        artifact = compile_program(program, len(graph.inputs), compiler)
        artifact = artifact._replace(kernel_names=frozenset(stored.asked if stored else ()))
    if len(artifact.objects) > _MANY_MODULES:
        release_free_memory()
    if cacheable:
        with timed("cache"):
            recipes = weights.recipes(graph, program.constants)
            disk_cache.write(key, pickle.dumps((artifact._replace(constants=[]), recipes)))
    return artifact


def compile_program(program: Program, inputs: int, compiler: ModuleCompiler) -> Artifact:
    with timed("llvm"):
        own = compiler.module(emit_module(program.functions, program.target))
        modules = [own, *compiler.finish(launches(program.steps))]
    checks = list(map(Failure.of, program.checks))
    cycles, overwritable = cycles_of(program.steps), overwritable_inputs(program.steps, inputs)
    memory = program.constants, overwritable, program.sizes.words if program.sizes else 0
    objects, foreign = [each.code for each in modules], sorted({name for each in modules for name in each.foreign})
    return Artifact(objects, program.arena_bytes, program.is_parallel, cycles, checks, *memory, foreign)


class _Weights:
    """Numbers a graph's distinct constants."""

    def __init__(self) -> None:
        self._numbers: dict[Literal, int] = {}

    def describe(self, constant: Literal) -> object:
        """A lone number becomes part of the code, and indices decide which checks it has."""
        matters = constant.array.size == 1 or not is_float(constant.array.dtype)
        return self._numbers.setdefault(constant, len(self._numbers)), digest(constant) if matters else None

    def recipes(self, graph: Graph, constants: Sequence[Node]) -> tuple[list[_Recipe], list[int]]:
        steps: list[_Recipe] = []
        numbers = {node: number for number, node in enumerate(graph.inputs)}
        for node in ancestors(constants, stop=set(graph.inputs)):
            own = self._numbers.get(node.attrs.value) if node.op is ops.constant else None
            steps.append(
                (node.op.name, [numbers[operand] for operand in node.operands], dict(node.attrs))
                if own is None
                else own
            )
            numbers[node] = len(numbers)
        return steps, [numbers[node] for node in constants]

    def follow(self, graph: Graph, steps: Sequence[_Recipe], results: Sequence[int]) -> list[Node]:
        nodes, literals = list(graph.inputs), list(self._numbers)
        for step in steps:
            name, operands, attrs = ("constant", [], {"value": literals[step]}) if isinstance(step, int) else step
            nodes.append(Node(OPS[name], tuple(nodes[operand] for operand in operands), Attrs(attrs)))
        return [nodes[number] for number in results]
