import numpy as np
import pytest
from random_schedules import MACHINES

import graphc
from graphc.backends.cpu.emulator import emulate


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_squares_are_turned_in_registers(dtype):
    x = np.random.default_rng(0).integers(100, size=(37, 35)).astype(dtype)
    graph = graphc.optimize(graphc.trace(lambda x: np.ascontiguousarray(x.T)).graph(x))
    for target in MACHINES.values():
        emulator = emulate(graph, target)
        assert "shuffle" in emulator.listing("loops") or target.vector_bytes == 16  # a few lanes are as soon gathered
        np.testing.assert_array_equal(emulator(x)[0], x.T)
    np.testing.assert_array_equal(graphc.compile(graph, 0)(x), x.T)
