"""A 4-bit weight that meets many rows is decoded once for each panel."""

import numpy as np
import pytest
from random_schedules import MACHINES

import graphc
from graphc import Graph, ops
from graphc.backends.cpu.emulator import emulate
from graphc.ir import TensorType
from graphc.ir.sizes import symbol

RNG = np.random.default_rng(0)
DEPTH, BLOCK = 64, 16


def product_and_weight(rows, columns, span=16):
    """The scales are powers of two, so that every sum of small integers is exact."""
    q, zero = (RNG.integers(0, span, (count, columns), np.uint8) for count in (DEPTH, DEPTH // BLOCK))
    scale = np.exp2(RNG.integers(-2, 3, zero.shape)).astype(np.float32)
    x = ops.input(type=TensorType(np.dtype(np.float32), (rows, DEPTH)), name="x")
    y = ops.matmul_blocks(x, *map(ops.const, (q, scale, zero)))
    return Graph([x], [ops.relu(y)]), (q - zero.repeat(BLOCK, 0).astype(float)) * scale.repeat(BLOCK, 0)


def small_integers(rows):
    return RNG.integers(-3, 4, (rows, DEPTH)).astype(np.float32)


@pytest.mark.parametrize("machine", ["avx2", "avx512", "neon"])
def test_tiles_read_the_panel_that_was_decoded(machine):
    (graph, weight), x = product_and_weight(17, 43), small_integers(17)
    np.testing.assert_array_equal(emulate(graphc.optimize(graph), MACHINES[machine])(x)[0], np.maximum(x @ weight, 0))


@pytest.mark.parametrize(("columns", "span"), [(75, 16), (3, 256)])
def test_one_kernel_serves_any_number_of_rows(columns, span):
    graph, weight = product_and_weight(symbol("n"), columns, span)
    compiled = graphc.compile(graph)
    for x in map(small_integers, (0, 1, 2, 3, 13, 3001)):
        np.testing.assert_array_equal(compiled(x), np.maximum(x @ weight, 0))
