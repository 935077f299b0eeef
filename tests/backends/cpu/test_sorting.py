"""Selection gives just what sorting everything would, ties and NaN included."""

import numpy as np
import pytest

import graphc
from graphc import ops

ENDS = [np.s_[:1], np.s_[:7], np.s_[3:12:2], np.s_[-1:], np.s_[-20:], np.s_[:-9:-1], np.s_[5::-1]]


@pytest.mark.parametrize("backend", ["llvm", "emulator"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint64", "bool"])
def test_the_ends_of_an_order(dtype, backend):
    rng = np.random.default_rng(0)
    values = np.array([0, 1, 2, 3, 100] + [-1, -0.0, np.nan, np.inf] * (dtype[0] == "f"))
    columns = [rng.choice(values, 61), rng.permutation(61), np.arange(61), np.arange(61)[::-1]]
    x = np.stack(columns, 1).astype(dtype)
    for end in ENDS:
        function = graphc.trace(lambda x, end=end: np.argsort(x, 0)[end], backend=backend)
        assert np.array_equal(function(x), np.argsort(x, 0, stable=True)[end])
        assert ops.argselect in {node.op for node in graphc.optimize(function.graph(x)).walk()}


@pytest.mark.parametrize("descending", [False, True])
def test_top_k_selects_and_keeps_ties_in_their_order(descending):
    x = np.random.default_rng(0).integers(0, 300, (5, 4000)).astype(np.float32)
    function = graphc.trace(lambda x: graphc.functional.topk(x, 50, descending))
    expected = np.argsort(-x if descending else x, stable=True)[:, :50]
    values, indices = function(graphc.tensor(x))
    assert np.array_equal(indices.numpy(), expected)
    assert np.array_equal(values.numpy(), np.take_along_axis(x, expected, 1))
    assert ops.argsort not in {node.op for node in graphc.optimize(function.graph(graphc.tensor(x))).walk()}
