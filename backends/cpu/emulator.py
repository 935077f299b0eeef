"""Runs a lowered program on the loop IR's interpreter, so that any machine's schedules can be checked on any host.

`run` finds every temporary by its offset in one workspace. On its way into a kernel, such a pointer is exchanged for
one that reaches only its own buffer, which starts out unwritten and is so again once another has taken its place.
With open sizes, `measure` runs first, and each buffer has the place and the size that it gives for this call.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

import numpy as np

from graphc.errors import UnsupportedError
from graphc.execution import Executable
from graphc.ir import INT64, Array, Graph, Node, TensorType, evaluate
from graphc.ir.signature import check_conditions, requirements, sizes_of_call
from graphc.ir.sizes import Dim, Symbol, greatest, is_open, substitute, upper_bound
from graphc.ir.sizes.polynomial import of_atom
from graphc.rewrite import register_backend
from graphc.target import Target

from ..loops.foreign import calls_foreign
from ..loops.interpreter import Datum, Definition, ExecutionError, Interpreter
from ..loops.ir import POINTER, Function, Value
from ..loops.pointers import NULL, POINTER_BYTES, Allocation, Pointer, allocate, read_only
from ..loops.statements import walk
from ..loops.verifier import verify
from ..memory.regions import Buffer
from ..memory.steps import Bind, Branch, Launch, Regime, Repeat, Step, While
from .lowering import lower
from .measure import MEASURE, TOO_LARGE, SizeTable, Summary
from .plugins import Scheduler
from .program import Failure, Program
from .run import INTERRUPTED, NEEDS_ROOM, PARALLEL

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
        weights, given = (
            _table(_stored("constant", program.constants, constants)),
            _stored("input", graph.inputs, inputs),
        )
        layout = _OpenLayout(program, program.sizes, inputs) if program.sizes else _Layout(program)
        status = NEEDS_ROOM
        while status == NEEDS_ROOM:
            layout.measure()
            types = layout.output_types(graph)
            outputs, arena = [allocate(f"output {i}", type.nbytes) for i, type in enumerate(types)], _Arena(layout)
            arguments = _table([*given, *outputs]), weights, arena.workspace, NULL, *layout.size_table
            status = int(_ProgramInterpreter(program, arena).call("run", *arguments))  # type: ignore[arg-type]
        if status:
            numbers = np.frombuffer(arena.workspace.allocation.data, np.int64, 2)
            raise Failure.of(program.checks[status - 1]).error(*numbers.tolist())
        return [_result(pointer.allocation, type) for pointer, type in zip(outputs, layout.output_types(graph))]

    def listing(self, stage: str) -> str | None:
        return str(self._program) if stage == "loops" else None


def emulate(graph: Graph, target: Target | None = None, scheduler: Scheduler | None = None) -> Emulator:
    return Emulator(graph, lower(graph, target, scheduler))


class _Layout:
    """Where the buffers of one call lie, and how large they are."""

    def __init__(self, program: Program) -> None:
        self.arena_bytes = program.arena_bytes
        self.offsets: Mapping[Buffer, int] = program.offsets
        self.size_table: list[Pointer] = []

    def measure(self) -> None:
        pass

    def value(self, size: Dim) -> int:
        return size

    def room(self, buffer: Buffer) -> int:
        """A part whose size changes from step to step is held to the bounds of its whole."""
        room = self.value(buffer.room)
        return self.room(buffer.parent) if is_open(room) and buffer.parent else room

    def output_types(self, graph: Graph) -> list[TensorType]:
        return [node.tensor_type for node in graph.outputs]


class _OpenLayout(_Layout):
    """Each capacity starts at 0, so that a program which needs room shows that it can start again."""

    def __init__(self, program: Program, table: SizeTable, inputs: Sequence[Array]) -> None:
        self._program, self._table = program, table
        self._given = sizes_of_call(table.graph, [np.shape(array) for array in inputs])
        self._values: dict[Symbol, int] = {}
        self.size_table = [pointer := allocate("the size table", table.words * INT64.itemsize)]
        self._words = np.frombuffer(pointer.allocation.data, INT64)
        sizes = [pair for position, word in table.inputs.items() for pair in enumerate(inputs[position].shape, word)]
        for word, size in [*sizes, *((word, 0) for word in table.capacities.values())]:
            pointer.plus(word * INT64.itemsize).write(np.int64(size).tobytes())

    def measure(self) -> None:
        table, words = self._table, self._words
        if status := Interpreter(self._program.functions, {}).call(MEASURE, *self.size_table):
            check_conditions(table.graph, requirements(table.graph), self._given)
            if status == TOO_LARGE:
                raise MemoryError(f"{table.graph.name} would need too much memory for these sizes")
            raise ExecutionError(f"measure refuses sizes that meet the requirements: {self._given}")
        self.arena_bytes = int(words[Summary.WORKSPACE_BYTES])
        self.offsets = {buffer: int(words[word]) for buffer, word in table.offsets.items()}
        self._values = self._given | {name: int(words[word]) for name, word in table.capacities.items()}

    def value(self, size: Dim) -> int:
        """The most that it can be within the capacities."""
        most = upper_bound(size, {name: of_atom(name) for name in self._table.capacities})
        return greatest(substitute(most, self._values), 0)

    def output_types(self, graph: Graph) -> list[TensorType]:
        """What there has to be room for; and after `run`, what has been written."""
        types = super().output_types(graph)
        for position, word in self._table.outputs.items():
            types[position] = types[position].with_shape(self._words[word : word + types[position].ndim].tolist())
        return types


class _Arena:
    """Which buffers hold a place in the workspace now."""

    def __init__(self, layout: _Layout) -> None:
        self.workspace = allocate("the arena", layout.arena_bytes)
        self.nbytes = cache(layout.room)
        self._offsets = layout.offsets
        self._tenants: dict[Buffer, Allocation] = {}

    def confine(self, pointer: Pointer, buffer: Buffer) -> Pointer:
        """The same address, in an allocation of the buffer's own. Those outside the arena have one already."""
        if pointer.allocation is not self.workspace.allocation:
            return pointer
        tenant = self._tenants.get(buffer) or self._admit(buffer)
        return Pointer(tenant, pointer.address - self._offsets[buffer], 0, self.nbytes(buffer))

    def _admit(self, buffer: Buffer) -> Allocation:
        place = self.workspace.plus(self._offsets[buffer]).span(nbytes := self.nbytes(buffer))
        for other in list(self._tenants):
            if max(place.start, self._offsets[other]) < min(place.stop, self._offsets[other] + self.nbytes(other)):
                self._tenants.pop(other).written = bytearray(self.nbytes(other))
        data = memoryview(self.workspace.allocation.data)[place]
        self._tenants[buffer] = Allocation(f"the arena's buffer at {place.start}", data, bytearray(nbytes))
        return self._tenants[buffer]


class _ProgramInterpreter(Interpreter):
    """Knows which step each call and each load of a flag in `run` stands for, and so which buffers it may reach."""

    def __init__(self, program: Program, arena: _Arena) -> None:
        (run,) = (function for function in program.functions if function.name == "run")
        sites = [each for each in walk(run.body) if isinstance(each, Value) and _is_site(each, run)]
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
        return self._kernel if _calls_kernel(value) else definition

    def _launch(self, launches: list[Launch], name: str, *arguments: Pointer) -> Datum:
        self._launches = itertools.cycle(launches)  # each task calls them in turn
        return self.call(name, *arguments) if name == PARALLEL else self._kernel(name, *arguments)

    def _kernel(self, name: str, *arguments: Pointer) -> Datum:
        buffers, arena = next(self._launches).buffers, self._arena
        own = [arena.confine(p, buffer.root).narrowed(arena.nbytes(buffer)) for p, buffer in zip(arguments, buffers)]
        return self.call(name, *own, *arguments[len(own) :])

    def _parallel(self, pool: Pointer, task: str, context: Pointer, count: np.int64, pieces: np.int64) -> None:
        """The finest cut, backwards, so that a task which needs an earlier one finds nothing written."""
        for number in reversed(np.arange(count)):
            self.call(task, context, number, number + 1)


def _calls_kernel(value: Value) -> bool:
    return value.op == "call" and value.args[0].detail != INTERRUPTED and not calls_foreign(value)


def _is_site(value: Value, run: Function) -> bool:
    """Besides flags, `run` loads only pointers and the words of its last parameter, the size table."""
    if value.op != "load" or value.dtype == POINTER:
        return _calls_kernel(value)
    base = value.args[0]
    while base.op == "offset":
        base = base.args[0]
    return base is not run.params[-1]


def _accesses(steps: Sequence[Step]) -> Iterator[list[Launch] | Buffer]:
    """In the order of `run`'s text: the launches behind each call, and the buffer of each flag."""
    for step in steps:
        match step:
            case Launch():
                yield from [step.together] if step.parallel else ([each] for each in step.together)
            case Repeat():
                yield from [step.going.buffer.root] if step.going else []
                yield from _accesses(step.body)
            case Bind():
                yield step.flag.buffer.root
            case Regime():
                yield from (*_accesses(step.then), *_accesses(step.otherwise))
            case Branch():
                yield from (step.flag.buffer.root, *_accesses(step.then), *_accesses(step.otherwise))
            case While():
                yield from (*_accesses(step.condition), step.flag.buffer.root, *_accesses(step.body))


def _refuse_imports(program: Program) -> None:
    known = {PARALLEL, *(function.name for function in program.functions)}
    for statement in (each for function in program.functions for each in walk(function.body)):
        if isinstance(statement, Value) and _calls_kernel(statement) and statement.args[0].detail not in known:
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
    if (byte := output.written.find(0, 0, type.nbytes)) >= 0:
        raise ExecutionError(f"byte {byte} of {output.name} was never written")
    stored = np.frombuffer(output.data, type.dtype, type.size).reshape([type.shape[axis] for axis in type.order])
    return type.store(stored.transpose(np.argsort(type.order)), copy=True)


register_backend("emulator", emulate, open_sizes=True)
