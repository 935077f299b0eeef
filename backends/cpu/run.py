"""Writes `run`, the one function that takes a program's steps."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np

from graphc.ir import BOOL, INT32, INT64, Node
from graphc.target import Target

from ..loops.builder import Builder, Variable
from ..loops.ir import POINTER, Function, Value
from ..loops.printer import format_function
from ..memory.regions import REGISTER_BYTES, Buffer, Region, Space
from ..memory.steps import Branch, Launch, Repeat, Step, While, cycles_of, inner_steps, launches
from .emitters.point import index_value

PARALLEL = "graphc_parallel"
"""`(pool, task, context, count, pieces)` calls `task(context, begin, end)` for ranges that cover `range(count)`.

The work is worth cutting into that many `pieces`, at least 1, for idle threads to take.
"""

INTERRUPTED = "graphc_interrupted"
"""`()` returns 0, or else `run` gives up and returns -1. Loops that may never end ask it now and then."""

_CYCLES_BETWEEN_POLLS = 200_000_000
_CYCLES_IN_A_TURN = 20
_INLINED_CYCLES = 200
_BYTE = np.dtype(np.uint8)


def nanoseconds(builder: Builder) -> Value:
    timespec = builder.scratch(16)
    builder.call("clock_gettime", builder.int32(time.CLOCK_MONOTONIC), timespec, result=INT32)
    return builder.load(timespec, INT64) * 1_000_000_000 + builder.load(builder.offset(timespec, 1, INT64), INT64)


class RunWriter:
    """Leaves in `functions` the kernels and then `run`, and in `checks` the node behind each of its statuses."""

    def __init__(
        self, steps: Sequence[Step], offsets: Mapping[Buffer, int], target: Target, clocks: Buffer | None
    ) -> None:
        self.functions: list[Function] = []
        self.checks: list[Node] = []
        self.schedules = {launch.function: launch.schedule for launch in launches(steps)}
        self._offsets, self._costs, self._clocks = offsets, target.costs, clocks
        self._names: dict[str, str] = {}
        self._name_of: dict[Function, str] = {}
        self._builder = builder = Builder("run", INT64, exported=True)
        self._arguments, self._constants, self._workspace, self._pool = (builder.param(POINTER) for _ in range(4))
        most = max((sum(len(each.buffers) for each in launch.together) for launch in launches(steps)), default=0)
        self._context = builder.scratch(most * POINTER.itemsize)
        looping = [launch for step in steps if not isinstance(step, Launch) for launch in launches([step])]
        small = (
            b for launch in looping for b in launch.buffers if b.space is Space.ARENA and b.nbytes <= REGISTER_BYTES
        )
        # The arena's first word is left where it is, since the caller reads a failed index there.
        self._locals = {b: builder.scratch(b.nbytes) for b in dict.fromkeys(small) if self._offsets[b]}
        for launch in launches(steps):
            if launch.cycles <= _INLINED_CYCLES and not self._locals.keys().isdisjoint(launch.buffers):
                launch.function.inline = True  # only then can LLVM keep those variables in registers
        self._numbers = {id(launch): number for number, launch in enumerate(launches(steps))}
        if self._clocks:
            builder.call(
                "memset", self._pointer(self._clocks), builder.int32(0), 16 * len(self._numbers), result=POINTER
            )
        self._until_poll = Variable(builder.const(_CYCLES_BETWEEN_POLLS))
        self._steps(steps)
        self.functions.append(builder.finish(0))

    def _pointer(self, buffer: Buffer) -> Value:
        builder = self._builder
        if buffer.parent and buffer.start:
            return builder.offset(self._pointer(buffer.parent), index_value(builder, buffer.start), _BYTE)
        if buffer in self._locals:
            return self._locals[buffer]
        if buffer.space is Space.ARENA:
            return builder.offset(self._workspace, self._offsets[buffer], _BYTE)
        table = self._arguments if buffer.space is Space.ARGUMENT else self._constants
        return builder.load(builder.offset(table, buffer.number, POINTER), POINTER)

    def _flag(self, region: Region) -> Value:
        return self._builder.load(self._builder.offset(self._pointer(region.buffer), region.offset, BOOL), BOOL)

    def _steps(self, steps: Sequence[Step]) -> None:
        builder = self._builder
        for step in steps:
            match step:
                case Launch():
                    with self._clocked(step), self._unless_idle(step):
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
                        self._poll(inner_steps(step))

    def _poll(self, turn: Sequence[Step]) -> None:
        builder = self._builder
        cycles = min(cycles_of(turn, endless=0), _CYCLES_BETWEEN_POLLS)
        self._until_poll.set(left := self._until_poll.get() - (int(cycles) + _CYCLES_IN_A_TURN))
        with builder.when(left < 0, unlikely=True):
            self._until_poll.set(_CYCLES_BETWEEN_POLLS)
            with builder.when(builder.call(INTERRUPTED, result=INT64).differs(0)):
                builder.finish(-1)

    @contextmanager
    def _clocked(self, launch: Launch) -> Iterator[None]:
        if self._clocks is None:
            yield
            return
        builder, start = self._builder, nanoseconds(self._builder)
        yield
        for position, amount in enumerate(
            (nanoseconds(builder) - start, builder.const(1)), 2 * self._numbers[id(launch)]
        ):
            address = builder.offset(self._pointer(self._clocks), position, INT64)
            builder.store(address, builder.load(address, INT64) + amount)

    def _unless_idle(self, launch: Launch) -> AbstractContextManager[None]:
        if not launch.is_plain_copy:
            return nullcontext()
        source, destination = (self._pointer(buffer).bits_as(INT64) for buffer in launch.buffers)
        return self._builder.when(source.differs(destination))

    def _launch(self, launch: Launch) -> None:
        builder, names = self._builder, [self._defined(each.function) for each in launch.together]
        pointers = [[self._pointer(buffer) for buffer in each.buffers] for each in launch.together]
        if launch.parallel:
            launch.function.inline = True  # into its task: LLVM spends a millisecond on even the smallest function
            for position, pointer in enumerate(itertools.chain(*pointers)):
                builder.store(builder.offset(self._context, position, POINTER), pointer)
            task = builder.symbol(self._defined(_task(launch, names)))
            pieces = int(min(launch.cycles / self._costs.stolen_piece, launch.tasks)) or 1
            builder.call(PARALLEL, self._pool, task, self._context, launch.tasks, pieces)
            return
        for each, name, own in zip(launch.together, names, pointers):
            if each.check is None:
                builder.call(name, *own, *([0, each.tasks] if len(each.function.params) > len(own) else []))
            else:
                self.checks.append(each.check)
                with builder.when(builder.call(name, *own, result=BOOL), unlikely=True):
                    builder.finish(len(self.checks))

    def _defined(self, function: Function) -> str:
        """Equal functions are compiled once."""
        if function not in self._name_of:
            if (text := format_function(function)) not in self._names:
                function.name = self._names[text] = f"{function.name}{len(self._names)}"
                self.functions.append(function)
            self._name_of[function] = self._names[text]
        return self._name_of[function]


def _task(launch: Launch, names: Sequence[str]) -> Function:
    builder = Builder("task")
    context, begin, end = builder.param(POINTER), builder.param(INT64), builder.param(INT64)
    positions = itertools.count()
    for each, name in zip(launch.together, names):
        pointers = [builder.load(builder.offset(context, next(positions), POINTER), POINTER) for _ in each.buffers]
        builder.call(
            name,
            *pointers,
            *(bound if each is launch else (bound * each.tasks).quot(launch.tasks) for bound in (begin, end)),
        )
    return builder.finish()
