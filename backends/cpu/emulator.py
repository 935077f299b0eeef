"""Runs a lowered program on the loop IR's interpreter, so that any machine's schedules can be checked on any host.

`run` finds every temporary by its offset in one workspace. On its way into a kernel, such a pointer is exchanged for
one that reaches only its own buffer, which starts out unwritten and is so again once another has taken its place.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from graphc.errors import UnsupportedError
from graphc.execution import Executable
from graphc.ir import BOOL, Array, Graph, Node, TensorType, evaluate
from graphc.rewrite import register_backend
from graphc.target import Target

from ..loops.interpreter import Datum, Definition, ExecutionError, Interpreter
from ..loops.ir import Value
from ..loops.pointers import NULL, POINTER_BYTES, Allocation, Pointer, allocate, read_only
from ..loops.statements import walk
from ..loops.verifier import verify
from ..memory.regions import Buffer
from ..memory.steps import Branch, Launch, Repeat, Step, While
from .lowering import Scheduler, lower
from .program import Failure, Program
from .run import INTERRUPTED, PARALLEL

__all__ = ["Emulator", "emulate"]


class Emulator(Executable):
    def __init__(self, graph: Graph, program: Program) -> None:
        super().__init__(graph)
        verify(program.functions)
        _refuse_imports(program)
        self._program = program

    def __call__(self, *inputs: Array) -> list[Array]:
        graph, program = self.graph, self._program
        constants = evaluate(program.constants, dict(zip(graph.inputs, inputs, strict=True)))
        outputs = [allocate(f"output {i}", node.tensor_type.nbytes) for i, node in enumerate(graph.outputs)]
        arguments = _table([*_stored("input", graph.inputs, inputs), *outputs])
        arena = _Arena(program)
        status = _ProgramInterpreter(program, arena).call(
            "run", arguments, _table(_stored("constant", program.constants, constants)), arena.workspace, NULL
        )
        assert isinstance(status, np.int64)
        if status:
            numbers = np.frombuffer(arena.workspace.allocation.data, np.int64, 2)
            raise Failure.of(program.checks[status - 1]).error(*numbers.tolist())
        return [_result(pointer.allocation, node.tensor_type) for pointer, node in zip(outputs, graph.outputs)]

    def listing(self, stage: str) -> str | None:
        return str(self._program) if stage == "loops" else None


def emulate(graph: Graph, target: Target | None = None, scheduler: Scheduler | None = None) -> Emulator:
    return Emulator(graph, lower(graph, target, scheduler))


class _Arena:
    """Which buffers hold a place in the workspace now."""

    def __init__(self, program: Program) -> None:
        self.workspace = allocate("the arena", program.arena_bytes)
        self._offsets = program.offsets
        self._tenants: dict[Buffer, Allocation] = {}

    def confine(self, pointer: Pointer, buffer: Buffer) -> Pointer:
        """The same address, in an allocation of the buffer's own. Those outside the arena have one already."""
        if pointer.allocation is not self.workspace.allocation:
            return pointer
        tenant = self._tenants.get(buffer) or self._admit(buffer)
        return Pointer(tenant, pointer.address - self._offsets[buffer], 0, buffer.nbytes)

    def _admit(self, buffer: Buffer) -> Allocation:
        place = self.workspace.plus(self._offsets[buffer]).span(buffer.nbytes)
        for other in list(self._tenants):
            if max(place.start, self._offsets[other]) < min(place.stop, self._offsets[other] + other.nbytes):
                self._tenants.pop(other).written = bytearray(other.nbytes)
        data = memoryview(self.workspace.allocation.data)[place]
        self._tenants[buffer] = Allocation(f"the arena's buffer at {place.start}", data, bytearray(buffer.nbytes))
        return self._tenants[buffer]


class _ProgramInterpreter(Interpreter):
    """Knows which step each call and each load of a flag in `run` stands for, and so which buffers it may reach."""

    def __init__(self, program: Program, arena: _Arena) -> None:
        (run,) = (function for function in program.functions if function.name == "run")
        sites = [each for each in walk(run.body) if isinstance(each, Value) and _is_site(each)]
        self._accesses = dict(zip(sites, _accesses(program.steps), strict=True))
        self._arena = arena
        self._launches: Iterator[Launch] = iter(())
        super().__init__(program.functions, {PARALLEL: self._parallel, INTERRUPTED: lambda: np.int64(0)})

    def define(self, value: Value) -> Definition:
        definition, access = super().define(value), self._accesses.get(value)
        if isinstance(access, Buffer):
            return lambda pointer: definition(self._arena.confine(pointer, access))
        if access is not None:
            return partial(self._launch, access)
        return self._kernel if _is_site(value) and value.op == "call" else definition

    def _launch(self, launches: list[Launch], name: str, *arguments: Pointer) -> Datum:
        self._launches = itertools.cycle(launches)  # each task calls them in turn
        return self.call(name, *arguments) if name == PARALLEL else self._kernel(name, *arguments)

    def _kernel(self, name: str, *arguments: Pointer) -> Datum:
        buffers = next(self._launches).buffers
        own = [self._arena.confine(p, buffer.root).narrowed(buffer.nbytes) for p, buffer in zip(arguments, buffers)]
        return self.call(name, *own, *arguments[len(own) :])

    def _parallel(self, pool: Pointer, task: str, context: Pointer, count: np.int64, pieces: np.int64) -> None:
        """The finest cut, backwards, so that a task which needs an earlier one finds nothing written."""
        for number in reversed(np.arange(count)):
            self.call(task, context, number, number + 1)


def _is_site(value: Value) -> bool:
    return value.args[0].detail != INTERRUPTED if value.op == "call" else value.op == "load" and value.dtype == BOOL


def _accesses(steps: Sequence[Step]) -> Iterator[list[Launch] | Buffer]:
    """In the order of `run`'s text: the launches behind each call, and the buffer of each flag."""
    for step in steps:
        match step:
            case Launch():
                yield from [step.together] if step.parallel else ([each] for each in step.together)
            case Repeat():
                yield from _accesses(step.body)
            case Branch():
                yield from (step.flag.buffer.root, *_accesses(step.then), *_accesses(step.otherwise))
            case While():
                yield from (*_accesses(step.condition), step.flag.buffer.root, *_accesses(step.body))


def _refuse_imports(program: Program) -> None:
    known = {PARALLEL, INTERRUPTED, *(function.name for function in program.functions)}
    for statement in (each for function in program.functions for each in walk(function.body)):
        if isinstance(statement, Value) and statement.op == "call" and statement.args[0].detail not in known:
            raise UnsupportedError(f"the emulator runs no collectives or other C code: {statement.args[0].detail}")


def _stored(kind: str, nodes: Sequence[Node], arrays: Sequence[Array]) -> list[Pointer]:
    ordered = (np.asarray(array, node.dtype).transpose(node.tensor_type.order) for node, array in zip(nodes, arrays))
    return [read_only(f"{kind} {number}", array.tobytes()) for number, array in enumerate(ordered)]


def _table(pointers: Sequence[Pointer]) -> Pointer:
    table = allocate("a table of pointers", len(pointers) * POINTER_BYTES)
    for position, pointer in enumerate(pointers):
        table.plus(position * POINTER_BYTES).write_pointer(pointer)
    table.allocation.read_only = True
    return table


def _result(output: Allocation, type: TensorType) -> Array:
    if (byte := output.written.find(0)) >= 0:
        raise ExecutionError(f"byte {byte} of {output.name} was never written")
    stored = np.frombuffer(output.data, type.dtype).reshape([type.shape[axis] for axis in type.order])
    return type.store(stored.transpose(np.argsort(type.order)), copy=True)


register_backend("emulator", emulate)
