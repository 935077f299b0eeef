"""What the lowering of one op may ask of the lowering of the whole graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from graphc.ir import Format, Graph, Node

from .kernel import Launch
from .machine import Machine
from .nest import LoopNest
from .steps import Step
from .storage import Padding, Region

Held: TypeAlias = Region | Node
"""A value in memory, or a node of the prologue: one that is settled before the call, and stored as needed."""


class Workshop(ABC):
    machine: Machine

    @abstractmethod
    def region(self, value: Held) -> Region: ...

    @abstractmethod
    def view(self, function: Callable[[Node], Node], value: Held) -> Held:
        """Applies view ops, without a copy if strides can express them."""

    @abstractmethod
    def compute(self, function: Callable[[Node], Node], value: Held, format: Format = Format.DEFAULT) -> Held:
        """Applies ops in one kernel, or in the prologue."""

    @abstractmethod
    def padded(self, value: Held, padding: Padding) -> Region:
        """An image with zeros around it, in the dtype that arithmetic on it is done in."""

    @abstractmethod
    def copy(self, source: Held, target: Region) -> None: ...

    @abstractmethod
    def graph(self, graph: Graph, arguments: Sequence[Held], targets: Sequence[Region | None]) -> list[Held]:
        """Lowers a graph. An output that has a target ends up there."""

    @abstractmethod
    def run(self, work: LoopNest | Step) -> None: ...

    @abstractmethod
    def launch(self, write: Callable[..., list[Launch]], *description: Any) -> None:
        """Runs the kernels that `write` makes of the description."""

    @abstractmethod
    def collecting(self) -> AbstractContextManager[list[Step]]:
        """Gathers the steps that are made inside it, in place of running them."""
