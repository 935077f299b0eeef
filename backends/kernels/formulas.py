"""One element of a value, as a formula of its position. This is where views become index arithmetic."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import FLOAT64, OPS, DType, Kind, Node, Op, dense_strides, is_float, value_range, working_dtype

from ..loops.index import Index, Lookup, combine, unflatten
from ..memory.regions import Buffer, Region


@dataclass(eq=False, slots=True)
class Load:
    dtype: DType
    buffer: Buffer
    offset: Index


@dataclass(eq=False, slots=True)
class Number:
    dtype: DType
    value: Any


@dataclass(eq=False, slots=True)
class Position:
    dtype: DType
    index: Index


@dataclass(eq=False, slots=True)
class Apply:
    dtype: DType
    op: str
    args: tuple["Formula", ...]


@dataclass(eq=False, slots=True)
class Choice:
    """`then` where each index lies in `range(size)`. The other formula may read out of bounds there."""

    dtype: DType
    conditions: tuple[tuple[Index, int], ...]
    then: "Formula"
    otherwise: "Formula"


@dataclass(eq=False, slots=True)
class Given:
    """A value that the kernel supplies, such as the sum in a register tile."""

    dtype: DType


Formula: TypeAlias = Load | Number | Position | Apply | Choice | Given
Place: TypeAlias = Sequence[Index]

COMBINERS: dict[Op, str] = {
    **{ops.sum: "add", ops.sum_pool: "add", ops.cumsum: "add", ops.prod: "mul", ops.cumprod: "mul"},
    **{ops.max: "maximum", ops.max_pool: "maximum", ops.cummax: "maximum", ops.min: "minimum", ops.cummin: "minimum"},
}


def load(region: Region, place: Place) -> Load:
    return Load(region.dtype, region.buffer, region.locate(place))


def cast(x: Formula, dtype: DType) -> Formula:
    return x if x.dtype == dtype else Apply(dtype, "cast", (x,))


def identity_of(combiner: str, dtype: DType) -> Any:
    return {"add": 0, "mul": 1, "maximum": value_range(dtype)[0], "minimum": value_range(dtype)[1]}[combiner]


def holds(index: Index, size: int) -> bool | None:
    """Whether `index` lies in `range(size)`; None if that depends."""
    if index.high < 0 or index.low >= size or size == 0:
        return False
    return True if index.low >= 0 and index.high < size else None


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
            pending += [(formula, True), *((part, False) for part in parts_of(formula))]


def cost_of(formula: Formula) -> int:
    return OPS[formula.op].cost if isinstance(formula, Apply) else int(not isinstance(formula, Number | Given))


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
        (x,) = node.operands
        assert node.op.follows
        if "axes" in node.attrs:
            loops = [*place, *window]
            return self.at(x, [loops[axis] for axis in node.op.follows(node)[0] if axis is not None])
        geometry = zip(place[2:], window, node.attrs.strides, node.attrs.dilations, node.attrs.padding)
        seen = [
            *place[:2],
            *(out * stride + tap * dilation - before for out, tap, stride, dilation, (before, _) in geometry),
        ]
        padding = Number(x.dtype, identity_of(COMBINERS[node.op], x.dtype))
        return choose(zip(seen, x.shape), lambda: self.at(x, seen), lambda: padding)

    def _computed(self, node: Node, place: Place) -> Formula:
        if node.op.kind is Kind.ELEMENTWISE:
            args = tuple(self.at(x, place[len(place) - x.ndim :]) for x in node.operands)
            return args[0] if node.op is ops.reformat else Apply(node.dtype, node.op.name, args)
        if node.op in COMBINERS:
            return self._unrolled(node, place)
        lower = getattr(self, f"_{node.op.name}", None)
        if lower is None:
            raise UnsupportedError(f"the native back end cannot run {node.op.name}; give the op an `expand`")
        return lower(node, place)

    def _unrolled(self, node: Node, place: Place) -> Formula:
        assert node.op.window
        combiner = COMBINERS[node.op]
        wide = FLOAT64 if combiner == "mul" and is_float(node.dtype) else working_dtype(node.dtype)
        taps = np.ndindex(*node.op.window(node))
        terms = [cast(self.term(node, place, [Index(t) for t in tap]), wide) for tap in taps]
        if not terms or combiner == "add":  # starting from 0 turns a sum of -0 into 0, as NumPy's does
            terms.insert(0, Number(wide, identity_of(combiner, wide)))
        return cast(functools.reduce(lambda a, b: Apply(wide, combiner, (a, b)), terms), node.dtype)

    def _constant(self, node: Node, place: Place) -> Formula:
        return Number(node.dtype, node.attrs.value.array.flat[0])

    def _iota(self, node: Node, place: Place) -> Formula:
        return Position(node.dtype, place[0])

    def _broadcast(self, node: Node, place: Place) -> Formula:
        (x,) = node.operands
        return self.at(x, place[len(place) - x.ndim :])

    def _reshape(self, node: Node, place: Place) -> Formula:
        """Axes are matched in the smallest groups that hold the same elements, which keeps divisions few."""
        (x,) = node.operands
        ours = list(itertools.accumulate(node.shape, int.__mul__))
        theirs = list(itertools.accumulate(x.shape, int.__mul__))
        source: list[Index] = []
        start = 0
        for count in sorted(set(ours) & set(theirs)):
            stop, source_stop = len(ours) - ours[::-1].index(count), len(theirs) - theirs[::-1].index(count)
            flat = combine(place[start:stop], dense_strides(node.shape[start:stop]))
            source += unflatten(flat, x.shape[len(source) : source_stop])
            start = stop
        return self.at(x, source + [Index()] * (x.ndim - len(source)))

    def _transpose(self, node: Node, place: Place) -> Formula:
        return self.at(node.operands[0], [place[node.attrs.axes.index(axis)] for axis in range(node.ndim)])

    def _slice(self, node: Node, place: Place) -> Formula:
        return self.at(
            node.operands[0], [i * step + start for i, start, step in zip(place, node.attrs.starts, node.attrs.steps)]
        )

    def _pad(self, node: Node, place: Place) -> Formula:
        (x,) = node.operands
        inner = [index - before for index, (before, _) in zip(place, node.attrs.padding)]
        return choose(
            zip(inner, x.shape),
            lambda: self.at(x, inner),
            lambda: Number(x.dtype, np.full((), node.attrs.value, x.dtype)),
        )

    def _update_slice(self, node: Node, place: Place) -> Formula:
        x, update = node.operands
        steps = zip(place, node.attrs.starts, node.attrs.steps)
        parts = [divmod((index - start) * (1 if step > 0 else -1), abs(step)) for index, start, step in steps]
        inner = [quotient for quotient, _ in parts]
        conditions = [*zip(inner, update.shape), *((remainder, 1) for _, remainder in parts)]
        return choose(conditions, lambda: self.at(update, inner), lambda: self.at(x, place))

    def _concat(self, node: Node, place: Place) -> Formula:
        axis = node.attrs.axis
        starts = [0, *itertools.accumulate(piece.shape[axis] for piece in node.operands)]

        def among(first: int, last: int) -> Formula:
            if last - first == 1:
                return self.at(node.operands[first], [*place[:axis], place[axis] - starts[first], *place[axis + 1 :]])
            middle = (first + last) // 2
            return choose([(place[axis], starts[middle])], lambda: among(first, middle), lambda: among(middle, last))

        return among(0, len(node.operands))

    def _gather(self, node: Node, place: Place) -> Formula:
        (x, *indices), axis = node.operands, node.attrs.axis
        after = node.ndim - (x.ndim - axis - len(indices))
        picked = [
            self.index(index, place[after - index.ndim : after], size) for index, size in zip(indices, x.shape[axis:])
        ]
        return self.at(x, [*place[:axis], *picked, *place[after:]])

    def index(self, node: Node, place: Place, size: int) -> Index:
        """An element of `node`, used as an index into an axis of `size`."""
        formula = self.at(node, place)
        if isinstance(formula, Position) and is_position(node, size):
            return formula.index
        return Index.of(Lookup(size, formula))


def is_position(node: Node, size: int) -> bool:
    """Whether `node` is a view of an iota, all of whose values index an axis of `size`."""
    node = ops.beneath_views(node)
    return node.op is ops.iota and node.size <= min(size, value_range(node.dtype)[1])
