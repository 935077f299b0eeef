"""The steps of a program: kernel launches, each with the buffers that it touches, under structured control flow."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from graphc.ir import Node
from graphc.ir.sizes import Assumptions, Condition, Dim, Symbol, assuming, hint

from ..loops.index import Index, Var
from ..loops.ir import Function
from .regions import Buffer, Region


@dataclass
class Launch:
    """One call of a kernel. With several tasks, the kernel takes a range of them after its buffers; then, sizes."""

    function: Function
    buffers: list[Buffer]
    tasks: int = 1
    cycles: float = 0
    """A rough estimate of its time on one core."""
    flops: Dim = 0
    check: Node | None = None
    """The bounds check that has failed if the kernel returns true, or the callback that has raised."""
    node: Node | None = None
    """What the kernel computes."""
    alongside: list["Launch"] = field(default_factory=list)
    """Independent kernels, fused horizontally: they run in the same tasks, each thread taking the same part of them."""
    schedule: object = None
    """The one that it was emitted from, for listings."""
    is_plain_copy: bool = False
    """Whether it copies an input to an output byte for byte. It is skipped if the caller has made them one."""
    parallel: bool = False
    written: frozenset[int] = frozenset()
    """The positions in `buffers` of those that it writes."""
    in_step: frozenset[tuple[int, int]] = frozenset()
    """Pairs of positions of a buffer that it reads and one that it writes, which may be the same memory."""
    sizes: tuple[Symbol, ...] = ()
    """The open sizes that it takes."""
    work: Dim = 1
    """What its cycles grow with. They are given for the hints."""
    parallel_from: float = 0
    """If `work` is open: how much is worth threads."""
    symbol: str = ""
    """If the kernel is compiled on its own, as a task: the name of that. `function` is then empty."""
    names: tuple[str, ...] = ()
    """If schedules are stored: those of the kernels that it is a part of, outermost first."""

    def note_in_step(self, pairs: Iterable[tuple[Buffer, Buffer]]) -> None:
        places = {buffer: position for position, buffer in enumerate(self.buffers)}
        self.in_step = frozenset((places[a], places[b]) for a, b in pairs if a in places and b in places)

    @property
    def writes(self) -> list[Buffer]:
        return [buffer for position, buffer in enumerate(self.buffers) if position in self.written]

    @property
    def reads(self) -> list[Buffer]:
        return [buffer for position, buffer in enumerate(self.buffers) if position not in self.written]

    @property
    def together(self) -> list["Launch"]:
        return [*self.alongside, self]


@dataclass
class Repeat:
    counter: Var
    body: list["Step"]
    going: Region | None = None
    """A flag that ends the loop early once it is false."""
    counted: "Counted | None" = None
    polls: bool = False
    """Whether it may run for so long that Ctrl-C has to be able to end it."""
    spread: "Spread | None" = None


class Spread(NamedTuple):
    """For a loop whose steps are shared among threads. Its kernels then take none of their own."""

    thread: Var
    scratch: Buffer
    """Holds each thread's temporaries."""


class Counted(NamedTuple):
    """The size that numbers the steps of a loop."""

    name: Symbol
    position: Index
    assumptions: Assumptions
    """Those of the loop's body."""
    conditions: list[Condition]
    """What each step has to check."""
    node: Node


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


@dataclass
class Bind:
    """From here on a symbol has the value of the scalar `flag`. The call fails if that breaks a condition."""

    name: Symbol
    flag: Region
    bound: Dim | None
    node: Node
    most: Dim | None = None
    """The bound at any step of the loops around it."""


@dataclass
class Regime:
    """Kernels for the sizes that meet a condition, and others for the rest."""

    condition: Condition
    then: list["Step"]
    otherwise: list["Step"]


Step: TypeAlias = Launch | Repeat | Branch | While | Bind | Regime


def inner_steps(step: Step) -> Sequence[Step]:
    match step:
        case Repeat():
            return step.body
        case Branch() | Regime():
            return [*step.then, *step.otherwise]
        case While():
            return [*step.condition, *step.body]
    return ()


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from all_steps(inner_steps(step))


def flag_of(step: Step) -> list[Buffer]:
    """The buffer that `run` itself reads for the step, if there is one."""
    if isinstance(step, Repeat):
        return [step.going.buffer] if step.going else []
    return [step.flag.buffer] if isinstance(step, Branch | While | Bind) else []


def inside(step: Step) -> AbstractContextManager[object]:
    """What is assumed in its inner steps."""
    return assuming(step.counted.assumptions) if isinstance(step, Repeat) and step.counted else nullcontext()


def launches_in_context(steps: Sequence[Step]) -> Iterator[Launch]:
    """As `launches`, with what is assumed at each in force while it is looked at."""
    for step in steps:
        if isinstance(step, Launch):
            yield step
        with inside(step):
            yield from launches_in_context(inner_steps(step))


def launches(steps: Sequence[Step]) -> Iterator[Launch]:
    return (step for step in all_steps(steps) if isinstance(step, Launch))


def cycles_of(steps: Sequence[Step], endless: float = math.inf) -> float:
    """`endless` is what a while loop counts for."""

    def cycles(step: Step) -> float:
        if isinstance(step, Launch | While):
            return step.cycles if isinstance(step, Launch) else endless
        with inside(step):
            once = cycles_of(inner_steps(step), endless)
        return (once + 1) * hint(step.counter.extent) if isinstance(step, Repeat) else once

    return sum(map(cycles, steps))


def spread_loops(steps: Sequence[Step]) -> Iterator[Repeat]:
    return (step for step in all_steps(steps) if isinstance(step, Repeat) and step.spread)
