"""Sorting and selection give just what a stable sort would, ties and NaN included."""

from dataclasses import replace

import numpy as np
import pytest

import graphc
from graphc import Graph, ops
from graphc.backends.cpu.emitters.ordering import positions, quicksort
from graphc.ir import TensorType
from graphc.ir.sizes import symbol
from graphc.target import current_target, targeting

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


def _bits(x):
    return x.view(f"u{x.itemsize}")


def _hard_rows(dtype, length):
    """Any bits; few values; near ties beside far outliers; and an organ pipe."""
    rng, dtype = np.random.default_rng(length), np.dtype(dtype)
    raw = rng.integers(0, 256, length * dtype.itemsize, np.uint8)
    anything = raw > 127 if dtype.kind == "b" else raw.view(dtype)
    few = rng.choice([0, 1, 2] + [-0.0, np.nan, -np.nan, -np.inf] * (dtype.kind == "f"), length).astype(dtype)
    near = (_bits(anything)[0] ^ rng.integers(0, 2 if dtype.kind == "b" else 64, length, np.uint8)).view(dtype)
    near[::9] = anything[::9]
    return np.stack([anything, few, near, np.minimum(np.arange(length), np.arange(length)[::-1]).astype(dtype)])


def _orderings(x):
    return np.sort(x), np.argsort(x), np.sort(x)[:, 1:3], np.argsort(x)[:, -(x.shape[1] // 3) :]


def _check_orderings(results, x):
    order = np.argsort(x, stable=True)
    values = np.take_along_axis(x, order, 1)
    for result, expected in zip(results, [values, order, values[:, 1:3], order[:, -(x.shape[1] // 3) :]], strict=True):
        assert np.array_equal(_bits(result), _bits(expected))


@pytest.mark.parametrize(
    ("dtype", "length"), [("f8", 3001), ("f4", 5000), ("f2", 13), ("u8", 9), ("u4", 5), ("i1", 30), ("?", 7)]
)
def test_every_bit_is_that_of_a_stable_sort(dtype, length):
    x = _hard_rows(dtype, length)
    _check_orderings(graphc.trace(_orderings)(x), x)


def test_rows_of_an_open_length():
    x = ops.input(type=TensorType(np.dtype("f8"), (symbol("m"), symbol("n"))))
    function = graphc.compile(Graph([x], [ops.sort(x, 0), ops.argsort(x, axis=0)]))
    for length in (0, 1, 2, 7, 64, 65, 1000):
        columns = np.tile(_hard_rows("f8", length + 1)[:, 1:], (20, 1)).T.copy()
        values, order = function(columns)
        assert np.array_equal(order, np.argsort(columns, 0, stable=True))
        assert np.array_equal(_bits(values), _bits(np.take_along_axis(columns, order, 0)))


@pytest.mark.parametrize(("vector_bytes", "dtype", "length"), [(16, "f8", 70), (32, "f4", 20), (64, "f4", 270)])
def test_sorts_stay_in_their_memory_at_any_vector_width(vector_bytes, dtype, length):
    x = _hard_rows(dtype, length)[1:3]
    with targeting(replace(current_target(), vector_bytes=vector_bytes)):
        _check_orderings(graphc.trace(_orderings, backend="emulator")(x), x)


def test_pivots_that_halve_the_keys_and_many_rounds_of_ties(monkeypatch):
    """Only hostile data, and rows of billions, come to these otherwise."""
    monkeypatch.setenv("GRAPHC_CACHE_DIR", "")
    monkeypatch.setattr(quicksort, "_SAMPLED_DEPTH", 0)
    monkeypatch.setattr(positions, "_WORD_BITS", 14)
    x = _hard_rows("i8", 501)
    _check_orderings(graphc.trace(_orderings)(x), x)


def test_medians_and_quantiles_select():
    def statistics(x, y):
        return np.median(x, 1), np.percentile(x, [0, 37, 99.5], 1), np.nanquantile(y, np.linspace(0, 1, 40), 1)

    x = np.random.default_rng(0).standard_normal((3, 2000))
    y, x[0, 5] = np.where(x > 1, np.nan, x), np.nan
    function = graphc.trace(statistics)
    for result, expected in zip(function(x, y), statistics(x, y)):
        np.testing.assert_allclose(result, expected, 1e-12)
    assert not {ops.argsort, ops.sorted_values} & {node.op for node in graphc.optimize(function.graph(x, y)).walk()}


def test_a_partition_has_its_kth_element_in_place():
    x = np.random.default_rng(0).standard_normal(50)
    values, order = graphc.trace(lambda x: (np.partition(x, [3, -2]), x.argpartition(3)))(x)
    assert values[3] == x[order[3]] == np.partition(x, 3)[3]
    with pytest.raises(graphc.GraphcError, match="out of bounds"):
        graphc.trace(lambda x: np.partition(x, 50))(x)
