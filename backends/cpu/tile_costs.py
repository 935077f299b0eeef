"""Chooses the shape of a register tile, by a model of the processor's ports that counts the work wasted at edges."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from graphc.ir import working_dtype

from ..kernels.formulas import Load, walk
from ..kernels.nest import Body
from ..loops.index import Index, Var, unflatten
from ..loops.machine import Machine
from .kernel import next_power_of_two

_FMA_PORTS = _LOAD_PORTS = 2
_FMA_LATENCY = 4
_MAX_ROWS, _MAX_ROW_POINTERS = 14, 8
_DIVISION_CYCLES = 3
_TILE_CYCLES = 10


@dataclass
class Loops:
    """The variables of a product: sum over `depth` of left * right, where right is the same for all `rows`."""

    batch: list[Var]
    rows: list[Var]
    column: Var
    depth: list[Var]

    @property
    def terms(self) -> int:
        return extent_of(self.depth)

    def cut_rows(self, inner: int) -> tuple[list[Var], list[Var]]:
        return self.rows[: len(self.rows) - inner], self.rows[len(self.rows) - inner :]


def extent_of(atoms: Sequence[Var]) -> int:
    return math.prod(var.extent for var in atoms)


def bind(atoms: Sequence[Var], flat: Index) -> dict[Var, Index]:
    """The values of nested loops at step number `flat`."""
    return dict(zip(atoms, unflatten(flat, [var.extent for var in atoms])))


class Tile(NamedTuple):
    cycles: float
    """For the whole product."""
    rows: int
    vectors: int
    lanes: int
    flattened: int
    """How many of the innermost row variables the tile's rows run across."""

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


class _Line(NamedTuple):
    """The rows that tiles are laid along, and the work for each."""

    length: int
    across: int
    terms: int
    left_is_vector: bool
    left_is_even: bool
    divisions: int
    split_cycles: float

    def tile_cycles(self, rows: int, vectors: int) -> float:
        loads = vectors + (rows * vectors / 2 if self.left_is_vector else rows)
        step = max(rows * vectors / _FMA_PORTS, 1.2 * loads / _LOAD_PORTS, 1.1 * _FMA_LATENCY) + loads / 32
        step += vectors * self.split_cycles
        return step * self.terms + rows * (vectors + _DIVISION_CYCLES * self.divisions) + _TILE_CYCLES


def choose_tile(loops: Loops, left: Load, epilogue: Body, machine: Machine, split_cycles: float = 0) -> Tile:
    """`split_cycles` is what a vector of right costs more, for lying in two cache lines."""
    lanes = min(machine.lanes(working_dtype(left.dtype)), next_power_of_two(loops.column.extent))
    across, left_is_vector = -(-loops.column.extent // lanes), left.offset.stride(loops.column) != 0
    accesses = [left, *(formula for formula in walk(epilogue.roots) if isinstance(formula, Load))]
    options = []
    for flattened in range(min(1, len(loops.rows)), len(loops.rows) + 1):
        outer, inner = loops.cut_rows(flattened)
        flat = Var(extent_of(inner))
        uneven = [access.offset.replacing(bind(inner, Index.of(flat))).stride(flat) is None for access in accesses]
        line = _Line(flat.extent, across, loops.terms, left_is_vector, not uneven[0], sum(uneven), split_cycles)
        cycles, rows, vectors = _best_shape(line, machine.registers)
        options.append(Tile(cycles * extent_of([*loops.batch, *outer]), rows, vectors, lanes, flattened))
    return min(options)


@lru_cache(maxsize=1024)
def _best_shape(line: _Line, registers: int) -> tuple[float, int, int]:
    def options() -> Iterator[tuple[float, int, int]]:
        for vectors in range(1, min(line.across, registers // 2) + 1):
            # One register holds an element of left. With several rows, the vectors of right are kept too.
            fitting = (registers - 1 - (vectors if line.length > 1 else 0)) // vectors
            panels, rest = divmod(line.across, vectors)
            for rows in range(1, min(fitting, line.length, _MAX_ROWS if line.left_is_even else _MAX_ROW_POINTERS) + 1):
                cycles = panels * line.tile_cycles(rows, vectors)
                if rest:
                    cycles = (cycles + line.tile_cycles(rows, rest)) * 1.01  # a second body, to compile and to cache
                yield cycles * -(-line.length // rows), rows, vectors

    return min(options())
