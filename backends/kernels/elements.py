"""One element of each source, view and assembly, and one term of each reduction. Views become index arithmetic."""

import itertools
import operator

import numpy as np

from graphc import ops
from graphc.ir import INT64, Node, dense_strides, value_range
from graphc.ir.sizes import proved

from ..loops.index import Index, Lookup, combine, unflatten
from .formulas import Formula, Formulas, Number, Place, Position, choose, identity_of


def constant(formulas: Formulas, node: Node, place: Place) -> Formula:
    return Number(node.dtype, node.attrs.value.array.flat[0])


def iota(formulas: Formulas, node: Node, place: Place) -> Formula:
    return Position(node.dtype, place[0])


def size(formulas: Formulas, node: Node, place: Place) -> Formula:
    return Position(node.dtype, Index(node.attrs.value))


def broadcast(formulas: Formulas, node: Node, place: Place) -> Formula:
    (x,) = node.operands
    return formulas.at(x, place[len(place) - x.ndim :])


def reshape(formulas: Formulas, node: Node, place: Place) -> Formula:
    """Axes are matched in the smallest groups that hold the same elements, which keeps divisions few."""
    (x,) = node.operands
    ours, theirs = (list(itertools.accumulate(shape, operator.mul)) for shape in (node.shape, x.shape))
    if ours and theirs:
        theirs = [ours[-1] if count == theirs[-1] else count for count in theirs]  # they may be written otherwise
    source: list[Index] = []
    start = 0
    for count in (count for count in dict.fromkeys(ours) if count in theirs):
        stop, source_stop = len(ours) - ours[::-1].index(count), len(theirs) - theirs[::-1].index(count)
        flat = combine(place[start:stop], dense_strides(node.shape[start:stop]))
        source += unflatten(flat, x.shape[len(source) : source_stop])
        start = stop
    return formulas.at(x, source + [Index()] * (x.ndim - len(source)))


def transpose(formulas: Formulas, node: Node, place: Place) -> Formula:
    return formulas.at(node.operands[0], [place[node.attrs.axes.index(axis)] for axis in range(node.ndim)])


def slice(formulas: Formulas, node: Node, place: Place) -> Formula:
    return formulas.at(
        node.operands[0], [i * step + start for i, start, step in zip(place, node.attrs.starts, node.attrs.steps)]
    )


def pad(formulas: Formulas, node: Node, place: Place) -> Formula:
    (x,) = node.operands
    inner = [index - before for index, (before, _) in zip(place, node.attrs.padding)]
    return choose(
        zip(inner, x.shape),
        lambda: formulas.at(x, inner),
        lambda: Number(x.dtype, np.full((), node.attrs.value, x.dtype)),
    )


def update_slice(formulas: Formulas, node: Node, place: Place) -> Formula:
    x, update = node.operands
    steps = zip(place, node.attrs.starts, node.attrs.steps)
    parts = [divmod((index - start) * (1 if step > 0 else -1), abs(step)) for index, start, step in steps]
    inner = [quotient for quotient, _ in parts]
    conditions = [*zip(inner, update.shape), *((remainder, 1) for _, remainder in parts)]
    return choose(conditions, lambda: formulas.at(update, inner), lambda: formulas.at(x, place))


def concat(formulas: Formulas, node: Node, place: Place) -> Formula:
    axis = node.attrs.axis
    starts = [0, *itertools.accumulate(piece.shape[axis] for piece in node.operands)]

    def among(first: int, last: int) -> Formula:
        if last - first == 1:
            return formulas.at(node.operands[first], [*place[:axis], place[axis] - starts[first], *place[axis + 1 :]])
        middle = (first + last) // 2
        return choose([(place[axis], starts[middle])], lambda: among(first, middle), lambda: among(middle, last))

    return among(0, len(node.operands))


def gather(formulas: Formulas, node: Node, place: Place) -> Formula:
    (x, *indices), axis = node.operands, node.attrs.axis
    after = node.ndim - (x.ndim - axis - len(indices))
    picked = [
        _index(formulas, index, place[after - index.ndim : after], size) for index, size in zip(indices, x.shape[axis:])
    ]
    return formulas.at(x, [*place[:axis], *picked, *place[after:]])


def _index(formulas: Formulas, node: Node, place: Place, size: int) -> Index:
    """An element of `node`, used as an index into an axis of `size`."""
    formula = formulas.at(node, place)
    if isinstance(formula, Position) and is_position(node, size):
        return formula.index
    return Index.of(Lookup(size, formula))


def is_position(node: Node, size: int) -> bool:
    """Whether `node` is a view of an iota, all of whose values index an axis of `size`."""
    node = ops.beneath_views(node)
    return (
        node.op is ops.iota
        and proved(node.size <= size)
        and (node.dtype == INT64 or proved(node.size <= value_range(node.dtype)[1]))
    )


def along_axes(formulas: Formulas, node: Node, place: Place, window: Place) -> Formula:
    assert node.op.follows
    loops = [*place, *window]
    return formulas.at(node.operands[0], [loops[axis] for axis in node.op.follows(node)[0] if axis is not None])


def in_window(formulas: Formulas, node: Node, place: Place, window: Place) -> Formula:
    (x,), attrs = node.operands, node.attrs
    geometry = zip(place[2:], window, attrs.strides, attrs.dilations, attrs.padding)
    seen = [
        *place[:2],
        *(out * stride + tap * dilation - before for out, tap, stride, dilation, (before, _) in geometry),
    ]
    padding = Number(x.dtype, identity_of(node.op.combiner, x.dtype))
    return choose(zip(seen, x.shape), lambda: formulas.at(x, seen), lambda: padding)
