"""The steps of a program: kernel launches under structured control flow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ..cpu.kernel import Launch
from ..loops.index import Var
from .regions import Region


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


def cycles_of(steps: Sequence[Step], endless: float = math.inf) -> float:
    """`endless` is what a while loop counts for."""

    def cycles(step: Step) -> float:
        if isinstance(step, Launch | While):
            return step.cycles if isinstance(step, Launch) else endless
        return cycles_of(inner_steps(step), endless) * (step.counter.extent if isinstance(step, Repeat) else 1)

    return sum(map(cycles, steps))
