"""Writes `measure`, which a call with open sizes runs first: it checks them, and lays out the outputs and the arena."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum, auto

from graphc import ops
from graphc.ir import FLOAT64, INT64, Graph, TensorType, nested_graphs
from graphc.ir.limits import MAX_BYTES
from graphc.ir.signature import binding_axes, bound_within, in_body_of
from graphc.ir.sizes import (
    Assumptions,
    Condition,
    Dim,
    Symbol,
    assuming,
    current_assumptions,
    hint,
    symbols_of,
    upper_bound,
)
from graphc.ir.sizes.polynomial import Atom, Monomial, from_terms, of_atom, terms_of

from ..kernels.legalize import legalize
from ..loops.builder import Builder
from ..loops.ir import POINTER, Function, Value
from ..memory.arena import ALIGNMENT, stacking_order
from ..memory.regions import Buffer
from ..memory.steps import Bind, Launch, Repeat, Step, While, all_steps, inner_steps, inside

MEASURE = "measure"
"""`(sizes)` returns 0, or why the call cannot go on."""
MISFIT, TOO_LARGE = 1, 2
ENDLESS = 2**40
"""The cycles that a while loop counts for."""

_MAX_MAGNITUDE = 2.0**50
_CYCLE_FRACTIONS = 64


class Summary(IntEnum):
    """The words that a size table starts with."""

    WORKSPACE_BYTES = 0
    CYCLES = auto()


class SizeTable:
    """Where the numbers of one call lie, in an array of int64.

    The caller writes the shapes of the open inputs, their open strides, and a capacity for each symbol that depends on
    values: what there is to be room for. `measure` writes the rest. If `run` finds a value beyond a capacity, it puts
    it in that place.
    """

    def __init__(self, graph: Graph, strides: Iterable[Symbol] = ()) -> None:
        self.graph = graph
        # The caller's table must be the program's, which lacks what a composite computes and nothing reads.
        with assuming(None):
            bound = sorted(set(bound_within(graph) and bound_within(legalize(graph))))
        self.capacities = {name: word for word, name in enumerate(bound, len(Summary))}
        self.words = len(Summary) + len(bound)
        self.inputs, self.outputs = (
            {position: self.reserve(node.ndim) for position, node in enumerate(nodes) if node.tensor_type.is_open}
            for nodes in (graph.inputs, graph.outputs)
        )
        """The first word of each open shape, by position."""
        self.symbols = {name: self.inputs[position] + axis for name, (position, axis) in binding_axes(graph).items()}
        self.symbols |= {name: self.reserve(1) for name in sorted(strides)}
        self.offsets: dict[Buffer, int] = {}
        """The word that holds the place of each buffer in the arena."""

    def reserve(self, count: int) -> int:
        self.words += count
        return self.words - count

    def depends_on_values(self, type: TensorType) -> bool:
        return not symbols_of(*type.shape).isdisjoint(self.capacities)


class SizeWords:
    """A size table, as the function under construction sees it."""

    def __init__(self, builder: Builder, table: SizeTable) -> None:
        self._builder, self._start = builder, builder.param(POINTER)
        builder.read_symbol = lambda name: self.fixed(table.symbols[name])

    def fixed(self, word: int) -> Value:
        """One that the function does not write."""
        return self._builder.load(self._builder.offset(self._start, word, INT64), INT64, constant=True)

    def __getitem__(self, word: int) -> Value:
        return self._builder.load(self._builder.offset(self._start, word, INT64), INT64)

    def __setitem__(self, word: int, value: Value) -> None:
        self._builder.store(self._builder.offset(self._start, word, INT64), value)


def holds(builder: Builder, condition: Condition) -> Value:
    name = {"==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal"}[condition.relation]
    return builder.op(name, builder.const(condition.left), builder.const(condition.right))


def measure_function(
    table: SizeTable, assumptions: Assumptions, steps: Sequence[Step], offsets: Mapping[Buffer, int]
) -> Function:
    """`offsets` is the arena's plan for the hints."""
    builder, graph = Builder(MEASURE, INT64, exported=True), table.graph
    words, roomiest = SizeWords(builder, table), {name: of_atom(name) for name in table.capacities}

    def most(size: Dim) -> Value:
        """A capacity may be too small for the conditions on its symbol, which only `run` checks."""
        value = builder.const(upper_bound(size, roomiest))
        return value if symbols_of(size).isdisjoint(roomiest) else builder.greatest(value, 0)

    binds = [step for step in all_steps(steps) if isinstance(step, Bind)]
    for name in dict.fromkeys(step.name for step in binds):
        capacity, bounds = words[table.capacities[name]], [step.most for step in binds if step.name == name]
        if all(bound is not None for bound in bounds):
            capacity = builder.least(capacity, functools.reduce(builder.greatest, map(most, bounds)))  # type: ignore[arg-type]
        words[table.capacities[name]] = builder.local_symbols[name] = capacity
    for name in table.capacities.keys() - builder.local_symbols.keys():
        builder.local_symbols[name] = builder.const(0)

    relevant = [c for c in assumptions.conditions if c.symbols <= table.symbols.keys() | roomiest.keys()]
    conditions = [condition for condition in relevant if condition.symbols.isdisjoint(roomiest)]
    shapes = [(word + axis, n) for i, word in table.inputs.items() for axis, n in enumerate(graph.inputs[i].shape)]
    sizes = [*_sizes_in(graph), *(buffer.room for buffer in offsets), *(c.slack for c in relevant)]
    with builder.when(~(_magnitude(builder, sizes) < _MAX_MAGNITUDE), unlikely=True):  # nothing below overflows
        builder.finish(TOO_LARGE)
    tests = [*(words.fixed(word).equals(size) for word, size in shapes), *(holds(builder, c) for c in conditions)]
    if tests:
        with builder.when(~functools.reduce(Value.__and__, tests), unlikely=True):
            builder.finish(MISFIT)

    for position, word in table.outputs.items():
        for axis, size in enumerate(graph.outputs[position].shape):
            words[word + axis] = most(size)
    ends: dict[Buffer, Value] = {}
    stacked = stacking_order(steps, offsets)
    for buffer, below in stacked.items():
        start = functools.reduce(builder.greatest, [ends[other] for other in below] or [builder.const(0)])
        words[table.offsets[buffer]] = start
        ends[buffer] = start + ((most(buffer.room) + (ALIGNMENT - 1)) & -ALIGNMENT)
    covered = set(itertools.chain(*stacked.values()))
    total = functools.reduce(builder.greatest, (end for buffer, end in ends.items() if buffer not in covered))
    words[Summary.WORKSPACE_BYTES] = total
    cycles = _magnitude(builder, [_cycles(steps)]) / _CYCLE_FRACTIONS
    words[Summary.CYCLES] = builder.least(cycles, float(ENDLESS)).to(INT64)
    return builder.finish(builder.where(total > MAX_BYTES, TOO_LARGE, 0))


def _sizes_in(graph: Graph) -> Iterable[Dim]:
    most = current_assumptions().facts.over_loops
    for node in (*graph.inputs, *graph.nodes):
        if isinstance(node.type, TensorType):
            yield from map(most, _terms(node.attrs.value if node.op is ops.size else node.type.nbytes))
        with in_body_of(node):
            for body in nested_graphs(node).values():
                yield from _sizes_in(body)


def _terms(size: Dim) -> Iterable[Dim]:
    return (from_terms({monomial: abs(factor)}) for monomial, factor in terms_of(size).items())


def _magnitude(builder: Builder, sizes: Iterable[Dim]) -> Value:
    """A float64 that none of the sizes exceeds, nor any of their terms."""
    factors: dict[Monomial, int] = {}
    for size in set(sizes):
        for monomial, factor in terms_of(size).items():
            factors[monomial] = max(factors.get(monomial, 0), abs(factor))

    @functools.cache
    def of(atom: Atom) -> Value:
        if type(atom) is Symbol:
            return builder.greatest(builder.const(of_atom(atom)), 1).to(FLOAT64)
        return builder.greatest(_magnitude(builder, atom.parts[:1]) / _fixed_divisor(atom), 1.0)

    total = builder.const(0, FLOAT64)
    for monomial, factor in sorted(factors.items()):
        total += math.prod(map(of, monomial), start=builder.const(float(factor), FLOAT64))
    return total


def _fixed_divisor(atom: Atom) -> float:
    return float(math.prod(part for part in atom.parts[1:] if type(part) is int))


def _cycles(steps: Sequence[Step]) -> Dim:
    """In fractions of a cycle."""
    most = current_assumptions().facts.over_loops

    def of(step: Step) -> Dim:
        if isinstance(step, Launch):
            return math.ceil(min(step.cycles, ENDLESS) * _CYCLE_FRACTIONS / max(hint(step.work), 1)) * most(step.work)
        if isinstance(step, While):
            return ENDLESS * _CYCLE_FRACTIONS
        with inside(step):
            once = _cycles(inner_steps(step))
        return (once + _CYCLE_FRACTIONS) * most(step.counter.extent) if isinstance(step, Repeat) else once

    return sum(map(of, steps))
