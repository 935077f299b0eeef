"""The steps of a program: kernel launches, each with the buffers that it touches, under structured control flow."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from graphc.ir import Node
from graphc.ir.sizes import Condition, Dim, Symbol, hint

from ..loops.index import Var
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
    return [step.flag.buffer] if isinstance(step, Branch | While | Bind) else []


def launches(steps: Sequence[Step]) -> Iterator[Launch]:
    return (step for step in all_steps(steps) if isinstance(step, Launch))


def cycles_of(steps: Sequence[Step], endless: float = math.inf) -> float:
    """`endless` is what a while loop counts for."""

    def cycles(step: Step) -> float:
        if isinstance(step, Launch | While):
            return step.cycles if isinstance(step, Launch) else endless
        return cycles_of(inner_steps(step), endless) * (hint(step.counter.extent) if isinstance(step, Repeat) else 1)

    return sum(map(cycles, steps))
