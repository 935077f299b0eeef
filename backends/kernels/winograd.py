"""Winograd's convolution: a transform of each input tile, a matrix product for each of its points, and one back.

The points are 0, infinity, and the pairs +p and -p. A pair's two rows share their even and their odd part.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc import ops
from graphc.ir import INT64, Format, Node, TensorType
from graphc.ir.sizes import is_open

from ..loops.index import Index, Lookup, indices, variables
from ..memory.regions import Region
from .formulas import Apply, Formula, Number, Placeholder, Position, cost_of, load, walk
from .nest import Assignment, LoopBody, LoopNest
from .products import Epilogue, Product, ProductLoops

if TYPE_CHECKING:
    from .lowering import Lowering, Operand

# For the tile of 4, these round better than the usual 1 and 2. Their product is 1.
_PAIRS = {2: (1.0,), 4: (math.sqrt(0.5), math.sqrt(2.0))}
_INLINE_EPILOGUE = 12

Line = Sequence[Formula]


def winograd_padding(node: Node) -> tuple[tuple[int, int], ...]:
    """The convolution's own, and more at the end to make whole tiles."""
    tile = node.attrs.tile
    spare = (tile - 1 if is_open(-n % tile) else -n % tile for n in node.shape[2:])
    return tuple((before, after + more) for (before, after), more in zip(node.attrs.padding, spare))


def conv_winograd(lowering: Lowering, node: Node, operands: Sequence[Operand], epilogue: Epilogue) -> None:
    (x, weight), tile = operands, node.attrs.tile
    batch, outputs, *size = node.shape
    grid = batch, *(-(-n // tile) for n in size)
    inputs, products = (Region.of(TensorType(node.dtype, (*grid, (tile + 2) ** 2, n))) for n in (x.shape[1], outputs))
    lowering.run(_transform_inputs(lowering.padded(x, winograd_padding(node)), inputs, tile))

    *tiles, point, output = loops = variables(products.shape)
    (input,) = variables(inputs.shape[-1:])
    lowering.run(
        Product(
            ProductLoops([point], tiles, output, [input]),
            load(inputs, indices([*tiles, point, input])),
            lowering.compute(lambda w: _transform_weight(w, tile), weight),
            indices([point, input, output]),
            lambda total: LoopBody([Assignment(load(products, indices(loops)), total)]),
            is_partial=True,
        )
    )

    whole = variables(node.shape)
    light = sum(map(cost_of, walk(epilogue(indices(whole), Placeholder(node.dtype)).roots))) <= _INLINE_EPILOGUE
    if light and (is_open(*size) or not any(n % tile for n in size)):
        lowering.run(_transform_results(products, tile, epilogue, [n if n % tile else None for n in size]))
        return
    sums = Region.of(TensorType(node.dtype, (batch, outputs, *(n * tile for n in grid[1:])), Format.NHWC))
    lowering.run(
        _transform_results(products, tile, lambda place, total: LoopBody([Assignment(load(sums, place), total)]))
    )
    lowering.run(LoopNest(whole, [epilogue(indices(whole), load(sums, indices(whole)))]))


def _transform_weight(weight: Node, tile: int) -> Node:
    """(outputs, inputs, 3, 3) to (points, inputs, outputs)."""
    finite = [0.0, *(sign * p for p in _PAIRS[tile] for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in finite if q != p) for p in finite]
    line = np.array([*rows, [0, 0, 1]])
    outputs, inputs, *_ = weight.shape
    taps = ops.reshape(ops.transpose(weight, axes=[2, 3, 1, 0]), shape=(9, inputs * outputs))
    points = ops.const(np.kron(line, line), weight.dtype) @ taps
    return ops.reshape(points, shape=(len(line) ** 2, inputs, outputs))


def _transform_inputs(image: Region, points: Region, tile: int) -> LoopNest:
    rows = variables((*points.shape[:3], points.shape[4]))
    n, y, x, channel = indices(rows)
    square = [[load(image, [n, channel, y * tile + i, x * tile + j]) for j in range(tile + 2)] for i in range(tile + 2)]
    values = itertools.chain(*_both_ways(_input_line, square))
    body = LoopBody(
        [Assignment(load(points, [n, y, x, Index(point), channel]), value) for point, value in enumerate(values)]
    )
    return LoopNest(rows, [body])


def _transform_results(
    points: Region, tile: int, finish: Epilogue, ends: Sequence[int | None] = (None, None)
) -> LoopNest:
    """Results past `ends` are stored at the edge, and then overwritten by the one that belongs there."""
    rows, side = variables((*points.shape[:3], points.shape[4])), tile + 2
    n, y, x, channel = indices(rows)
    square = [[load(points, [n, y, x, Index(i * side + j), channel]) for j in range(side)] for i in range(side)]
    lines = enumerate(_both_ways(_result_line, square))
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


def _plus(a: Formula, factor: float, b: Formula) -> Formula:
    if abs(factor) == 1:
        return Apply(a.dtype, ops.add if factor > 0 else ops.sub, (a, b))
    return Apply(a.dtype, ops.fma, (Number(a.dtype, factor), b, a))


def _input_line(d: Line) -> Line:
    if len(d) == 4:
        return _plus(d[2], -1, d[0]), _plus(d[2], 1, d[1]), _plus(d[2], -1, d[1]), _plus(d[3], -1, d[1])
    a, b = _PAIRS[4]
    pairs: list[Formula] = []
    for p, other in ((a, b), (b, a)):
        even, odd = _plus(d[4], -other * other, d[2]), _plus(d[3], -other * other, d[1])
        pairs += _plus(even, p, odd), _plus(even, -p, odd)
    first, last = (_plus(_plus(d[i], 1, d[i + 4]), -a * a - b * b, d[i + 2]) for i in (0, 1))
    return first, *pairs, last


def _result_line(m: Line) -> Line:
    pairs = _PAIRS[len(m) - 2]
    parts = [[_plus(m[2 * i + 1], sign, m[2 * i + 2]) for i in range(len(pairs))] for sign in (1, -1)]
    line = []
    for power in range(len(m) - 2):
        total = m[0] if power == 0 else m[-1] if power == len(m) - 3 else None
        for p, part in zip(pairs, parts[power % 2]):
            scaled = Apply(part.dtype, ops.mul, (Number(part.dtype, p**power), part))
            total = scaled if total is None else _plus(total, p**power, part)
        assert total is not None
        line.append(total)
    return line
