"""The arithmetic of a product of bytes or of bfloat16: a dot instruction if one is exact, and else wider numbers.

For a dot, neighbours along the depth are read as one word. The rest of the back end sees a product of such words.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from graphc import ops
from graphc.ir import FLOAT32, INT32, DType, Kind, Node, is_float
from graphc.ir.sizes import exact_quotient, is_open, proved, same
from graphc.ops.quantization import INT8
from graphc.target.dots import Dot

from ..loops.dots import word_of
from ..loops.index import Index
from ..memory.regions import Padding, Region
from .formulas import Apply, Formula, Place

if TYPE_CHECKING:
    from .lowering import Lowering, Operand
    from .nest import LoopBody
    from .products import Epilogue

_EXACT_TERMS = 2**24 // (255 * 128)
"""Up to so many products of bytes add up exactly in float32, which multiplies faster than int32 does."""
_FEWEST_TERMS, _FEWEST_COLUMNS = 3, 3
_FEWEST_FLOAT_TERMS = 16


class Factors(NamedTuple):
    left: Operand
    right: Operand
    padding: Padding
    """What left still needs."""
    epilogue: Epilogue
    dot: Dot | None = None
    accumulator: DType | None = None


def factors_of(lowering: Lowering, node: Node, operands: Sequence[Operand], epilogue: Epilogue) -> Factors:
    """For a matmul or a convolution."""
    (left, right), is_conv, padding = operands, "padding" in node.attrs, node.attrs.get("padding", ())
    if (dot := dot_for(lowering, node, right)) is None:
        if left.dtype == right.dtype:
            return Factors(left, right, padding, epilogue)
        terms = math.prod(right.shape[1:]) if is_conv else right.shape[-2]
        return Factors(left, right, padding, epilogue, None, FLOAT32 if proved(terms <= _EXACT_TERMS) else INT32)
    if dot.left == INT8:
        epilogue = _with_sign_restored(lowering, right, is_conv, epilogue)
    words = left_words(lowering, left, 1 if is_conv else len(left.shape) - 1, padding, dot)
    packed = lowering.compute(functools.partial(right_words, axis=1 if is_conv else -2, dot=dot), right)
    return Factors(words, packed, (), epilogue, dot)


def dot_for(lowering: Lowering, node: Node, right: Operand) -> Dot | None:
    if node.operands[0].dtype == right.dtype and not is_float(right.dtype):
        return None  # such a product wraps in its own dtype
    groups = node.attrs.get("groups", 1)
    terms, columns = (right.shape[1], right.shape[0] // groups) if "groups" in node.attrs else right.shape[-2:]
    if (
        is_open(terms)
        or not right.dtype.itemsize < 4
        or not math.prod(right.shape)
        or proved(columns < _FEWEST_COLUMNS)
    ):
        return None
    dot = lowering.target.dot_for(right.dtype, magnitude_of(right) if right.dtype == INT8 else math.inf)
    fewest = _FEWEST_FLOAT_TERMS if is_float(right.dtype) else _FEWEST_TERMS
    return dot if dot and terms >= fewest and (groups == 1 or terms % dot.terms == 0) else None


def constant_range(value: Operand) -> tuple[float, float]:
    """Bounds of the elements of integers, if they are those of a constant."""
    while isinstance(value, Node) and (value.op.kind is Kind.VIEW or value.op is ops.reformat):
        value = value.operands[0]
    known = ops.value_of(value) if isinstance(value, Node) else None
    return (-math.inf, math.inf) if known is None or not known.size else (int(known.min()), int(known.max()))


def magnitude_of(value: Operand) -> float:
    return max(map(abs, constant_range(value)))


def left_words(lowering: Lowering, value: Operand, axis: int, padding: Padding, dot: Dot) -> Region:
    """Where it lies, if it can be read so; and else in a copy that has that axis last, and whole words along it."""
    if isinstance(value, Region) and value.dtype == dot.left:
        has_room = not any(map(any, padding)) or value.has_halo(padding)
        padded = value.padded(padding) if has_room and padding else value
        if has_room and (words := _as_words(padded, axis, dot)):
            return words

    def prepared(x: Node) -> Node:
        spatial = [*[(0, 0)] * (x.ndim - len(padding)), *padding]
        spatial[axis] = 0, -x.shape[axis] % dot.terms
        x = ops.pad(x, padding=spatial) if any(map(any, spatial)) else x
        x = ops.bitcast(x ^ 128, dtype=INT8) if dot.left == INT8 else ops.astype(x, dot.left)
        return ops.move_axis(x, axis, -1)

    last, result = len(value.shape) - 1, lowering.region(lowering.compute(prepared, value))
    if not _as_words(result, last, dot):
        lowering.copy(result, result := Region.of(result.type))
    words = _as_words(result, last, dot)
    assert words
    return lowering.region(lowering.view(lambda x: ops.move_axis(x, -1, axis), words))


def _as_words(region: Region, axis: int, dot: Dot) -> Region | None:
    others = [stride if size != 1 and at != axis else 0 for at, (size, stride) in enumerate(zip(*region[2:4]))]
    found = [exact_quotient(each, dot.terms) for each in (region.shape[axis], region.offset, *others)]
    if not same(region.strides[axis], 1) or any(count is None for count in found):
        return None
    length, offset, *strides = (count for count in found if count is not None)
    strides[axis] = 1
    shape = *region.shape[:axis], length, *region.shape[axis + 1 :]
    return Region(region.buffer, word_of(dot, dot.left), shape, tuple(strides), offset)


def right_words(x: Node, axis: int, dot: Dot) -> Node:
    bits = ops.bitcast(x, dtype=f"u{x.dtype.itemsize}")
    return in_words(bits, axis, dot.terms, word_of(dot, dot.right))


def in_words(fields: Node, axis: int, terms: int, word: DType) -> Node:
    """Each run of `terms` unsigned numbers along the axis in one word, the first in its lowest bits."""
    if spare := -fields.shape[axis] % terms:
        fields = ops.pad(fields, padding=[(0, spare * (at == axis % fields.ndim)) for at in range(fields.ndim)])
    parts = (ops.astype(ops.slice_axis(fields, axis, at, None, terms), word) for at in range(terms))
    return functools.reduce(operator.or_, (part << at * 8 * word.itemsize // terms for at, part in enumerate(parts)))


def _with_sign_restored(lowering: Lowering, right: Operand, is_conv: bool, epilogue: Epilogue) -> Epilogue:
    """An instruction for signed bytes is given left less 128, and so misses 128 times the sum of right."""

    def missed(x: Node) -> Node:
        sums = ops.sum(ops.astype(x, INT32), axes=range(1, x.ndim) if is_conv else -2, keepdims=True) * 128
        return ops.along_axis(sums, 1, x.ndim) if is_conv else sums

    amounts = lowering.compute(missed, right)

    def restored(place: Place, total: Formula) -> LoopBody:
        own = [Index() if size == 1 else index for index, size in zip(place[-len(amounts.shape) :], amounts.shape)]
        return epilogue(place, Apply(INT32, ops.add, (total, lowering.element(amounts, own))))

    return restored
