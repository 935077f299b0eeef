"""Further programs for one graph, each for arguments with certain strides. The native entry asks for them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from graphc.errors import GraphcError
from graphc.execution import CallPlan
from graphc.execution.compiled import compiling
from graphc.ir import Array, Graph

from ..cpu.runtime.memory import address_of
from ..cpu.runtime.table import Chain, fed_inputs
from ..cpu.strides import Strides

if TYPE_CHECKING:
    from .executable import NativeExecutable

_MAX_PROGRAMS = 4
"""Strides that keep changing are not worth a compile each, so further ones are copied."""


class StridedPrograms:
    def __init__(self, graph: Graph, compile: Callable[[Strides], "NativeExecutable"]) -> None:
        self.graph, self._compile = graph, compile
        self._asked: list[Strides] = []
        self.programs: list[NativeExecutable] = []

    def find(self, strides: Strides) -> "NativeExecutable | None":
        if strides not in self._asked:
            if len(self._asked) == _MAX_PROGRAMS:
                return None
            program = self._compile(strides)
            if not all(map(program.can_overwrite, strides.homes.items())):
                program = self._compile(replace(strides, homes={}))
            self.programs.append(program)
            self._asked.append(strides)
        return self.programs[self._asked.index(strides)]


class StridedTables:
    """The chain of their tables for one plan, which the entry walks."""

    def __init__(
        self, programs: StridedPrograms, plan: CallPlan, stable: Mapping[int, Array], written: Mapping[int, int]
    ) -> None:
        self._programs, self._plan, self._stable, self._written = programs, plan, stable, written
        self._words = np.zeros(len(Chain), np.int64)
        self._words[Chain.EXTEND] = id(self)
        self.address = address_of(self._words)
        self._linked: dict[NativeExecutable, object] = {}

    def __call__(self, *fed: Array | None) -> None:
        """Is given the arrays that no table suits, and None for those that are dense or may be copied."""
        graph = self._programs.graph
        arrays = {at: array for at, array in zip(fed_inputs(self._plan, self._stable), fed) if array is not None}
        with compiling(graph.name):
            try:
                program = self._programs.find(Strides.of(graph, arrays, self._written, self._plan.any_order))
            except GraphcError:  # strides are never to bring an error of their own
                program = None
            if program is None:
                self._words[Chain.EXTEND] = 0
            elif program not in self._linked:
                following = int(self._words[Chain.FIRST])
                self._linked[program] = table = program.table(self._plan, program.constants(self._stable), following)
                self._words[Chain.FIRST] = table.address
