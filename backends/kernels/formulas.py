"""One element of a value, as a formula of its position."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from graphc import ops
from graphc.ir import FLOAT64, Attrs, DType, Kind, Node, Op, is_float, value_range, working_dtype
from graphc.ir.sizes import proved

from ..loops.index import Index, Lookup
from ..memory.regions import Buffer, Region
from .registry import LOWERINGS, Elementwise, Inline, Reduction, lowering_of

_NO_ATTRS = Attrs({})


@dataclass(eq=False, slots=True)
class Load:
    dtype: DType
    buffer: Buffer
    offset: Index


@dataclass(eq=False, slots=True)
class Number:
    dtype: DType
    value: ArrayLike


@dataclass(eq=False, slots=True)
class Position:
    dtype: DType
    index: Index


@dataclass(eq=False, slots=True)
class Apply:
    dtype: DType
    op: Op
    args: tuple["Formula", ...]
    attrs: Attrs = _NO_ATTRS


@dataclass(eq=False, slots=True)
class Choice:
    """`then` where each index lies in `range(size)`. The other formula may read out of bounds there."""

    dtype: DType
    conditions: tuple[tuple[Index, int], ...]
    then: "Formula"
    otherwise: "Formula"


@dataclass(eq=False, slots=True)
class Placeholder:
    """A value that the kernel supplies, such as the sum in a register tile."""

    dtype: DType


Formula: TypeAlias = Load | Number | Position | Apply | Choice | Placeholder
Place: TypeAlias = Sequence[Index]


def load(region: Region, place: Place) -> Load:
    return Load(region.dtype, region.buffer, region.locate(place))


def cast(x: Formula, dtype: DType) -> Formula:
    return x if x.dtype == dtype else Apply(dtype, ops.cast, (x,))


def identity_of(combiner: Op | None, dtype: DType) -> float:
    least, greatest = value_range(dtype)
    identities: dict[Op | None, float] = {ops.add: 0, ops.mul: 1, ops.maximum: least, ops.minimum: greatest}
    return identities[combiner]


def holds(index: Index, size: int) -> bool | None:
    """Whether `index` lies in `range(size)`; None if that depends."""
    if proved(index.high < 0) or proved(index.low >= size) or size == 0:
        return False
    return True if proved(index.low >= 0) and proved(index.high < size) else None


def choose(
    conditions: Iterable[tuple[Index, int]], then: Callable[[], Formula], otherwise: Callable[[], Formula]
) -> Formula:
    open_conditions = tuple(condition for condition in conditions if not holds(*condition))
    if any(holds(*condition) is False for condition in open_conditions):
        return otherwise()
    chosen = then()
    return Choice(chosen.dtype, open_conditions, chosen, otherwise()) if open_conditions else chosen


def own_indices(formula: Formula) -> Sequence[Index]:
    match formula:
        case Load(offset=index) | Position(index=index):
            return [index]
        case Choice(conditions=conditions):
            return [index for index, _ in conditions]
    return []


def parts_of(formula: Formula) -> Sequence[Formula]:
    if isinstance(formula, Apply):
        return formula.args
    lookups = [atom.formula for index in own_indices(formula) for atom in index.atoms() if isinstance(atom, Lookup)]
    return [formula.then, formula.otherwise, *lookups] if isinstance(formula, Choice) else lookups


def walk(roots: Iterable[Formula]) -> Iterator[Formula]:
    """Each formula once, parts first."""
    seen: set[Formula] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        formula, expanded = pending.pop()
        if expanded:
            yield formula
        elif formula not in seen:
            seen.add(formula)
            pending.append((formula, True))
            pending += [(part, False) for part in parts_of(formula) if part not in seen]


def cost_of(formula: Formula) -> int:
    return formula.op.cost if isinstance(formula, Apply) else int(not isinstance(formula, Number | Placeholder))


class Formulas:
    """Builds formulas for nodes, down to those that `stored` finds in memory."""

    def __init__(self, stored: Callable[[Node, Place], Formula | None]) -> None:
        self._stored = stored
        self._built: dict[tuple[Node, tuple[Index, ...]], Formula] = {}

    def at(self, node: Node, place: Place) -> Formula:
        key = node, tuple(Index() if size == 1 else index for index, size in zip(place, node.shape, strict=True))
        if key not in self._built:
            found = self._stored(*key) if node.size else Number(node.dtype, 0)
            self._built[key] = found or self._computed(*key)
        return self._built[key]

    def term(self, node: Node, place: Place, window: Place) -> Formula:
        """One of the elements that a reduction combines."""
        return lowering_of(node.op, Reduction).term(self, node, place, window)

    def _computed(self, node: Node, place: Place) -> Formula:
        if node.op.kind is Kind.REDUCTION:
            return self._unrolled(node, place)
        if isinstance(LOWERINGS.get(node.op), Elementwise):
            args = tuple(self.at(x, place[len(place) - x.ndim :]) for x in node.operands)
            return Apply(node.dtype, node.op, args, node.attrs)
        return lowering_of(node.op, Inline).formula(self, node, place)

    def _unrolled(self, node: Node, place: Place) -> Formula:
        term, combiner = lowering_of(node.op, Reduction).term, node.op.combiner
        assert node.op.window and combiner
        wide = FLOAT64 if combiner is ops.mul and is_float(node.dtype) else working_dtype(node.dtype)
        taps = np.ndindex(*node.op.window(node))
        terms = [cast(term(self, node, place, [Index(t) for t in tap]), wide) for tap in taps]
        if not terms or combiner is ops.add:  # starting from 0 turns a sum of -0 into 0, as NumPy's does
            terms.insert(0, Number(wide, identity_of(combiner, wide)))
        return cast(functools.reduce(lambda a, b: Apply(wide, combiner, (a, b)), terms), node.dtype)
