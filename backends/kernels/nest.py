"""A loop nest before it is scheduled: which variables there are, and what is assigned for each of their values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphc.analysis import Nest, Stage, Sweep
from graphc.ir import FLOAT64, DType, Node, Op, TensorType, dense_strides, is_float
from graphc.ir.sizes import hint, is_open
from graphc.target import Target

from ..loops.index import Index, Var, indices, variables
from ..memory.regions import Buffer, Region, Space
from .formulas import Formula, Formulas, Load, Place, load, walk


@dataclass
class Assignment:
    destination: Load
    value: Formula
    combiner: Op | None = None
    """Set for a reduction over the body's reduced variables."""
    running: bool = False
    """Whether each partial result is stored, and not only the last."""


@dataclass
class LoopBody:
    """One sweep: loops over `kept`, and inside them over `reduced`."""

    assignments: list[Assignment] = field(default_factory=list)
    kept: list[Var] = field(default_factory=list)
    reduced: list[Var] = field(default_factory=list)
    steps: list[Formula] = field(default_factory=list)
    """Values along the way, in order. Computing them first keeps recursion shallow."""

    @property
    def roots(self) -> list[Formula]:
        return [*self.steps, *(part for a in self.assignments for part in (a.value, a.destination))]


@dataclass
class LoopNest:
    rows: list[Var]
    bodies: list[LoopBody]
    in_order: bool = False
    """Whether the rows must run one after the other, as listed."""
    is_split: bool = False
    """Whether it is either half of a split reduction."""
    chunks: Var | None = None
    """In the first half, it numbers the parts of the reduction, each with a result of its own."""
    is_product: bool = False
    """Whether its first body is a contraction's one sum of products, which may accumulate in their dtype."""

    @property
    def is_copy(self) -> bool:
        return all(isinstance(a.value, Load) and not a.combiner for body in self.bodies for a in body.assignments)


def copy_nest(source: Callable[[Place], Formula], destination: Region) -> LoopNest:
    rows = variables(destination.shape)
    return LoopNest(rows, [LoopBody([Assignment(load(destination, indices(rows)), source(indices(rows)))])])


def split_reduction(nest: LoopNest, count: int) -> tuple[LoopNest, LoopNest]:
    """A nest that gives `count` partial results of the first body's reductions, and one that goes on from those."""
    first, chunk = nest.bodies[0], Var(count)
    parts, totals, rows = [], [], _in_memory_order(nest)
    for assignment in first.assignments:
        if assignment.combiner:
            dtype = assignment.value.dtype
            partial = new_place(FLOAT64 if is_float(dtype) and not nest.is_product else dtype, [chunk, *rows])
            totals.append(replace(assignment, value=partial))
            assignment = replace(assignment, destination=partial)
        parts.append(assignment)
    return (
        LoopNest(
            nest.rows, [replace(first, assignments=parts)], is_split=True, chunks=chunk, is_product=nest.is_product
        ),
        LoopNest(nest.rows, [LoopBody(totals, reduced=[chunk]), *nest.bodies[1:]], is_split=True),
    )


def _in_memory_order(nest: LoopNest) -> list[Var]:
    """The rows, as the largest array that the first body reads has them."""
    loads = (f for a in nest.bodies[0].assignments for f in walk([a.value]) if isinstance(f, Load))
    largest = max(loads, key=lambda load: hint(load.buffer.nbytes), default=None)
    strides = {var: (largest and largest.offset.stride(var)) or 0 for var in nest.rows}
    return sorted(nest.rows, key=lambda var: max(hint(strides[var]), hint(-strides[var])) or math.inf, reverse=True)


class NestTranslator:
    """Turns the sweeps of a fusion nest into bodies."""

    def __init__(
        self,
        nest: Nest,
        results: Mapping[Node, Region],
        outside: Callable[[Node, Place], Formula | None],
        target: Target,
    ) -> None:
        """`results` has the stages that are needed afterwards, and `outside` reads what the nest does not compute."""
        self._nest = nest
        self._outside = outside
        self._regions = dict(results)
        self._stack_left = target.caches.stack // 2
        sweep_of = {stage.node: sweep for sweep in nest.sweeps for stage in sweep.stages}
        for node, stage in nest.stages.items():
            for source in (read.source for read in stage.reads):
                if sweep_of.get(source, sweep_of[node]) is not sweep_of[node] and source not in self._regions:
                    self._regions[source] = self._temporary(nest.stages[source])

    def _temporary(self, stage: Stage) -> Region:
        """Room for one row of the stage, if that fits the stack."""
        type, labels = stage.node.tensor_type, self._nest.labels[stage]
        shape = [1 if labels.get(axis) in self._nest.rows else size for axis, size in enumerate(type.shape)]
        nbytes = math.prod(shape) * type.dtype.itemsize
        if is_open(nbytes) or nbytes > self._stack_left:
            return Region.of(type)
        self._stack_left -= nbytes
        strides = tuple(stride if size > 1 else 0 for size, stride in zip(shape, dense_strides(shape, type.order)))
        return Region(Buffer(Space.LOCAL, nbytes), type.dtype, type.shape, strides)

    def loop_nest(self) -> LoopNest:
        extents = self._nest.extents
        rows = {label: Var(extents[label]) for label in sorted(self._nest.rows)}
        bodies = []
        for sweep in self._nest.sweeps:
            inner = {label: Var(extents[label]) for label in sorted(sweep.labels - self._nest.rows)}
            body = self._body(sweep, {label: Index.of(var) for label, var in (rows | inner).items()}, {})
            body.kept = [var for label, var in inner.items() if label not in sweep.reduced]
            body.reduced = [var for label, var in inner.items() if label in sweep.reduced]
            bodies.append(body)
        return LoopNest(list(rows.values()), bodies)

    def epilogue(self, place: Place, product: Formula) -> LoopBody:
        """What follows one element of the nest's contraction."""
        (sweep,) = self._nest.sweeps
        head = sweep.stages[0]
        return self._body(
            sweep, {label: place[axis] for axis, label in self._nest.labels[head].items()}, {head.node: product}
        )

    def _body(self, sweep: Sweep, loops: Mapping[int, Index], given: Mapping[Node, Formula]) -> LoopBody:
        own = {stage.node for stage in sweep.stages}

        def stored(node: Node, place: Place) -> Formula | None:
            if node in own:
                return given.get(node)
            return load(self._regions[node], place) if node in self._regions else self._outside(node, place)

        formulas, body = Formulas(stored), LoopBody()
        for stage in sweep.stages:
            node, labels = stage.node, self._nest.labels[stage]
            everywhere = [loops[labels[axis]] if axis in labels else Index() for axis in range(len(stage.extents))]
            place, window = everywhere[: node.ndim], everywhere[node.ndim :]
            value = formulas.term(node, place, window) if stage.reduces else formulas.at(node, place)
            body.steps.append(value)
            if node in self._regions:
                combiner = node.op.combiner if stage.reduces else None
                body.assignments.append(Assignment(load(self._regions[node], place), value, combiner))
        return body


def new_place(dtype: DType, loops: Sequence[Var], space: Space = Space.ARENA) -> Load:
    """The element for `loops` in a new buffer that has one for each of their values, in C order."""
    return load(Region.of(TensorType(dtype, tuple(var.extent for var in loops)), space), indices(loops))
