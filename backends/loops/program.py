"""A lowered graph: kernel launches under structured control flow, and the one function that runs them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from graphc.ir import BOOL, INT64, Node

from .builder import Builder
from .index import Var
from .ir import POINTER, Function, Value
from .kernel import Launch
from .point import index_value
from .storage import Buffer, Region, Space

PARALLEL = "graphc_parallel"
"""`(pool, task, context, count)` calls `task(context, begin, end)` for ranges that cover `range(count)`."""

_BYTE = np.dtype(np.uint8)


@dataclass
class Repeat:
    counter: Var
    body: list["Step"]


@dataclass
class Branch:
    flag: Region
    then: list["Step"]
    otherwise: list["Step"]


@dataclass
class While:
    condition: list["Step"]
    flag: Region
    body: list["Step"]


Step: TypeAlias = Launch | Repeat | Branch | While


def inner_steps(step: Step) -> Sequence[Step]:
    match step:
        case Repeat():
            return step.body
        case Branch():
            return [*step.then, *step.otherwise]
        case While():
            return [*step.condition, *step.body]
    return ()


def launches(steps: Sequence[Step]) -> Iterator[Launch]:
    for step in steps:
        yield from [step] if isinstance(step, Launch) else launches(inner_steps(step))


def cycles_of(steps: Sequence[Step]) -> float:
    def cycles(step: Step) -> float:
        if isinstance(step, Launch | While):
            return step.cycles if isinstance(step, Launch) else math.inf
        return cycles_of(inner_steps(step)) * (step.counter.extent if isinstance(step, Repeat) else 1)

    return sum(map(cycles, steps))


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
    checks: list[Node] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.functions.append(_RunWriter(self).function)

    @property
    def is_parallel(self) -> bool:
        return any(launch.tasks > 1 for launch in launches(self.steps))

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.functions)) + "\n"


class _RunWriter:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._names: dict[str, str] = {}
        self._builder = builder = Builder("run", INT64, exported=True)
        self._arguments, self._constants, self._workspace, self._pool = (builder.param(POINTER) for _ in range(4))
        most = max((len(launch.buffers) for launch in launches(program.steps) if launch.tasks > 1), default=0)
        self._context = builder.scratch(most * POINTER.itemsize)
        self._steps(program.steps)
        self.function = builder.finish(0)

    def _pointer(self, buffer: Buffer) -> Value:
        builder = self._builder
        if buffer.parent and buffer.start:
            return builder.offset(self._pointer(buffer.parent), index_value(builder, buffer.start), _BYTE)
        if buffer.space is Space.ARENA:
            return builder.offset(self._workspace, self._program.offsets[buffer], _BYTE)
        table = self._arguments if buffer.space is Space.ARGUMENT else self._constants
        return builder.load(builder.offset(table, buffer.number, POINTER), POINTER)

    def _flag(self, region: Region) -> Value:
        return self._builder.load(self._builder.offset(self._pointer(region.buffer), region.offset, BOOL), BOOL)

    def _steps(self, steps: Sequence[Step]) -> None:
        builder = self._builder
        for step in steps:
            match step:
                case Launch():
                    self._launch(step)
                case Repeat(counter, body):
                    with builder.loop(0, counter.extent) as counter.value:
                        self._steps(body)
                case Branch(flag, then, otherwise):
                    with builder.when(self._flag(flag)):
                        self._steps(then)
                    with builder.otherwise():
                        self._steps(otherwise)
                case While(condition, flag, body):
                    with builder.forever():
                        self._steps(condition)
                        builder.leave_if(~self._flag(flag))
                        self._steps(body)

    def _launch(self, launch: Launch) -> None:
        builder, name = self._builder, self._defined(launch)
        pointers = [self._pointer(buffer) for buffer in launch.buffers]
        if launch.tasks > 1:
            for position, pointer in enumerate(pointers):
                builder.store(builder.offset(self._context, position, POINTER), pointer)
            builder.call(PARALLEL, self._pool, builder.symbol(f"{name}_task"), self._context, launch.tasks)
        elif launch.check is None:
            builder.call(name, *pointers)
        else:
            self._program.checks.append(launch.check)
            with builder.when(builder.call(name, *pointers, result=BOOL), unlikely=True):
                builder.finish(len(self._program.checks))

    def _defined(self, launch: Launch) -> str:
        """Equal kernels are compiled once."""
        function, text = launch.function, str(launch.function)
        if text not in self._names:
            function.name = self._names[text] = f"kernel{len(self._names)}"
            self._program.functions.append(function)
            if launch.tasks > 1:
                function.inline = True
                self._program.functions.append(_task(function.name, len(launch.buffers)))
        return self._names[text]


def _task(kernel: str, buffers: int) -> Function:
    builder = Builder(f"{kernel}_task")
    context, begin, end = builder.param(POINTER), builder.param(INT64), builder.param(INT64)
    pointers = [builder.load(builder.offset(context, position, POINTER), POINTER) for position in range(buffers)]
    builder.call(kernel, *pointers, begin, end)
    return builder.finish()
