"""Matmul and the convolutions, each described as a sum of products."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from graphc import ops
from graphc.ir import DType, Node, Shape, working_dtype
from graphc.ir.sizes import greatest, is_open, proved
from graphc.locks import cached_property
from graphc.ops.slicing import span_of
from graphc.target.dots import Dot

from ..loops.index import Index, Var, extent_of, indices, variables, varies
from ..memory.regions import Padding, Region, Space
from .formulas import Apply, Formula, Load, Place, Placeholder, cast, load
from .narrow import factors_of
from .nest import Assignment, LoopBody, LoopNest, new_place
from .segments import Phase, Segment, phases_by_axis, segments_by_axis

if TYPE_CHECKING:
    from .lowering import Lowering, Operand

Epilogue: TypeAlias = Callable[[Place, Formula], LoopBody]
"""What is done with the sum that belongs at a place of the result."""

_MAX_HALO = 16
_FEW_CHANNELS = 4
FEW = 2
"""So few rows or columns are not worth a vector."""


def is_few(count: int) -> bool:
    return not is_open(count) and count <= FEW


@dataclass
class ProductLoops:
    batch: list[Var]
    rows: list[Var]
    column: Var
    depth: list[Var]

    @property
    def terms(self) -> int:
        return extent_of(self.depth)

    @property
    def results(self) -> int:
        return extent_of([*self.batch, *self.rows, self.column])

    def cut_rows(self, inner: int) -> tuple[list[Var], list[Var]]:
        return self.rows[: len(self.rows) - inner], self.rows[len(self.rows) - inner :]


class Decoding(NamedTuple):
    """How a term of right is worked out from what is stored."""

    parameters: Sequence[tuple[Operand, list[Index]]]
    """Each with where it is read. Its last axis is the column's."""
    formula: Callable[..., Formula]
    """Of the loads of right and of the parameters."""
    terms: int
    """How many an element of right holds."""


@dataclass
class Product:
    """The sum over the depth of left * right, where right is the same for all rows."""

    loops: ProductLoops
    left: Load
    right: Operand
    right_axes: list[Index]
    """Where right is read. Its last axis is the column's."""
    finish: Callable[[Formula], LoopBody]
    is_partial: bool = False
    """Whether its sums are an intermediate, as after a split of the depth."""
    is_repeated: bool = False
    """Whether it is in a loop that leaves right as it is, so that one packing serves every step."""
    dot: Dot | None = None
    """With one, both sides are words of several terms, and the depth counts words."""
    decoding: Decoding | None = None

    accumulator: DType | None = None
    """The dtype of the sums, if it is not the one that arithmetic on left is done in."""

    @cached_property
    def total(self) -> Placeholder:
        return Placeholder(
            self.dot.total
            if self.dot
            else working_dtype(self.left.dtype)
            if self.accumulator is None
            else self.accumulator
        )

    @property
    def is_plain(self) -> bool:
        """Whether a term is just the product of two loads."""
        return self.dot is None and self.decoding is None

    @cached_property
    def finished(self) -> LoopBody:
        """The epilogue, in terms of `total`."""
        return self.finish(self.total)

    @property
    def right_bytes(self) -> int:
        """For one batch."""
        words = self.loops.terms // (self.decoding.terms if self.decoding else 1)
        return words * self.loops.column.extent * self.right.dtype.itemsize

    def as_nest(self, right: Region) -> LoopNest:
        factors = (cast(factor, self.total.dtype) for factor in (self.left, load(right, self.right_axes)))
        return replace(
            self._summed(Apply(self.total.dtype, ops.mul, tuple(factors)), self.loops.depth), is_product=True
        )

    def split_depth(self, parts: Sequence[int]) -> tuple[Product, Callable[[], LoopNest]]:
        """A product that gives partial sums, and what makes the nest that adds those up."""
        loops = self.loops
        chunks, depth = variables(parts), variables([var.extent // n for var, n in zip(loops.depth, parts)])
        aliases = {var: Index.of(a) * b.extent + Index.of(b) for var, a, b in zip(loops.depth, chunks, depth)}
        partial = new_place(self.total.dtype, [*chunks, *loops.batch, *loops.rows, loops.column])
        return Product(
            replace(loops, batch=[*chunks, *loops.batch], depth=depth),
            replace(self.left, offset=self.left.offset.replacing(aliases)),
            self.right,
            [index.replacing(aliases) for index in self.right_axes],
            lambda total: LoopBody([Assignment(partial, total)]),
            is_partial=True,
            dot=self.dot,
            accumulator=self.accumulator,
        ), lambda: self._summed(partial, chunks)

    def _summed(self, term: Formula, over: list[Var]) -> LoopNest:
        total = new_place(term.dtype, [], Space.LOCAL)
        bodies = [LoopBody([Assignment(total, term, ops.add)], reduced=over), self.finish(total)]
        return LoopNest([*self.loops.batch, *self.loops.rows, self.loops.column], bodies)


def _finish(node: Node, epilogue: Epilogue, place: Place) -> Callable[[Formula], LoopBody]:
    return lambda total: epilogue(place, cast(total, node.dtype))


def matmul(lowering: Lowering, node: Node, operands: Sequence[Operand], epilogue: Epilogue) -> None:
    factors = factors_of(lowering, node, operands, epilogue)
    *leading, row, column = result = variables(node.shape)
    a, b, depth = factors.left, factors.right, Var(factors.left.shape[-1])
    few_columns = is_few(column.extent) and not is_few(row.extent) and (isinstance(a, Node) or a.strides[-2] == 1)
    if few_columns and not factors.dot:  # then compute the transpose, with its vectors along the rows
        a, b, row, column = lowering.view(ops.matrix_transpose, b), lowering.view(ops.matrix_transpose, a), column, row

    def broadcast(shape: Shape) -> list[Index]:
        own = leading[len(leading) + 2 - len(shape) :]
        return [Index.of(var) if size != 1 else Index() for var, size in zip(own, shape)]

    right_axes = [*broadcast(b.shape), *indices([depth, column])]
    batch = [var for var in leading if Index.of(var) in right_axes and varies(var.extent)]
    loops = ProductLoops(batch, [*(var for var in leading if var not in batch), row], column, [depth])
    left = load(lowering.padded(a, ()), [*broadcast(a.shape), *indices([row, depth])])
    finish = _finish(node, factors.epilogue, indices(result))
    product = Product(loops, left, b, right_axes, finish, is_repeated=lowering.is_invariant(b))
    lowering.run(replace(product, dot=factors.dot, accumulator=factors.accumulator))


def _by_group(x: Node, axis: int, groups: int) -> Node:
    return ops.reshape(x, shape=(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _grouped(
    lowering: Lowering,
    group: Var,
    channel: Var,
    rows: list[Var],
    depth: list[Var],
    left: Load,
    right: Operand,
    finish: Callable[[Formula], LoopBody],
) -> Product:
    """`right` has the axes (group, *depth, channel). With a channel or two in each, vectors run across groups."""
    axes = [group, *depth, channel]
    if is_few(channel.extent) and not is_few(group.extent):
        right = lowering.view(lambda x: ops.transpose(x, axes=[x.ndim - 1, *range(1, x.ndim - 1), 0]), right)
        axes = [channel, *depth, group]
    return Product(ProductLoops([axes[0]], rows, axes[-1], depth), left, right, indices(axes), finish)


def _channel(group: Var, within: Var) -> Index:
    return Index.of(group) * within.extent + Index.of(within)


def _seen(node: Node, outputs: Sequence[Var], taps: Sequence[Var]) -> list[Index]:
    geometry = zip(indices(outputs), indices(taps), node.attrs.strides, node.attrs.dilations)
    return [out * stride + tap * dilation for out, tap, stride, dilation in geometry]


def conv_padding(node: Node) -> Padding:
    return () if segments_by_axis(node) else node.attrs.padding


def _skipped(lowering: Lowering, weight: Operand, block: Sequence[Segment]) -> Region:
    """For each channel, what the taps in the padding add: 0, or NaN for a weight that is not finite."""
    inside = np.zeros(weight.shape[2:], bool)
    inside[tuple(slice(segment.taps.start, segment.taps.stop) for segment in block)] = True

    def of_taps(w: Node) -> Node:
        return ops.sum(ops.astype(w, working_dtype(w.dtype)) * 0, axes=1)

    def outside(zeros: Node) -> Node:
        return ops.sum(ops.where(ops.const(inside), 0, zeros), axes=range(1, zeros.ndim))

    return lowering.region(lowering.compute(outside, lowering.compute(of_taps, weight)))


def _after_adding(terms: Region, at: Index, finish: Callable[[Formula], LoopBody]) -> Callable[[Formula], LoopBody]:
    return lambda total: finish(Apply(total.dtype, ops.add, (total, cast(load(terms, [at]), total.dtype))))


def conv(lowering: Lowering, node: Node, operands: Sequence[Operand], epilogue: Epilogue) -> None:
    factors, segments = factors_of(lowering, node, operands, epilogue), segments_by_axis(node)
    groups, (outputs, inputs, *window) = node.attrs.groups, factors.right.shape
    source = lowering.padded(factors.left, ((0, 0),) * len(factors.padding) if segments else factors.padding)
    for block in itertools.product(*segments) if segments else [()]:
        image, group, output, input = variables([node.shape[0], groups, outputs // groups, inputs])
        pixel = variables([len(segment.outputs) for segment in block] or node.shape[2:])
        taps = variables([len(segment.taps) for segment in block] or window)
        place, seen = indices(pixel), _seen(node, pixel, taps)
        for axis, segment in enumerate(block):
            first, before = segment.outputs.start, factors.padding[axis][0] if factors.padding else 0
            place[axis] += first
            seen[axis] += first * node.attrs.strides[axis] + segment.taps.start * node.attrs.dilations[axis] - before

        def arranged(w: Node, block: Sequence[Segment] = block) -> Node:
            for axis, segment in enumerate(block, 2):
                w = ops.slice_axis(w, axis, segment.taps.start, segment.taps.stop)
            return ops.transpose(_by_group(w, 0, groups), axes=[0, *range(3, w.ndim + 1), 2, 1])

        left = load(source, [Index.of(image), _channel(group, input), *seen])
        right = lowering.view(arranged, factors.right)
        finish = _finish(node, factors.epilogue, [Index.of(image), _channel(group, output), *place])
        if block and extent_of(taps) < math.prod(window):
            finish = _after_adding(_skipped(lowering, operands[1], block), _channel(group, output), finish)
        product = _grouped(lowering, group, output, [image, *pixel], [*taps, input], left, right, finish)
        lowering.run(replace(product, dot=factors.dot, accumulator=factors.accumulator))


def conv_weight_grad(lowering: Lowering, node: Node, operands: Sequence[Operand], epilogue: Epilogue) -> None:
    x, dy = operands
    groups, (outputs, inputs, *window) = node.attrs.groups, node.shape
    image, group, output, input = variables([dy.shape[0], groups, outputs // groups, inputs])
    pixel, taps = variables(dy.shape[2:]), variables(window)
    left = load(
        lowering.padded(x, node.attrs.padding), [Index.of(image), _channel(group, input), *_seen(node, pixel, taps)]
    )
    right = lowering.view(lambda y: ops.transpose(_by_group(y, 1, groups), axes=[1, 0, *range(3, y.ndim + 1), 2]), dy)
    place = [_channel(group, output), Index.of(input), *indices(taps)]
    finish = _finish(node, epilogue, place)
    lowering.run(_grouped(lowering, group, output, [*taps, input], [image, *pixel], left, right, finish))


def _enough(needs: Sequence[int]) -> int:
    """A fixed number if one will do, since only that can be a halo."""
    fixed = (count for count in range(_MAX_HALO) if all(proved(need <= count) for need in needs))
    return next(fixed, functools.reduce(greatest, needs, 0))


def transposed_padding(node: Node) -> Padding:
    """What the input of a transposed convolution needs for all its phases."""
    return tuple(
        (
            max([0, *(-p.start for p in phases)]),
            _enough([p.start + p.count + (len(p.taps) - 1) * p.spacing - size for p in phases if p.taps]),
        )
        for phases, size in zip(phases_by_axis(node), node.operands[0].shape[2:])
    )


def _taps_of(w: Node, axis: int, phase: Phase) -> Node:
    """That axis becomes two: the taps of a phase, and the phases that it stands for."""
    before, after, count, step = w.shape[:axis], w.shape[axis + 1 :], len(phase.taps), -phase.taps.step
    if phase.width == 1 or not count:
        own = ops.slice_axis(w, axis, phase.taps.start, None if count else 0, phase.taps.step)
        return ops.broadcast_to(ops.expand_dims(own, axis + 1), (*before, count, phase.width, *after))
    w = ops.slice_axis(w, axis, phase.taps[-1], phase.taps[0] + step)
    w = ops.pad(w, padding=[(0, (count * step - w.shape[axis]) * (a == axis)) for a in range(w.ndim)])
    return ops.flip(span_of(ops.reshape(w, shape=(*before, count, step, *after)), axis + 1, 0, phase.width), axis)


def conv_transpose(lowering: Lowering, node: Node, operands: Sequence[Operand], epilogue: Epilogue) -> None:
    y, weight = operands
    attrs, (inputs, outputs, *_), padding = node.attrs, weight.shape, transposed_padding(node)
    source = lowering.padded(y, padding)
    for phases in itertools.product(*phases_by_axis(node)):
        image, group, output, input = variables([node.shape[0], attrs.groups, outputs, inputs // attrs.groups])
        pixel, taps = variables([p.count for p in phases]), variables([len(p.taps) for p in phases])
        shifts = variables([p.width for p in phases])
        column = group if is_few(outputs) and not is_few(attrs.groups) else output
        if not is_open(column.extent) and column.extent <= _FEW_CHANNELS and column.extent < shifts[-1].extent:
            column = shifts[-1]
        batch = [var for var in (group, *shifts, output) if var is not column]
        stored, axes = [group, input, output, *itertools.chain(*zip(taps, shifts))], [*batch, *taps, input, column]
        order = [stored.index(var) for var in axes]

        def arranged(w: Node, phases: Sequence[Phase] = phases, order: Sequence[int] = order) -> Node:
            for axis, phase in reversed(list(enumerate(phases, 2))):
                w = _taps_of(w, axis, phase)
            return ops.transpose(_by_group(w, 0, attrs.groups), axes=order)

        steps = zip(indices(pixel), indices(taps), phases, padding)
        seen = [out + tap * phase.spacing + (phase.start + before) for out, tap, phase, (before, _) in steps]
        left = load(source, [Index.of(image), _channel(group, input), *seen])
        spread = zip(indices(pixel), attrs.strides, indices(shifts), phases)
        place = [Index.of(image), _channel(group, output), *(out * s + shift + p.first for out, s, shift, p in spread)]
        is_view = extent_of(shifts) == 1 or not extent_of(taps)
        right = lowering.view(arranged, weight) if is_view else lowering.compute(arranged, weight)
        loops = ProductLoops(batch, [image, *pixel], column, [*taps, input])
        lowering.run(Product(loops, left, right, indices(axes), _finish(node, epilogue, place)))
