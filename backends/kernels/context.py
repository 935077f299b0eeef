"""What the lowering of one op may ask of the lowering of the whole graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from graphc.ir import Format, Graph, Node

from ..cpu.kernel import Launch
from ..loops.machine import Machine
from ..memory.regions import Padding, Region
from ..memory.steps import Step
from .formulas import Formula, Place
from .nest import LoopNest

Held: TypeAlias = Region | Node
"""A value in memory, or a node of the prologue: one that is settled before the call, and stored as needed."""


class Workshop(ABC):
    machine: Machine
    subject: Node | None
    """The node being lowered, to which the profiler credits its kernels."""
    report: Region
    """Where a failed check leaves its index."""

    @abstractmethod
    def region(self, value: Held) -> Region: ...

    @abstractmethod
    def haloed(self, image: Node, halo: Padding) -> Region:
        """Room for an image with a border, which is zeroed along with the first kernel that touches it."""

    @abstractmethod
    def element(self, value: Held, place: Place) -> Formula:
        """A load, or a lone constant's number."""

    @abstractmethod
    def settle(self, node: Node, operands: Sequence[Node]) -> Node:
        """`node` as part of the prologue. Equal nodes are one, so that a weight with many users is packed once."""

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
