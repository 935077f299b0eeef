"""Lowers branches and loops. Their memory is planned like any other, so an iteration allocates nothing."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from graphc import ops
from graphc.ir import Kind, Node, TensorType
from graphc.ir.signature import bound_by, bound_within, counter_of, step_requirements
from graphc.ir.sizes import assuming, current_assumptions, is_open, is_unbounded, symbols_of
from graphc.ops.control import stops_early

from ..loops.index import Index, Var
from ..memory.regions import Buffer, Region, Space
from ..memory.spreading import spread_over
from ..memory.steps import Bind, Branch, Counted, Repeat, Step, While, cycles_of, launches

if TYPE_CHECKING:
    from .lowering import Lowering, Operand

_PATIENCE_CYCLES = 10**9


def cond(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    (arguments, donated), arms = _shared(lowering, node, operands, results, 1), []
    for graph in (node.attrs.then, node.attrs.otherwise):
        with lowering.collecting() as steps:
            lowering.graph(graph, arguments, results, donated)
        arms.append(steps)
    lowering.run(Branch(lowering.region(operands[0]), *arms))


def _shared(
    lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region], first: int
) -> tuple[list[Operand], list[int]]:
    """The operands from the `first` on, of which those that are updated lie in their results, and their positions."""
    arguments, sharing = list(operands), lowering.in_place.wanted(node)
    for result, position in sharing.items():
        lowering.copy(operands[position], results[result])
        arguments[position] = results[result]
    return arguments[first:], [position - first for position in sharing.values()]


def with_sizes(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    for name, count, bound in zip(bound_by(node), operands, node.attrs.bounds):
        most = None if bound is None else current_assumptions().facts.over_loops(bound)
        lowering.run(Bind(name, lowering.region(count), bound, node, most))
    first = len(node.attrs.binds)
    arguments, donated = _shared(lowering, node, operands, results, first)
    with lowering.keeping(()):  # any view may have one of the new sizes
        lowering.graph(node.attrs.body, arguments, results, donated)


def while_loop(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    """The carry lives in the results."""
    for initial, carry in zip(operands, results):
        lowering.copy(initial, carry)
    arguments = [*results, *operands[len(results) :]]
    with lowering.collecting() as condition:
        (flag,) = lowering.graph(node.attrs.condition, arguments, [None])
    with lowering.keeping(operands[len(results) :]), lowering.collecting() as body:
        outputs, updated = node.attrs.body.outputs, lowering.in_place.wanted(node)
        following = [results[i] if i in updated else Region.of(x.tensor_type) for i, x in enumerate(outputs)]
        lowering.graph(node.attrs.body, arguments, following, donated=updated)
        for new, carry in zip(following, results):
            lowering.copy(new, carry)
    lowering.run(While(condition, lowering.region(flag), body))


def scan(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    attrs, counter = node.attrs, Var(node.attrs.length)
    carries, step = attrs.carries, Index.of(counter)
    position = step * -1 + (attrs.length - 1) if attrs.reverse else step
    updated, outputs = lowering.in_place.wanted(node), attrs.body.outputs[:carries]
    stops = stops_early(attrs.body, carries)
    states = [_Carry(x.tensor_type, results[i] if i in updated else None, stops) for i, x in enumerate(outputs)]
    for initial, state in zip(operands, states):
        lowering.copy(initial, state.before(Index(0)))
    if attrs.length:
        sequences = [_row(lowering.region(x), position) for x in operands[carries : carries + attrs.sequences]]
        now, following = [state.before(step) for state in states], [state.after(step) for state in states]
        constants = operands[carries + attrs.sequences :]
        counted = _counted(node, position)
        with lowering.keeping(constants), lowering.collecting() as body, _counting(counted):
            arguments = [*now, *sequences, *constants]
            lowering.graph(
                attrs.body, arguments, [*following, *(_row(ys, position) for ys in results[carries:])], updated
            )
            for state, new, old in zip(states, following, now):
                if state.is_fixed:
                    lowering.copy(new, old)
            if counted:
                _make_room(body)
        loop = Repeat(counter, body, now[0] if stops else None, counted)
        loop.polls = cycles_of([loop], endless=0) > _PATIENCE_CYCLES or (
            is_unbounded(attrs.length) and not attrs.sequences
        )
        if not carries and all(map(_stays_local, attrs.body.walk())):
            spread_over(lowering.threads, loop, results, lowering.target)
        lowering.run(loop)
    for state, result in zip(states, results):
        lowering.copy(state.before(Index(attrs.length)), result)


def _stays_local(node: Node) -> bool:
    """Any other op may call a library, or another process."""
    return node.op.kind is not Kind.OPAQUE or node.op in (ops.scan, ops.fused, ops.item)


def _counted(scan: Node, position: Index) -> Counted | None:
    if (counter := counter_of(scan)) is None:
        return None
    assumptions, conditions = current_assumptions().in_loop(counter, scan.attrs.length), step_requirements(scan)
    for condition in conditions:
        assumptions.add(condition)
    (name,), later = symbols_of(counter), set(bound_within(scan.attrs.body))
    return Counted(name, position, assumptions, [c for c in conditions if c.symbols.isdisjoint(later)], scan)


def _counting(counted: Counted | None) -> AbstractContextManager[object]:
    return assuming(counted.assumptions) if counted else nullcontext()


def _make_room(body: Sequence[Step]) -> None:
    """Gives each temporary the size that it has at the step where it is largest."""
    most = current_assumptions().facts.over_loops
    for launch in launches(body):
        for buffer in (buffer.root for each in launch.together for buffer in each.buffers):
            if buffer.space is Space.ARENA and is_open(buffer.nbytes):
                buffer.most = most(buffer.nbytes if buffer.most is None else buffer.most)


class _Carry:
    """Two places that swap roles at each step. A small carry is copied back instead, so that it can be a register.

    One that is updated in place has only its `home`.
    """

    def __init__(self, type: TensorType, home: Region | None, may_stop: bool) -> None:
        self.is_fixed = may_stop or home is not None or Region.of(type).buffer.fits_registers
        self._places = [home or Region.of(type) for _ in range(2)]
        self._pair = Region(
            Buffer(Space.ARENA, 2 * type.nbytes), type.dtype, (2, *type.shape), (type.size, *type.strides)
        )

    def before(self, step: Index) -> Region:
        return self._places[0] if self.is_fixed else _row(self._pair, divmod(step, 2)[1])

    def after(self, step: Index) -> Region:
        return self._places[1] if self.is_fixed else self.before(step + 1)


def _row(stacked: Region, position: Index) -> Region:
    """One index of the first axis."""
    first = Region(stacked.buffer, stacked.dtype, stacked.shape[1:], stacked.strides[1:], stacked.offset)
    return first.sliding(position * stacked.strides[0])
