"""Work on large matrices. With tiny caches, small ones count as large, and the emulator can check every access."""

from dataclasses import replace

import numpy as np
import pytest

import graphc
from graphc.backends.cpu.emulator import emulate
from graphc.backends.cpu.lowering import lower
from graphc.backends.llvm import NativeExecutable
from graphc.target import host_target, targeting

HOST = host_target()
TINY = replace(HOST, caches=replace(HOST.caches, second=2048, last=4096))
RNG = np.random.default_rng(0)


def updated(a, x, y):
    a = a + np.outer(y, x)
    return a, y @ a


def reads_all_rows(a, x, y):
    return (a @ x)[::-1] @ a


def squares(a, x, y):
    return (a * a).sum(axis=0), a.max(axis=0)


# Each with the number of its kernels that read the matrix.
PROGRAMS = [
    (lambda a, x, y: y @ a + x, 1),
    (lambda a, x, y: np.tanh(a @ x - y) @ a, 1),
    (lambda a, x, y: (y @ a, a @ x), 1),
    (lambda a, x, y: y @ (a * 0.5), 1),
    (updated, 1),
    (squares, 1),
    (reads_all_rows, 2),
    (lambda a, x, y: a @ (y @ a), 2),
]


def check(results, expected, tolerance):
    for got, wanted in zip(results, expected if isinstance(expected, tuple) else [expected], strict=True):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("function", "passes"), PROGRAMS)
def test_a_matrix_is_streamed_and_kernels_share_a_pass_where_they_can(function, passes):
    a, x, y = (RNG.standard_normal(shape) for shape in [(67, 39), (39,), (67,)])
    with targeting(TINY):
        graph = graphc.optimize(graphc.trace(function).graph(a, x, y))
    emulator = emulate(graph, TINY)
    check(emulator(a, x, y), function(a, x, y), 1e-11)
    listing, readers = emulator.listing("loops"), lower(graph, TINY).steps
    assert "# schedule: stream" in listing
    assert sum(any(buffer.nbytes == a.nbytes for buffer in launch.buffers) for launch in readers) == passes


def test_open_sizes_stream_too():
    def both(a, x, y):
        return (a @ x) @ a, a.min(axis=0)

    def arguments(rows, columns):
        return [RNG.integers(-9, 9, shape).astype(np.float32) for shape in [(rows, columns), (columns,), (rows,)]]

    graph = graphc.optimize(graphc.trace(both, dynamic=True).graph(*arguments(5, 7)))
    executable = NativeExecutable(graph.with_conditions(graph.conditions, dict.fromkeys(graph.symbols, 2048)))
    assert "# schedule: stream" in executable.listing("loops")
    for shape in (1, 1), (3, 70), (130, 33), (37, 600):
        check(executable(*(args := arguments(*shape))), both(*args), 0)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_products_with_few_rows_agree_with_numpy(dtype):
    def products(few, a):
        return few[:, :203] @ a, few @ a.T, a @ few[0]

    few, a = (RNG.integers(-9, 9, shape).astype(dtype) for shape in [(5, 531), (203, 531)])
    executable = NativeExecutable(graphc.optimize(graphc.trace(products).graph(few, a)), TINY)
    assert executable.listing("loops").count("together") == 4
    check(executable(few, a), products(few, a), 0)


def test_a_streamed_sum_keeps_small_terms_and_infinities():
    a = np.full((4096, 64), 1e-16)
    a[0], a[7, 0] = 1, np.inf
    totals = graphc.trace(lambda a: a.sum(axis=0))(a)
    assert totals[0] == np.inf
    np.testing.assert_allclose(totals[1:], 1 + 4095e-16, rtol=5e-15)


def test_a_matrix_times_its_transpose_is_symmetric_and_right():
    x = RNG.standard_normal((130, 201))
    traced = graphc.trace(lambda x: x.T @ x)
    np.testing.assert_allclose(result := traced(x), x.T @ x, atol=1e-11)
    assert np.array_equal(result, result.T) and str(graphc.optimize(traced.graph(x))).count("matmul") > 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_even_bins_take_what_lies_on_and_beside_their_edges(dtype):
    def counts(values):
        return np.histogram(values, 37, (-0.3, 7.1))[0]

    edges = np.histogram_bin_edges(np.zeros(0, dtype), 37, (-0.3, 7.1))
    beside = [np.nextafter(edges, dtype(side)) for side in (-np.inf, np.inf)]
    values = np.concatenate([edges, *beside, np.array([np.nan, np.inf, -np.inf, 1e30, -1e30], dtype)])
    np.testing.assert_array_equal(graphc.trace(counts)(values), counts(values))
