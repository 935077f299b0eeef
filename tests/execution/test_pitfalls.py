"""Sequences of calls for which other compilers have given wrong answers, with the right ones."""

import multiprocessing

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphc
from graphc import Graph, ops
from graphc.ir import TensorType


def test_results_are_fresh_arrays(backend):
    x = ops.input(type=TensorType.of(np.zeros(())))
    compiled = graphc.compile(Graph([x], [x + 1, x, ops.const(7.0)]), backend=backend)
    arguments = [np.array(float(n)) for n in range(3)]
    results = [compiled(x) for x in arguments]
    results[0][1][...] = results[0][2][...] = -1
    assert results[1:] == [(2, 1, 7), (3, 2, 7)]
    assert (results[0][0], arguments[0], compiled(arguments[0])[2]) == (1, 0, 7)


@pytest.mark.parametrize("wrap", [np.asarray, graphc.tensor], ids=["array", "tensor"])
def test_an_edited_weight_is_seen(backend, wrap):
    x, weight = np.ones((8, 32), np.float32), wrap(np.ones((32, 32), np.float32))
    layer = graphc.trace(lambda x: x @ weight, backend=backend)
    for expected in (32, 64, 96):
        assert_array_equal(np.asarray(layer(x)), expected)
        weight += 1


def test_state_is_not_frozen_at_the_first_call(backend):
    class Filter:
        def __init__(self):
            self.x = np.zeros(1)

        def step(self):
            self.x += 0.5 * (1 - self.x)
            return self.x * 1

    step = graphc.trace(Filter().step, backend=backend)
    assert [step().item() for _ in range(3)] == [0.5, 0.75, 0.875]


def test_arguments_may_overlap(backend):
    @graphc.trace(backend=backend)
    def f(a, b):
        a += 1
        return a + b

    x, y = np.zeros(1), np.zeros(1)
    assert (f(x, y).item(), f(y, y).item()) == (1, 2)


def test_a_read_stays_before_a_later_write(backend):
    @graphc.trace(backend=backend)
    def f(a, b):
        b[...] = a
        a += 1

    a, b = np.zeros(3), np.zeros(3)
    for old in range(3):
        f(a, b)
        assert (a.tolist(), b.tolist()) == ([old + 1] * 3, [old] * 3)


def test_a_float_argument_is_neither_baked_in_nor_retraced(backend):
    compiles = []
    f = graphc.trace(lambda x, rate: x * rate, backend=backend, passes=[lambda graph: compiles.append(1) or graph])
    assert [f(np.ones(1), rate).item() for rate in (0.5, 0.25, 3.0)] == [0.5, 0.25, 3.0]
    assert len(compiles) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_finishes_a_parallel_call(backend, monkeypatch):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", "2")
    x = np.random.default_rng(0).standard_normal((300, 300), np.float32)
    compiled = graphc.trace(lambda x: np.tanh(x) * 2, backend=backend)
    expected = compiled(x)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_array_equal(compiled(x), expected))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
