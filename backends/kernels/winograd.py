"""Winograd's convolution: a transform of each input tile, a matrix product for each of its points, and one back.

The points are 0, infinity, and the pairs +p and -p. A pair's two rows share their even and their odd part.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphc import ops
from graphc.ir import FLOAT32, INT64, Format, Node, TensorType, working_dtype
from graphc.ir.sizes import is_open
from graphc.target.dots import Dot

from ..loops.index import Index, Lookup, indices, variables
from ..memory.regions import Padding, Region
from .formulas import Apply, Formula, Number, Place, Placeholder, Position, cast, cost_of, load, walk
from .narrow import left_words, right_words
from .nest import Assignment, LoopBody, LoopNest
from .products import Epilogue, Product, ProductLoops

if TYPE_CHECKING:
    from .lowering import Lowering, Operand

_INLINE_EPILOGUE = 12

Line = Sequence[Formula]


class Scheme(NamedTuple):
    tile: int
    pairs: tuple[float, ...]
    scale: int = 1
    """What the weights' transform is multiplied by along each axis, to make it whole."""
    last: int = 1
    """For the point at infinity, this much of the scale is left to the results' transform."""


# For the tile of 4, these round better than the usual 1 and 2.
_ON_FLOATS = {2: Scheme(2, (1.0,)), 4: Scheme(4, (math.sqrt(0.5), math.sqrt(2.0)))}


def winograd_padding(node: Node, tile: int | None = None) -> Padding:
    """The convolution's own, and more at the end to make whole tiles."""
    tile = tile or node.attrs.tile
    spare = (tile - 1 if is_open(-n % tile) else -n % tile for n in node.shape[2:])
    return tuple((before, after + more) for (before, after), more in zip(node.attrs.padding, spare))


def conv_winograd(lowering: Lowering, node: Node, operands: Sequence[Operand], epilogue: Epilogue) -> None:
    def rounded(place: Place, total: Formula) -> LoopBody:
        return epilogue(place, cast(total, node.dtype))

    convolve(lowering, node, operands, rounded, _ON_FLOATS[node.attrs.tile])


def convolve(
    lowering: Lowering,
    node: Node,
    operands: Sequence[Operand],
    epilogue: Epilogue,
    scheme: Scheme,
    dot: Dot | None = None,
) -> None:
    """The epilogue gets sums that are too large by the square of the scheme's scale."""
    (x, weight), tile, dtype = operands, scheme.tile, working_dtype(node.dtype)
    batch, outputs, *size = node.shape
    grid = batch, *(-(-n // tile) for n in size)
    inputs = Region.of(TensorType(dot.left if dot else dtype, (*grid, (tile + 2) ** 2, x.shape[1])))
    products = Region.of(TensorType(dtype, (*grid, (tile + 2) ** 2, outputs)))
    lowering.run(_transform_inputs(lowering.padded(x, winograd_padding(node, tile)), inputs, scheme))

    def transformed(w: Node) -> Node:
        points = _transform_weight(ops.astype(w, FLOAT32 if dot else dtype), scheme)
        return right_words(ops.astype(points, dot.right), 1, dot) if dot else points

    left = left_words(lowering, inputs, len(inputs.shape) - 1, (), dot) if dot else inputs
    *tiles, point, output = loops = variables(products.shape)
    (input,) = variables(left.shape[-1:])
    lowering.run(
        Product(
            ProductLoops([point], tiles, output, [input]),
            load(left, indices([*tiles, point, input])),
            lowering.compute(transformed, weight),
            indices([point, input, output]),
            lambda total: LoopBody([Assignment(load(products, indices(loops)), total)]),
            is_partial=True,
            dot=dot,
        )
    )

    whole = variables(node.shape)
    light = sum(map(cost_of, walk(epilogue(indices(whole), Placeholder(dtype)).roots))) <= _INLINE_EPILOGUE
    if light and (is_open(*size) or not any(n % tile for n in size)):
        lowering.run(_transform_results(products, scheme, epilogue, [n if n % tile else None for n in size]))
        return
    sums = Region.of(TensorType(dtype, (batch, outputs, *(n * tile for n in grid[1:])), Format.NHWC))
    lowering.run(
        _transform_results(products, scheme, lambda place, total: LoopBody([Assignment(load(sums, place), total)]))
    )
    lowering.run(LoopNest(whole, [epilogue(indices(whole), load(sums, indices(whole)))]))


def _transform_weight(weight: Node, scheme: Scheme) -> Node:
    """(outputs, inputs, 3, 3) to (points, inputs, outputs)."""
    finite = [0.0, *(sign * p for p in scheme.pairs for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) * scheme.scale / math.prod(p - q for q in finite if q != p) for p in finite]
    line = np.array([*rows, [0, 0, scheme.scale // scheme.last]])
    outputs, inputs, *_ = weight.shape
    taps = ops.reshape(ops.transpose(weight, axes=[2, 3, 1, 0]), shape=(9, inputs * outputs))
    points = ops.const(np.kron(line, line), weight.dtype) @ taps
    return ops.reshape(points, shape=(len(line) ** 2, inputs, outputs))


def _transform_inputs(image: Region, points: Region, scheme: Scheme) -> LoopNest:
    rows, tile = variables((*points.shape[:3], points.shape[4])), scheme.tile
    n, y, x, channel = indices(rows)
    square = [
        [cast(load(image, [n, channel, y * tile + i, x * tile + j]), points.dtype) for j in range(tile + 2)]
        for i in range(tile + 2)
    ]
    values = itertools.chain(*_both_ways(functools.partial(_input_line, scheme), square))
    body = LoopBody(
        [Assignment(load(points, [n, y, x, Index(point), channel]), value) for point, value in enumerate(values)]
    )
    return LoopNest(rows, [body])


def _transform_results(
    points: Region, scheme: Scheme, finish: Epilogue, ends: Sequence[int | None] = (None, None)
) -> LoopNest:
    """Results past `ends` are stored at the edge, and then overwritten by the one that belongs there."""
    rows, tile, side = variables((*points.shape[:3], points.shape[4])), scheme.tile, scheme.tile + 2
    n, y, x, channel = indices(rows)
    square = [[load(points, [n, y, x, Index(i * side + j), channel]) for j in range(side)] for i in range(side)]
    lines = enumerate(_both_ways(functools.partial(_result_line, scheme), square))
    ys, xs = ([_clamped(first * tile + i, end if i else None) for i in range(tile)] for first, end in zip((y, x), ends))
    bodies = [finish([n, channel, ys[i], xs[j]], value) for i, line in lines for j, value in enumerate(line)]
    if any(ends):
        bodies.reverse()
    return LoopNest(rows, [LoopBody([assignment for body in bodies for assignment in body.assignments])])


def _clamped(index: Index, end: int | None) -> Index:
    if end is None:
        return index
    return Index.of(Lookup(end, Apply(INT64, ops.minimum, (Position(INT64, index), Position(INT64, Index(end - 1))))))


def _both_ways(transform: Callable[[Line], Line], square: Sequence[Line]) -> list[Line]:
    columns = [transform(column) for column in zip(*square)]
    return [transform(row) for row in zip(*columns)]


def _times(factor: float, x: Formula) -> Formula:
    return Apply(x.dtype, ops.mul, (Number(x.dtype, factor), x))


def _plus(a: Formula, factor: float, b: Formula) -> Formula:
    if abs(factor) == 1:
        return Apply(a.dtype, ops.add if factor > 0 else ops.sub, (a, b))
    return Apply(a.dtype, ops.fma, (Number(a.dtype, factor), b, a))


def _input_line(scheme: Scheme, d: Line) -> Line:
    if len(d) == 4:
        return _plus(d[2], -1, d[0]), _plus(d[2], 1, d[1]), _plus(d[2], -1, d[1]), _plus(d[3], -1, d[1])
    a, b = scheme.pairs
    pairs: list[Formula] = []
    for p, other in ((a, b), (b, a)):
        even, odd = _plus(d[4], -other * other, d[2]), _plus(d[3], -other * other, d[1])
        pairs += _plus(even, p, odd), _plus(even, -p, odd)
    first, last = (_plus(_plus(d[i + 4], round(a * b) ** 2, d[i]), -a * a - b * b, d[i + 2]) for i in (0, 1))
    return first, *pairs, last


def _result_line(scheme: Scheme, m: Line) -> Line:
    pairs, last = scheme.pairs, m[-1] if scheme.last == 1 else _times(scheme.last, m[-1])
    parts = [[_plus(m[2 * i + 1], sign, m[2 * i + 2]) for i in range(len(pairs))] for sign in (1, -1)]
    line = []
    for power in range(len(m) - 2):
        total = m[0] if power == 0 else last if power == len(m) - 3 else None
        for p, part in zip(pairs, parts[power % 2]):
            total = _times(p**power, part) if total is None else _plus(total, p**power, part)
        assert total is not None
        line.append(total)
    return line
