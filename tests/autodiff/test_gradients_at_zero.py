"""A norm has a kink at zero. Its gradient there is 0, as in PyTorch, and its second derivatives are finite."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import graphc
import graphc.functional as F
from graphc.autodiff import GradManager

X = np.array([[0.0, 0, 0], [0, 3, -4], [2, 2, 2], [1, -2, 0.5]])
ORDERS = None, 1, 2, 3, 1.5, 0.5, -1, -2, math.inf, -math.inf

CASES = {
    "std": (lambda x: np.std(x, 1), lambda x: x.std(1, correction=0)),
    "std with ddof": (lambda x: x.std(1, ddof=1), lambda x: x.std(1)),
    "std with where": (lambda x: np.std(x, 1, where=[True, False, True]), lambda x: x[:, ::2].std(1, correction=0)),
    "nanstd": (lambda x: np.nanstd(x, 1), lambda x: x.std(1, correction=0)),
    "frobenius": (lambda x: np.linalg.matrix_norm(x[:, None]), lambda x: torch.linalg.matrix_norm(x[:, None])),
    "matrix 1": (lambda x: np.linalg.norm(x[:, None], 1, (1, 2)), lambda x: torch.linalg.norm(x[:, None], 1, (1, 2))),
    "vector_norm": (lambda x: np.linalg.vector_norm(x, axis=1), lambda x: x.norm(dim=1)),
    "hypot": (lambda x: np.hypot.reduce(x, 1), lambda x: x.norm(dim=1)),
    **{
        f"norm {p}": (lambda x, p=p: np.linalg.norm(x, p, 1), lambda x, p=p: torch.linalg.norm(x, p, 1)) for p in ORDERS
    },
}
ON_TENSORS = {
    "std": (lambda x: F.std(x, 1) + x.std(1), lambda x: 2 * x.std(1, correction=0)),
    "normalize": (lambda x: F.normalize(x, axis=1), lambda x: torch.nn.functional.normalize(x, dim=1)),
    **{f"norm {p}": (lambda x, p=p: F.norm(x, p, 1), lambda x, p=p: torch.linalg.norm(x, p, 1)) for p in ORDERS},
}


def torch_gradient(function):
    x = torch.tensor(X, requires_grad=True)
    function(x).sum().backward()
    return x.grad.numpy()


@pytest.mark.parametrize("name", CASES)
def test_numpy_code(name):
    ours, theirs = CASES[name]
    gradient = graphc.grad(lambda x: ours(x).sum())
    second = graphc.grad(lambda x: (gradient(x) * X[3]).sum())
    found, curvature = graphc.trace(lambda x: (gradient(x), second(x)))(X)
    assert_allclose(found, torch_gradient(theirs), atol=1e-14, equal_nan=False)
    assert np.isfinite(curvature).all()


@pytest.mark.parametrize("name", ON_TENSORS)
def test_eager_tensors(name):
    ours, theirs = ON_TENSORS[name]
    x = graphc.tensor(X)
    with GradManager().attach([x]) as manager:
        manager.backward(ours(x).sum())
    assert_allclose(x.grad.numpy(), torch_gradient(theirs), atol=1e-14, equal_nan=False)


def test_polar_coordinates_at_the_origin():
    def polar(p):
        return np.hypot(p[0], p[1]) + np.arctan2(p[0], p[1]) + math.dist(p, (0, 0))

    assert graphc.grad(polar)(np.zeros(2)).tolist() == [0, 0]


def test_a_plain_square_root_keeps_its_infinite_slope():
    assert graphc.grad(np.sqrt)(np.float64(0)) == math.inf
