"""The rules of the `algebra` pass that simplify how elements are moved."""

from graphc import ops
from graphc.ir import Format, Node
from graphc.ir.sizes import hint, is_open, proved
from graphc.ops.slicing import span_of
from graphc.rewrite import EXACT, Outcome, Refusal, rule, scalar_of, uses

from .sections import Span, last_write, read_within, section_of

_FEW_ELEMENTS = 64
_FEW_UPDATES = 8
_SELECTED_SHARE = 2


@rule(ops.reshape, ops.broadcast, ops.pad, ops.slice, numerics=EXACT)
def drop_idle_view(node: Node) -> Outcome:
    """A view that keeps every element in its place is none."""
    (x,) = node.operands
    reverses = node.op is ops.slice and any(step < 0 for step in node.attrs.steps)
    return x if x.shape == node.shape and not reverses else None


@rule(ops.reshape, ops.broadcast, ops.reformat, numerics=EXACT)
def keep_last_view(node: Node) -> Outcome:
    """Of two reshapes, broadcasts or reformats, only the second counts."""
    (inner,) = node.operands
    if node.op is ops.reformat and inner.format is node.format:
        return inner
    return node.with_operands(inner.operands) if inner.op is node.op else None


@rule(ops.transpose, numerics=EXACT)
def merge_transposes(node: Node) -> Outcome:
    """Two transposes are one, and one that moves nothing is none."""
    (x,) = node.operands
    if x.op is ops.transpose:
        return ops.transpose(*x.operands, axes=[x.attrs.axes[axis] for axis in node.attrs.axes])
    return x if list(node.attrs.axes) == sorted(node.attrs.axes) else None


@rule(ops.reshape, ops.transpose, ops.slice, numerics=EXACT)
def view_of_uniform(node: Node) -> Outcome:
    """Any view of one repeated value is that value repeated."""
    (x,) = node.operands
    if x.op is ops.broadcast and x.operands[0].size == 1:
        return ops.broadcast_to(ops.reshape_to(x.operands[0], ()), node.shape)
    return None


@rule(ops.slice, numerics=EXACT)
def merge_slices(node: Node) -> Outcome:
    """A slice of a slice is one slice."""
    (inner,) = node.operands
    if inner.op is not ops.slice:
        return None
    starts = [a + b * step for a, b, step in zip(inner.attrs.starts, node.attrs.starts, inner.attrs.steps)]
    steps = [a * b for a, b in zip(inner.attrs.steps, node.attrs.steps)]
    return ops.slice(*inner.operands, starts=starts, sizes=node.shape, steps=steps)


@rule(ops.slice, numerics=EXACT)
def select_for_sort(node: Node) -> Outcome:
    """The few first or last of a sorted order are selected, and the rest is not sorted."""
    (order,) = node.operands
    if order.op is not ops.argsort or not node.size:
        return None
    axis, starts = order.attrs.axis, list(node.attrs.starts)
    span, length = section_of(node)[axis], order.shape[axis]
    count, last = min(
        (span.highest + 1, False), (length - span.lowest, True), key=lambda pair: (is_open(pair[0]), hint(pair[0]))
    )
    if not proved(count > 0) or (hint(count) * _SELECTED_SHARE > length if not is_open(length) else is_open(count)):
        return None
    if uses(order) > 1:
        return Refusal("something else reads the whole order")
    starts[axis] -= (length - count) * last
    return node.with_operands([ops.argselect(*order.operands, axis=axis, count=count, last=last)], {"starts": starts})


@rule(ops.slice, numerics=EXACT)
def select_values(node: Node) -> Outcome:
    """A small part of sorted values is selected, and the rest is not sorted."""
    (ordered,) = node.operands
    if ordered.op is not ops.sorted_values or not node.size:
        return None
    axis, starts, steps = ordered.attrs.axis, list(node.attrs.starts), list(node.attrs.steps)
    count, length = node.shape[axis], ordered.shape[axis]
    if not proved(length > 0) or hint(count) * _SELECTED_SHARE > hint(length):
        return None
    if uses(ordered) > 1:
        return Refusal("something else reads the sorted values")
    ranks = ops.along_axis(ops.iota(size=count) * steps[axis] + starts[axis], axis, node.ndim)
    starts[axis], steps[axis] = 0, 1
    selected = ops.order_statistics(*ordered.operands, ranks, axis=axis)
    return node.with_operands([selected], {"starts": starts, "steps": steps})


@rule(ops.slice, numerics=EXACT)
def slice_of_concat(node: Node) -> Outcome:
    """A slice that lies in one piece of a concatenation reads that piece."""
    (whole,) = node.operands
    if whole.op is not ops.concat or not node.size:
        return None
    spans, axis, start = section_of(node), whole.attrs.axis, 0
    for piece in whole.operands:
        if not proved(spans[axis].start >= start + piece.shape[axis]):
            place = tuple(Span(start * (a == axis), n) for a, n in enumerate(piece.shape))
            return read_within(piece, spans, place)
        start += piece.shape[axis]
    return None


@rule(ops.slice, numerics=EXACT)
def slice_of_update(node: Node) -> Outcome:
    """A slice reads what was written to its place, and looks past writes to other places."""
    x, written = last_write(node.operands[0], section_of(node)) if node.size else (node.operands[0], None)
    if written is None:
        return node.with_operands([x])
    if hint(node.size) > _FEW_ELEMENTS and uses(x) > 1:
        return Refusal("the array is stored for its other readers, so what was written would be stored twice")
    return written


@rule(ops.update_slice, numerics=EXACT)
def update_all_or_nothing(node: Node) -> Outcome:
    """Writing every element, or none, needs no merge."""
    x, update = node.operands
    if update.shape == x.shape and min(node.attrs.steps, default=1) > 0:
        return update
    return None if update.size else x


@rule(ops.update_slice, numerics=EXACT)
def overwritten_update(node: Node) -> Outcome:
    """Of two writes to one place, only the second counts."""
    earlier, update = node.operands
    if earlier.op is ops.update_slice and earlier.attrs == node.attrs and earlier.operands[1].shape == update.shape:
        return node.with_operands([earlier.operands[0], update])
    return None


@rule(ops.update_slice, numerics=EXACT)
def updates_to_concat(node: Node) -> Outcome:
    """Many writes that fill an array row after row, from either end, are a concatenation."""
    if (rows := _rows_written(node)) is None or (rows.start and rows.stop != node.shape[0]):
        return None
    pieces, x, forwards = [node.operands[1]], node.operands[0], rows.start != 0
    while (earlier := _rows_written(x)) is not None and uses(x) == 1:
        if (earlier.stop != rows.start) if forwards else (earlier.start != rows.stop):
            break
        pieces.append(x.operands[1])
        x, rows = x.operands[0], earlier
    if len(pieces) <= _FEW_UPDATES or sum(piece.shape[0] for piece in pieces) != node.shape[0]:
        return None
    return ops.concat(*(pieces[::-1] if forwards else pieces), axis=0)


def _rows_written(node: Node) -> Span | None:
    if node.op is not ops.update_slice or node.format is not Format.DEFAULT or not node.ndim:
        return None
    rows, *others = section_of(node)
    return (
        rows
        if rows.step == 1
        and all(span.size == n and (span.step == 1 or n == 1) for span, n in zip(others, node.shape[1:]))
        else None
    )


@rule(ops.concat, numerics=EXACT)
def drop_empty_pieces(node: Node) -> Outcome:
    """Empty pieces add nothing to a concatenation, and one piece needs none."""
    pieces = [piece for piece in node.operands if piece.shape[node.attrs.axis]] or [node.operands[0]]
    return pieces[0] if len(pieces) == 1 else node.with_operands(pieces)


@rule(ops.gather, numerics=EXACT)
def gather_one_index(node: Node) -> Outcome:
    """Reading at one constant index is a slice."""
    x, *indices = node.operands
    index, axis = scalar_of(indices[0]), node.attrs.axis
    if len(indices) > 1 or index is None or indices[0].size != 1:
        return None
    start = int(index) + x.shape[axis] * (index < 0)
    if not (proved(start >= 0) and proved(start < x.shape[axis])):
        return None
    return ops.reshape_to(span_of(x, axis, start, 1), node.shape)


@rule(ops.conv, numerics=EXACT)
def pad_into_conv(node: Node) -> Outcome:
    """A convolution pads with zeros by itself."""
    padded, weight = node.operands
    if padded.op is not ops.pad or padded.attrs.value != 0 or padded.attrs.padding[:2] != ((0, 0), (0, 0)):
        return None
    padding = [(a + c, b + d) for (a, b), (c, d) in zip(padded.attrs.padding[2:], node.attrs.padding)]
    return node.with_operands([padded.operands[0], weight], {"padding": padding})


VIEW_RULES = [
    *(drop_idle_view, keep_last_view, merge_transposes, view_of_uniform, merge_slices, slice_of_concat),
    *(slice_of_update, update_all_or_nothing, overwritten_update, updates_to_concat),
    *(drop_empty_pieces, gather_one_index, pad_into_conv, select_for_sort, select_values),
]
