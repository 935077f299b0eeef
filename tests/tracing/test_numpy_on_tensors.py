"""NumPy's functions and operators treat a Tensor the same way eagerly and traced."""

import numpy as np
import pytest

import graphc
import graphc.functional as F
from graphc.autodiff import GradManager

X = np.float32([1, 2])


def accumulate(t):
    total = np.zeros(2, np.float32)
    total += t * t
    return total + t


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (accumulate, [3, 5]),
        (lambda t: np.flip(t) * X, [2, 1]),
        (np.amax, [0, 1]),
        (lambda t: np.dot(t, X), [1, 2]),
        (lambda t: np.concatenate([t, t * 3]), [4, 4]),
        (lambda t: np.where(X > 1, t, 0), [0, 1]),
    ],
)
def test_gradients_flow_through_numpy(backend, function, expected):
    def gradient(t):
        with GradManager().attach(t) as manager:
            manager.backward(function(t))
        return t.grad

    for run in (gradient, graphc.trace(gradient, backend=backend)):
        np.testing.assert_array_equal(run(graphc.tensor(X)).numpy(), expected)


def test_grad_of_a_function_that_mixes_both():
    gradient = graphc.grad(lambda x: np.dot(F.tanh(x), X))(X)
    np.testing.assert_allclose(gradient, X / np.cosh(X) ** 2, rtol=1e-5)


def test_a_ufunc_does_not_end_a_gradient_silently():
    t = graphc.tensor(X)
    with GradManager().attach(t), pytest.warns(UserWarning, match="no gradient flows through np.exp") as caught:
        np.testing.assert_array_equal(np.exp(t), np.exp(X), strict=True)
        assert not np.isnan(t).any()
    assert [warning.filename for warning in caught] == [__file__]
    assert (type(np.exp(t)), type(np.exp(t[0]))) == (np.ndarray, np.float32)


def test_without_a_recording_numpy_gives_arrays(backend):
    def flipped(t):
        return np.flip(t * 2)

    for run in (flipped, graphc.trace(flipped, backend=backend)):
        np.testing.assert_array_equal(result := run(graphc.tensor(X)), [4, 2])
        assert type(result) is np.ndarray
