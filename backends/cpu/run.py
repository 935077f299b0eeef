"""Writes `run`, the one function that takes a program's steps."""

import itertools
import operator
import time
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

from graphc.ir import BOOL, FLOAT64, INT32, INT64, DType, Node
from graphc.ir.sizes import Condition, Dim, current_assumptions, hint, is_open
from graphc.ir.sizes.polynomial import of_atom
from graphc.ops.open_sizes import bound_conditions
from graphc.target import Target

from ..loops.builder import Builder, Variable
from ..loops.index import Var
from ..loops.index_values import index_value
from ..loops.ir import POINTER, Function, Value
from ..loops.printer import identity_of
from ..memory.regions import Buffer, Region, Space
from ..memory.steps import Bind, Branch, Launch, Regime, Repeat, Step, While, cycles_of, inner_steps, inside, launches
from .measure import SizeTable, SizeWords, Summary, holds

PARALLEL = "graphc_parallel"
"""`(pool, task, context, count, pieces)` calls `task(context, begin, end)` for ranges that cover `range(count)`.

The work is worth cutting into that many `pieces`, at least 1, for idle threads to take.
"""

INTERRUPTED = "graphc_interrupted"
"""`()` returns 0, or else `run` gives up and returns -1. Loops that may never end ask it now and then."""
NEEDS_ROOM = -2
"""What `run` returns if a size that depends on values exceeds its capacity. No argument has been written to."""
CLOCK_WORDS = 4
"""Each launch adds up its nanoseconds, calls, flops and bytes. A last word gets the size of an open workspace."""
INLINED_CYCLES = 200
"""In a loop, a kernel that takes no longer may become part of `run`."""

_CYCLES_BETWEEN_POLLS = 200_000_000
_CYCLES_IN_A_TURN = 20
_MAX_CAPACITY = 2**60
_BYTE = np.dtype(np.uint8)


def nanoseconds(builder: Builder) -> Value:
    timespec = builder.scratch(16)
    builder.call("clock_gettime", builder.int32(time.CLOCK_MONOTONIC), timespec, result=INT32)
    return builder.load(timespec, INT64) * 1_000_000_000 + builder.load(builder.offset(timespec, 1, INT64), INT64)


class Check(NamedTuple):
    """A `check_index` node, or a `with_sizes` node and one of the conditions on what it binds."""

    node: Node
    condition: Condition | None = None


class RunWriter:
    """Leaves in `functions` the kernels and then `run`, and in `checks` what lies behind each of its statuses."""

    def __init__(
        self,
        steps: Sequence[Step],
        offsets: Mapping[Buffer, int],
        target: Target,
        clocks: Buffer | None,
        sizes: SizeTable | None = None,
    ) -> None:
        self.functions: list[Function] = []
        self.checks: list[Check] = []
        self.schedules = {launch.function: launch.schedule for launch in launches(steps)}
        self._offsets, self._costs, self._clocks = offsets, target.costs, clocks
        self._names: dict[Hashable, str] = {}
        self._name_of: dict[Function, str] = {}
        self._builder = builder = Builder("run", INT64, exported=True)
        self._arguments, self._constants, self._workspace, self._pool = (builder.param(POINTER) for _ in range(4))
        self._sizes = sizes
        if sizes:
            self._words = SizeWords(builder, sizes)
        self._context, self._counters, self._in_loop = _context_for(builder, steps), list[Var](), False
        looping = [launch for step in steps if not isinstance(step, Launch | Regime) for launch in launches([step])]
        small = (b for launch in looping for b in launch.buffers if b.space is Space.ARENA and b.fits_registers)
        # The arena's first word is left where it is, since the caller reads a failed index there.
        self._locals = {b: builder.scratch(b.nbytes) for b in dict.fromkeys(small) if self._offsets[b]}
        for launch in launches(steps):
            if launch.cycles <= INLINED_CYCLES and not self._locals.keys().isdisjoint(launch.buffers):
                launch.function.inline = True  # only then can LLVM keep those variables in registers
        self._numbers = {id(launch): number for number, launch in enumerate(launches(steps))}
        if self._clocks:
            clocks_at, words = self._pointer(self._clocks), CLOCK_WORDS * len(self._numbers)
            builder.call("memset", clocks_at, builder.int32(0), words * INT64.itemsize, result=POINTER)
            measured = self._words.fixed(int(Summary.WORKSPACE_BYTES)) if sizes else builder.const(0)
            builder.store(builder.offset(clocks_at, words, INT64), measured)
        self._until_poll = Variable(builder.const(_CYCLES_BETWEEN_POLLS))
        self._steps(steps)
        if sizes:
            self._report_shapes(sizes)
        self.functions.append(builder.finish(0))

    def _report_shapes(self, sizes: SizeTable) -> None:
        for position, word in sizes.outputs.items():
            if sizes.depends_on_values(type := sizes.graph.outputs[position].tensor_type):
                for axis, size in enumerate(type.shape):
                    self._words[word + axis] = self._builder.const(size)

    def _pointer(self, buffer: Buffer) -> Value:
        builder = self._builder
        if buffer.parent and buffer.start:
            return builder.offset(self._pointer(buffer.parent), index_value(builder, buffer.start), _BYTE)
        if buffer in self._locals:
            return self._locals[buffer]
        if buffer.space is Space.ARENA:
            place = self._words.fixed(self._sizes.offsets[buffer]) if self._sizes else self._offsets[buffer]
            return builder.offset(self._workspace, place, _BYTE)
        table = self._arguments if buffer.space is Space.ARGUMENT else self._constants
        if not self._in_loop:  # LLVM is slow to keep thousands of them alive
            return builder.load(builder.offset(table, buffer.number, POINTER), POINTER)
        with builder.at_entry():
            return builder.load(builder.offset(table, buffer.number, POINTER), POINTER, constant=True)

    def _flag(self, region: Region) -> Value:
        address = self._builder.offset(self._pointer(region.buffer), region.offset, region.dtype)
        return self._builder.load(address, region.dtype)

    def _steps(self, steps: Sequence[Step]) -> None:
        builder = self._builder
        for step in steps:
            match step:
                case Launch():
                    with self._clocked(step), self._unless_idle(step):
                        self._launch(step)
                case Repeat():
                    with self._looping():
                        self._repeat(step)
                case Bind():
                    self._bind(step)
                case Branch(test, then, otherwise) | Regime(test, then, otherwise):
                    with builder.when(self._flag(test) if isinstance(test, Region) else holds(builder, test)):
                        self._steps(then)
                    with builder.otherwise():
                        self._steps(otherwise)
                case While(condition, flag, body):
                    with self._looping(), builder.forever():
                        self._steps(condition)
                        builder.leave_if(~self._flag(flag))
                        self._steps(body)
                        self._poll(inner_steps(step))

    @contextmanager
    def _looping(self) -> Iterator[None]:
        outer, self._in_loop = self._in_loop, True
        yield
        self._in_loop = outer

    def _repeat(self, loop: Repeat) -> None:
        with self._counting(loop) as loop.counter.value, inside(loop):
            builder = self._builder
            outer = dict(builder.local_symbols)
            if counted := loop.counted:
                builder.local_symbols[counted.name] = index_value(builder, counted.position)
                for condition in counted.conditions:
                    with builder.when(~holds(builder, condition), unlikely=True):
                        self._fail(Check(counted.node, condition), condition.left, condition.right)
            self._counters.append(loop.counter)
            self._steps(loop.body)
            self._counters.pop()
            if loop.polls:
                self._poll(loop.body)
            builder.local_symbols = outer

    @contextmanager
    def _counting(self, loop: Repeat) -> Iterator[Value]:
        builder = self._builder
        if loop.spread:
            with self._on_each_thread(loop, loop.spread.thread) as taken, self._builder.forever():
                step = self._builder.effect("fetch_add", (taken, self._builder.const(1)), INT64)
                self._builder.leave_if(step >= loop.counter.extent)
                yield step
        elif loop.going is None:
            with builder.loop(0, loop.counter.extent) as step:
                yield step
        else:
            done, length = Variable(builder.const(0)), builder.const(loop.counter.extent)
            with builder.forever():
                builder.leave_if(~(((step := done.get()) < length) & self._flag(loop.going)))
                yield step
                done.set(step + 1)

    @contextmanager
    def _on_each_thread(self, loop: Repeat, thread: Var) -> Iterator[Value]:
        """What is written inside it becomes a task, which is passed all that the loop reads of `run`'s values.

        It gives the address of a count that the threads share.
        """
        outer, kept = self._builder, (self._context, self._locals, [var.value for var in self._counters])
        used = (buffer for launch in launches(loop.body) for each in launch.together for buffer in each.buffers)
        roots = list(dict.fromkeys(buffer.root for buffer in used))
        names = [*(self._sizes.symbols if self._sizes else ()), *outer.local_symbols]
        words = [outer.const(0), *map(self._pointer, roots), *(outer.const(of_atom(name)) for name in names)]
        words += (var.value for var in self._counters if var.value is not None)
        context = outer.scratch(len(words) * POINTER.itemsize)
        _fill(context, words)

        self._builder = builder = Builder("steps")
        shared, thread.value, _ = builder.param(POINTER), builder.param(INT64), builder.param(INT64)
        passed = (builder.load(builder.offset(shared, at, POINTER), x.dtype) for at, x in enumerate(words[1:], 1))
        self._context, self._locals = _context_for(builder, loop.body), dict(zip(roots, passed))
        builder.local_symbols = dict(zip(names, passed))
        for var in self._counters:
            var.value = next(passed)
        yield shared

        self._builder, (self._context, self._locals, values) = outer, kept
        for var, value in zip(self._counters, values):
            var.value = value
        outer.call(PARALLEL, self._pool, outer.symbol(self._defined(builder.finish())), context, thread.extent, 1)

    def _bind(self, step: Bind) -> None:
        assert self._sizes
        builder, sizes = self._builder, self._sizes
        value = builder.local_symbols[step.name] = self._flag(step.flag)
        known = sizes.symbols.keys() | builder.local_symbols.keys()
        own = (c for c in current_assumptions().conditions if step.name in c.symbols and c.symbols <= known)
        for condition in dict.fromkeys([*bound_conditions([of_atom(step.name)], [step.bound]), *own]):
            with builder.when(~holds(builder, condition), unlikely=True):
                self._fail(Check(step.node, condition), condition.left, condition.right)
        with builder.when(value > self._words[sizes.capacities[step.name]], unlikely=True):
            self._words[sizes.capacities[step.name]] = builder.least(value, _MAX_CAPACITY) * 5 >> 2
            builder.finish(NEEDS_ROOM)

    def _fail(self, check: Check, first: Dim | None, second: Dim | None) -> None:
        """Leaves numbers for the message in the workspace."""
        for position, number in enumerate((first, second)):
            if number is not None:
                self._builder.store(self._builder.offset(self._workspace, position, INT64), self._builder.const(number))
        self.checks.append(check)
        self._builder.finish(len(self.checks))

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
        work = map(builder.const, (1, launch.flops, sum(buffer.nbytes for buffer in launch.buffers)))
        for position, amount in enumerate(
            (nanoseconds(builder) - start, *work), CLOCK_WORDS * self._numbers[id(launch)]
        ):
            address = builder.offset(self._pointer(self._clocks), position, INT64)
            builder.store(address, builder.load(address, INT64) + amount)

    def _unless_idle(self, launch: Launch) -> AbstractContextManager[None]:
        if not launch.is_plain_copy:
            return nullcontext()
        source, destination = (self._pointer(buffer).bits_as(INT64) for buffer in launch.buffers)
        return self._builder.when(source.differs(destination))

    def _launch(self, launch: Launch) -> None:
        builder, names = self._builder, [each.symbol or self._defined(each.function) for each in launch.together]
        pointers = [[self._pointer(buffer) for buffer in each.buffers] for each in launch.together]
        sizes = [[builder.const(of_atom(name)) for name in each.sizes] for each in launch.together]
        if launch.parallel:
            launch.function.inline = True  # into its task: LLVM spends a millisecond on even the smallest function
            counts = [builder.greatest(each.tasks, 1) for each in launch.together] * _has_open_counts(launch)
            _fill(self._context, itertools.chain(counts, *map(operator.add, pointers, sizes)))
            is_task = launch.symbol and not launch.alongside
            task = builder.symbol(launch.symbol if is_task else self._defined(task_function(launch, names)))
            pool, tasks, pieces = self._division(launch)
            builder.call(PARALLEL, pool, task, self._context, tasks, pieces)
            return
        for each, name, own, given in zip(launch.together, names, pointers, sizes):
            if each.symbol:
                _fill(self._context, [*own, *given])
                builder.call(name, self._context, 0, each.tasks)
                continue
            part = [0, each.tasks] if len(each.function.params) > len(own) + len(given) else []
            arguments: list[Value | int] = [*own, *part, *given]
            if each.check is None:
                builder.call(name, *arguments)
            elif each.check.op.effect:
                with builder.when(builder.call(name, *arguments, result=BOOL), unlikely=True):
                    builder.finish(-1)
            else:
                size = each.check.attrs.size
                with builder.when(builder.call(name, *arguments, result=BOOL), unlikely=True):
                    self._fail(Check(each.check), None, size if is_open(size) else None)

    def _division(self, launch: Launch) -> tuple[Value, Value | int, Value | int]:
        """The pool, the tasks and the pieces. With open sizes, a call that has little work takes no pool."""
        builder, pieces = self._builder, launch.cycles / self._costs.stolen_piece
        if not is_open(launch.work, launch.tasks):
            return self._pool, launch.tasks, int(min(pieces, launch.tasks)) or 1
        tasks, work = builder.greatest(launch.tasks, 1), builder.const(launch.work).to(FLOAT64)
        pool = builder.where((work >= launch.parallel_from) & (tasks > 1), self._pool, builder.const(0, POINTER))
        scaled = builder.least(work * (pieces / max(hint(launch.work), 1)), tasks.to(FLOAT64)).to(INT64)
        return pool, tasks, builder.greatest(scaled, 1)

    def _defined(self, function: Function) -> str:
        """Equal functions are compiled once."""
        if function not in self._name_of:
            if (identity := identity_of(function)) not in self._names:
                function.name = self._names[identity] = f"{function.name}{len(self._names)}"
                self.functions.append(function)
            self._name_of[function] = self._names[identity]
        return self._name_of[function]


def _has_open_counts(launch: Launch) -> bool:
    """Whether a task needs to be told how many there are, to take its part of the kernels alongside."""
    return bool(launch.alongside) and is_open(*(each.tasks for each in launch.together))


def _context_for(builder: Builder, steps: Sequence[Step]) -> Value:
    """Room for the context of any of their launches."""

    def words(launch: Launch) -> int:
        return sum(len(each.buffers) + len(each.sizes) + _has_open_counts(launch) for each in launch.together)

    return builder.scratch(max(map(words, launches(steps)), default=0) * POINTER.itemsize)


def _fill(context: Value, words: Iterable[Value]) -> None:
    for position, word in enumerate(words):
        context.builder.store(context.builder.offset(context, position, POINTER), word)


def task_function(launch: Launch, names: Sequence[str]) -> Function:
    """`(context, begin, end)` runs a range of the tasks. The context holds each kernel's buffers and sizes."""
    builder = Builder("task")
    context, begin, end = builder.param(POINTER), builder.param(INT64), builder.param(INT64)
    words = (builder.offset(context, position, POINTER) for position in itertools.count())

    def read(dtype: DType) -> Value:
        return builder.load(next(words), dtype)

    counts = [read(INT64) if _has_open_counts(launch) else each.tasks for each in launch.together]
    for each, name, count in zip(launch.together, names, counts):
        part = (bound if each is launch else (bound * count).quot(counts[-1]) for bound in (begin, end))
        if each.symbol:
            own = list(itertools.islice(words, len(each.buffers) + len(each.sizes)))
            builder.call(name, own[0], *part)
            continue
        pointers, sizes = [read(POINTER) for _ in each.buffers], [read(INT64) for _ in each.sizes]
        builder.call(name, *pointers, *(part if len(each.function.params) > len(pointers) + len(sizes) else ()), *sizes)
    return builder.finish()
