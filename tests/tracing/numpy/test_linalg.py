import numpy as np
import pytest
from tracing_checks import check, normal

import graphc

SIZES = [0, 1, 2, 4, 5, 9]  # unrolled, and in a loop


def positive_definite(a):
    return a @ a.mT + np.eye(a.shape[-1])


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("batch", [(), (3,)])
def test_against_numpy(backend, n, batch):
    def everything(a, b, p):
        linalg = np.linalg
        solved = linalg.solve(a, b), linalg.solve(a, np.ones(n)), linalg.inv(a)
        return solved, linalg.det(a), linalg.slogdet(a), linalg.cholesky(p), linalg.cholesky(np.triu(p), upper=True)

    a = normal(*batch, n, n)
    check(everything, a, normal(2, 1, n, 3), positive_definite(a), backend=backend, loosened=10)


@pytest.mark.parametrize("n", [3, 6])
def test_pivoting(backend, n):
    a = np.roll(np.eye(n), 1, 0) + 1e-20 * np.eye(n)
    check(lambda a, b: (np.linalg.solve(a, b), np.linalg.det(a)), a, normal(n), backend=backend)


@pytest.mark.parametrize("n", [2, 6])
@pytest.mark.parametrize(("function", "message"), [(np.linalg.inv, "Singular"), (np.linalg.cholesky, "definite")])
def test_a_bad_matrix_raises_and_leaves_state_alone(backend, n, function, message):
    def run(a, calls):
        calls += 1
        return function(a)

    traced, calls = graphc.trace(run, backend=backend), np.zeros(1)
    traced(np.stack([np.eye(n), np.eye(n)]), calls)
    with pytest.raises(np.linalg.LinAlgError, match=rf"(?s){message}.*return function\(a\)"):
        traced(np.stack([np.eye(n), np.ones((n, n))]), calls)
    assert calls == 1


@pytest.mark.parametrize("n", [2, 6])
def test_the_determinant_of_a_singular_matrix(backend, n):
    check(lambda a: (np.linalg.det(a), np.linalg.slogdet(a)), np.ones((n, n)), backend=backend)


DIFFERENTIABLE = {
    "solve": lambda a: np.linalg.solve(a, a[0] ** 2),
    "inv": np.linalg.inv,
    "det": np.linalg.det,
    "slogdet": lambda a: np.linalg.slogdet(a).logabsdet,
    "cholesky": np.linalg.cholesky,
    "norm": lambda a: np.linalg.norm(a, axis=-1),
    "einsum": lambda a: np.einsum("bii,bij->bj", a, a),
    "interp": lambda a: np.interp(a, np.arange(-9.0, 9, 4), a[0, 0, 0] * np.arange(5) ** 2),
    "pad": lambda a: np.pad(a, 2, "reflect"),
    "convolve": lambda a: np.convolve(a[0, 0], a[1, 1]),
    "median": lambda a: np.median(a[:, 0], -1),
    "mask": lambda a: np.sqrt(a[a > 0]).sum(),
}


@pytest.mark.parametrize("n", [2, 5])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradient(backend, name, n):
    function = DIFFERENTIABLE[name]

    def loss(a):
        return np.sum(np.sin(function(a) / 50))

    a, direction = positive_definite(normal(2, n, n)), normal(2, n, n, seed=1)
    expected = (loss(a + 1e-6 * direction) - loss(a - 1e-6 * direction)) / 2e-6
    found = graphc.trace(graphc.grad(loss), backend=backend)(a)
    np.testing.assert_allclose(np.sum(found * direction), expected, rtol=1e-5)
