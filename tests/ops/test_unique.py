"""`unique` on nodes, against NumPy's."""

import numpy as np
import pytest

import graphc
from graphc import ops
from graphc.ir import FLOAT32, Graph, TensorType
from graphc.ir.sizes import Assumptions, assuming, symbol
from graphc.ops.open_sizes import with_bound_sizes


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_unique_is_numpys(axis, backend):
    with assuming(Assumptions(guards=True)):
        x = ops.input(type=TensorType(FLOAT32, (symbol("n"), symbol("m"))))
        graph = Graph([x], with_bound_sizes(ops.unique(x, axis)))
    run, rng = graphc.compile(graph, backend=backend), np.random.default_rng(0)
    for shape in [(0, 3), (3, 0), (1, 1), (40, 2), (2, 40), (7, 9)]:
        values = rng.choice(np.float32([0, -0.0, 1, -2, np.nan]), shape)
        for found, wanted in zip(run(values), np.unique(values, True, True, True, axis), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)
