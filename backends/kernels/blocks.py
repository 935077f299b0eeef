"""The product with a matrix that is quantized in blocks of rows. Values that fit 4 bits are stored so."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc import ops
from graphc.ir import FLOAT32, INT32, Node

from ..loops.index import Index, indices, variables
from .formulas import Apply, Formula, Number, Position, cast, load
from .narrow import constant_range, in_words
from .products import Decoding, Epilogue, Product, ProductLoops

if TYPE_CHECKING:
    from .lowering import Lowering, Operand

_WORD, _NIBBLES = np.dtype(np.uint32), 8


def matmul_blocks(lowering: Lowering, node: Node, operands: Sequence[Operand], epilogue: Epilogue) -> None:
    a, q, scale, zero = operands
    size, (least, greatest), zeros = q.shape[0] // scale.shape[0], constant_range(q), constant_range(zero)
    terms = _NIBBLES if greatest - least < 16 and size % _NIBBLES == 0 else 1
    shift = int(least) if terms > 1 else 0
    *rows, column = result = variables(node.shape)
    block, word, field = depth = variables([scale.shape[0], size // terms, terms])
    number = Index.of(block) * word.extent + Index.of(word)

    def packed(x: Node) -> Node:
        return in_words(ops.astype(x - shift, np.uint8), 0, terms, _WORD)

    def decoded(stored: Formula, factor: Formula, point: Formula | None = None) -> Formula:
        if terms > 1:
            lowest = Apply(_WORD, ops.shift_right, (stored, Position(_WORD, Index.of(field) * 4)))
            stored = cast(Apply(_WORD, ops.bit_and, (lowest, Number(_WORD, 15))), INT32)
        start = Apply(FLOAT32, ops.sub, (Number(FLOAT32, shift), cast(point or Number(FLOAT32, zeros[0]), FLOAT32)))
        return Apply(FLOAT32, ops.fma, (cast(stored, FLOAT32), factor, Apply(FLOAT32, ops.mul, (start, factor))))

    parameters = [(x, indices([block, column])) for x in (scale, zero)[: 1 + (zeros[0] != zeros[1])]]
    lowering.run(
        Product(
            ProductLoops([], rows, column, depth),
            load(lowering.region(a), [*indices(rows), number * terms + Index.of(field)]),
            lowering.compute(packed, q) if terms > 1 else q,
            [number, Index.of(column)],
            lambda total: epilogue(indices(result), total),
            decoding=Decoding(parameters, decoded, terms),
        )
    )
