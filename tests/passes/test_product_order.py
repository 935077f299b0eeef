"""Chains of products are taken in a cheap order, which leaves no large matrix between them."""

import numpy as np
import pytest

import graphc
from graphc import ops

_RNG = np.random.default_rng(0)
_A, _B, _V = _RNG.standard_normal((30, 30)), _RNG.standard_normal((30, 30)), _RNG.standard_normal(30)


def _largest_product(function, level):
    traced = graphc.trace(function)
    np.testing.assert_allclose(traced(_A, _B, _V), function(_A, _B, _V), 1e-9)
    return max(node.size for node in graphc.optimize(traced.graph(_A, _B, _V), level).walk() if node.op is ops.matmul)


@pytest.mark.parametrize(
    ("function", "level"),
    [
        (lambda a, b, v: np.linalg.multi_dot([a, b.T, a, v]), 0),
        (lambda a, b, v: np.linalg.multi_dot([v, a, b, v]), 0),
        (lambda a, b, v: np.einsum("ij,jk,kl,l", a, b, a, v), 0),
        (lambda a, b, v: a @ b @ a @ v, 2),
        (lambda a, b, v: v @ (a @ b), 2),
    ],
)
def test_only_vectors_are_computed(function, level):
    assert _largest_product(function, level) == len(_V)


def test_a_product_with_another_reader_is_kept():
    def function(a, b, v):
        return (product := a @ b) @ v + product

    graph = graphc.optimize(graphc.trace(function).graph(_A, _B, _V))
    assert sum(node.op is ops.matmul for node in graph.walk()) == 2
