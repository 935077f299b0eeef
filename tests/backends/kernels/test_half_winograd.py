"""Winograd's transforms magnify rounding, so they are never stored in half precision."""

import numpy as np
import pytest

import graphc
from graphc import ops
from graphc.ir import Graph, TensorType


@pytest.mark.parametrize("level", [0, 2, 3])
def test_only_the_result_is_rounded(level):
    rng = np.random.default_rng(0)
    x, weight = (rng.normal(0, 2, shape).astype(np.float16) for shape in [(1, 2, 7, 5), (5, 2, 3, 3)])
    image = ops.input(type=TensorType.of(x))
    result = ops.conv_winograd(image, ops.const(weight), padding=[(0, 0), (0, 0)], tile=4)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), (3, 3), (2, 3))
    expected = np.abs(np.einsum("nchwij,ocij->nohw", windows, weight))
    found = graphc.compile(Graph([image], [ops.abs(result)]), level)(x)
    np.testing.assert_allclose(found, expected, rtol=2**-10, atol=1e-3)
