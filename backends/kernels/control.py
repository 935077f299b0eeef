"""Lowers branches and loops. Their memory is planned like any other, so an iteration allocates nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphc.ir import Node, TensorType
from graphc.ir.signature import bound_by

from ..loops.index import Index, Var, combine, indices, variables
from ..memory.regions import Buffer, Region, Space
from ..memory.steps import Bind, Branch, Repeat, While

if TYPE_CHECKING:
    from .lowering import Lowering, Operand


def cond(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    arguments, sharing, arms = list(operands), lowering.in_place.wanted(node), []
    for result, position in sharing.items():
        lowering.copy(operands[position], results[result])
        arguments[position] = results[result]
    for graph in (node.attrs.then, node.attrs.otherwise):
        with lowering.collecting() as steps:
            lowering.graph(graph, arguments[1:], results, donated=[position - 1 for position in sharing.values()])
        arms.append(steps)
    lowering.run(Branch(lowering.region(operands[0]), *arms))


def with_sizes(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    for name, count, bound in zip(bound_by(node), operands, node.attrs.bounds):
        lowering.run(Bind(name, lowering.region(count), bound, node))
    with lowering.keeping(()):  # any view may have one of the new sizes
        lowering.graph(node.attrs.body, operands[len(node.attrs.binds) :], results)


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
    states = [_Carry(x.tensor_type, results[i] if i in updated else None) for i, x in enumerate(outputs)]
    for initial, state in zip(operands, states):
        lowering.copy(initial, state.before(Index(0)))
    if attrs.length:
        sequences = [_row(lowering.region(x), position) for x in operands[carries : carries + attrs.sequences]]
        now, following = [state.before(step) for state in states], [state.after(step) for state in states]
        constants = operands[carries + attrs.sequences :]
        with lowering.keeping(constants), lowering.collecting() as body:
            arguments = [*now, *sequences, *constants]
            lowering.graph(
                attrs.body, arguments, [*following, *(_row(ys, position) for ys in results[carries:])], updated
            )
            for state, new, old in zip(states, following, now):
                if state.is_fixed:
                    lowering.copy(new, old)
        lowering.run(Repeat(counter, body))
    for state, result in zip(states, results):
        lowering.copy(state.before(Index(attrs.length)), result)


class _Carry:
    """Two places that swap roles at each step. A small carry is copied back instead, so that it can be a register.

    One that is updated in place has only its `home`.
    """

    def __init__(self, type: TensorType, home: Region | None) -> None:
        self.is_fixed = home is not None or Region.of(type).buffer.fits_registers
        self._places = [home or Region.of(type) for _ in range(2)]
        self._pair = Region(
            Buffer(Space.ARENA, 2 * type.nbytes), type.dtype, (2, *type.shape), (type.size, *type.strides)
        )

    def before(self, step: Index) -> Region:
        return self._places[0] if self.is_fixed else _row(self._pair, divmod(step, 2)[1])

    def after(self, step: Index) -> Region:
        return self._places[1] if self.is_fixed else self.before(step + 1)


def _row(stacked: Region, position: Index) -> Region:
    """One index of the first axis, in a buffer that starts at its lowest element."""
    shape, strides, itemsize = stacked.shape[1:], stacked.strides[1:], stacked.dtype.itemsize
    every = combine(indices(variables(shape)), strides)
    lowest = every.low
    start = (position * stacked.strides[0] + (stacked.offset + lowest)) * itemsize
    buffer = Buffer(Space.SLIDING, (every.high - lowest + 1) * itemsize, parent=stacked.buffer, start=start)
    return Region(buffer, stacked.dtype, shape, strides, -lowest)
