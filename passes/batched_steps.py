"""Computes values of a scan's body for many steps at once. The counter becomes a range, and `x[i]` a slice of rows."""

from collections.abc import Sequence

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import Kind, Node, ancestors
from graphc.ir.graph import symbols_in
from graphc.ir.sizes import Dim, Symbol, is_open, same, substitute, symbols_of
from graphc.ir.sizes.polynomial import of_atom
from graphc.ops.open_sizes import size_as_value
from graphc.ops.slicing import span_of, windows
from graphc.transforms.batched_ops import Batch
from graphc.transforms.vmap import vectorize

from .sections import Section, Span, section_of, sliced, substituted, updated


def moving_axis(section: Section, counted: frozenset[Symbol]) -> tuple[int, int] | None:
    """The one axis along which a section moves from step to step, and by how much, if that is always the same."""
    axes = [axis for axis, span in enumerate(section) if not counted.isdisjoint(symbols_of(span.start))]
    if len(axes) != 1 or not counted.isdisjoint(symbols_of(*(span.size for span in section))):
        return None
    (name,), start = counted, section[axes[0]].start
    stride = substitute(start, {name: of_atom(name) + 1}) - start
    return None if is_open(stride) or not stride else (axes[0], stride)


def tiles(section: Section, counted: frozenset[Symbol]) -> bool:
    """Whether the sections of all steps together are one section."""
    if (move := moving_axis(section, counted)) is None:
        return False
    span = section[move[0]]
    return same(span.size, 1) or same(span.size * span.step, move[1])


def _moved(x: Node, source: int, destination: int) -> Node:
    """Past axes of one element that is only a reshape, which later analyses see through."""
    moved = ops.move_axis(x, source, destination)
    passed = x.shape[min(source, destination) : max(source, destination) + 1]
    return ops.reshape_to(x, moved.shape) if sum(not same(size, 1) for size in passed) < 2 else moved


def _without_unit_axes(node: Node, operands: list[Node]) -> Node:
    """An element that was sliced out has such axes. Reshapes between the ops on a batch would hinder fusion."""
    if node.op.kind is not Kind.ELEMENTWISE or not all(same(x.size, 1) or same(x.shape, node.shape) for x in operands):
        return node.copy_onto(operands)
    return ops.reshape_to(node.copy_onto([ops.squeeze(x) for x in operands]), node.shape)


class Steps:
    """`count` steps from the `first` on, of a scan that is given `operands`."""

    def __init__(self, loop: Node, operands: Sequence[Node], first: Dim, count: Dim) -> None:
        self._loop, self._operands, self._first, self._count = loop, operands, first, count
        self._counted = symbols_of(loop.attrs.get("counter"))

    def values(self, nodes: Sequence[Node]) -> list[Node]:
        """Each with the steps as its first axis. A carry counts as being what it is at the start."""
        attrs, batched = self._loop.attrs, dict[Node, Node]()

        def row_of(rows: Node) -> Node:
            batched[row := ops.input(type=rows.tensor_type.with_shape(rows.shape[1:]))] = rows
            return row

        built = dict(zip(attrs.body.inputs, self._operands))
        for sequence in attrs.body.inputs[attrs.carries : attrs.carries + attrs.sequences]:
            built[sequence] = row_of(span_of(built[sequence], 0, self._first, self._count))
        for node in ancestors(nodes, stop=set(built)):
            operands = [built[operand] for operand in node.operands]
            if self._counted.isdisjoint(symbols_in(node.attrs)):
                built[node] = _without_unit_axes(node, operands)
            elif node.op is ops.size:
                positions = ops.iota(size=self._count) + self._first
                built[node] = row_of(size_as_value(node.attrs.value, min(self._counted), positions))
            elif node.op is ops.slice and batched.keys().isdisjoint(ancestors(operands, stop=set(self._operands))):
                built[node] = row_of(self._read(operands[0], section_of(node)))
            else:
                raise UnsupportedError(f"a {node.op.name} in it differs from step to step")
        return list(map(Batch(self._count).whole, vectorize([built[node] for node in nodes], batched, self._count)))

    def _read(self, x: Node, section: Section) -> Node:
        if (move := moving_axis(section, self._counted)) is None:
            raise UnsupportedError("a slice in it changes its size, or does not move evenly along one axis")
        (axis, stride), sizes = move, [span.size for span in section]
        if tiles(section, self._counted):
            whole = sliced(x, self._covered(section))
            return _moved(ops.reshape_to(whole, (*sizes[:axis], self._count, *sizes[axis:])), axis, 0)
        section = substituted(section, dict.fromkeys(self._counted, self._first))
        span, travel = section[axis], (self._count - 1) * abs(stride)
        width = span.highest - span.lowest + 1
        reach = Span(span.lowest - travel * (stride < 0), travel + width)
        each = windows(sliced(x, (*section[:axis], reach, *section[axis + 1 :])), axis, width)
        picks = [Span(0, size) for size in each.shape]
        picks[axis : axis + 2] = (
            Span(travel * (stride < 0), self._count, stride),
            Span(span.start - span.lowest, span.size, span.step),
        )
        return _moved(sliced(each, tuple(picks)), axis, 0)

    def written(self, x: Node, section: Section, pieces: Node) -> Node:
        """`x` once each step has put its piece at its section. Those must tile."""
        axis, _ = moving_axis(section, self._counted) or (0, 0)
        covered = self._covered(section)
        return updated(x, covered, ops.reshape_to(_moved(pieces, 0, axis), [span.size for span in covered]))

    def _covered(self, section: Section) -> Section:
        axis, stride = moving_axis(section, self._counted) or (0, 0)
        spans = list(substituted(section, dict.fromkeys(self._counted, self._first)))
        start, size, step = spans[axis]
        spans[axis] = Span(start, size * self._count, stride if same(size, 1) else step)
        return tuple(spans)
