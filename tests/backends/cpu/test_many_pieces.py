"""Concatenations that one kernel would be slow at."""

import numpy as np
import pytest

import graphc


@pytest.mark.parametrize("backend", ["llvm", "emulator"])
def test_pieces_of_every_kind(backend):
    def joined(xs):
        pieces = [*xs, xs[1] * 2, xs[2][::-1], np.ones((2, 3)), xs[1]]
        return np.concatenate(pieces, -1) + 1, np.stack(xs[1::3] * 3, 1)

    rng = np.random.default_rng(0)
    xs = [rng.standard_normal((2, number % 3)) for number in range(140)]
    for result, expected in zip(graphc.trace(joined, backend=backend)(xs), joined(xs)):
        assert np.array_equal(result, expected)


def test_pieces_that_read_what_the_result_replaces():
    def reverse(x):
        x[:] = np.stack([x[row] for row in reversed(range(len(x)))])

    x = np.arange(600.0).reshape(150, 4)
    expected = x[::-1].copy()
    graphc.trace(reverse)(x)
    assert np.array_equal(x, expected)


def test_pieces_behind_a_reshape_that_mixes_the_axes():
    def mixed(a, b):
        return (np.concatenate([a, b], -1) * 2).reshape(41, 30) + 1

    a, b = np.arange(600.0).reshape(30, 20), np.arange(630.0).reshape(30, 21)
    assert np.array_equal(graphc.trace(mixed)(a, b), mixed(a, b))
