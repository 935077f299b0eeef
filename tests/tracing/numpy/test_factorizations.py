import os
import subprocess
import sys

import numpy as np
import pytest
from numpy import linalg
from tracing_checks import assert_same, check, normal, trace_count

import graphc
from graphc.backends.cpu.emulator import emulate
from graphc.errors import UnsupportedError
from graphc.execution.lapack import LEAST_ORDER


def level(backend):
    """The interpreter is there for the definitions, and passes would take most of its time."""
    return 2 if backend == "llvm" else 0


def matrices(*shape, dtype=np.float64):
    return (normal(*shape) + 1j * normal(*shape, seed=1) if np.dtype(dtype).kind == "c" else normal(*shape)).astype(
        dtype
    )


def positive_definite(a):
    return a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)


def factorized(a, square):
    return (
        (linalg.eigh(square), linalg.eigvalsh(square, "U"), linalg.svd(square, hermitian=True)),
        (linalg.svd(a), linalg.svd(a.mT, full_matrices=False), linalg.svdvals(a)),
        (linalg.qr(a.mT), *(linalg.qr(a, mode) for mode in ("complete", "r", "raw"))),
        (linalg.pinv(a), linalg.pinv(a.mT, 0.5), linalg.matrix_rank(a, rtol=0.5), linalg.matrix_norm(a, ord=2)),
        (linalg.cond(a), linalg.cond(square, 1), linalg.norm(a, "nuc", (-1, -2), keepdims=True)),
    )


@pytest.mark.parametrize(
    ("backend", "dtype", "batch"),
    [("llvm", "d", (2,)), ("interpreter", "f", ()), ("interpreter", "D", (2, 1))],
)
def test_results_have_numpys_types_and_signs(backend, dtype, batch):
    check(
        factorized,
        matrices(*batch, 5, 3, dtype=dtype),
        matrices(*batch, 4, 4, dtype=dtype),
        backend=backend,
        opt_level=level(backend),
    )


def test_one_compile_serves_every_shape_and_rank():
    def run(a, b):
        return linalg.lstsq(a, b), linalg.svd(a), linalg.qr(a)

    traced = graphc.trace(run, dynamic=True)
    for a in (normal(6, 3), normal(2, 4), np.pad(normal(5, 2), [(0, 0), (0, 1)]), normal(0, 2), normal(3, 0)):
        assert_same(traced(a, b := normal(len(a))), run(a, b))
    assert trace_count(traced) == 1


def systems(a, positive):
    return (
        linalg.solve(a, positive[..., :2]),
        linalg.inv(a),
        linalg.det(a),
        linalg.slogdet(a),
        linalg.cholesky(positive),
    )


@pytest.mark.parametrize(
    ("backend", "dtype", "n"), [("llvm", "D", 13), ("interpreter", "F", 3), ("interpreter", "D", 6)]
)
def test_complex_systems(backend, dtype, n):
    check(
        systems,
        a := matrices(2, n, n, dtype=dtype),
        positive_definite(a),
        backend=backend,
        opt_level=level(backend),
        loosened=10,
    )


def test_an_open_order_takes_lapack_once_it_is_large():
    def run(a, positive):
        return linalg.solve(a, positive[0]), linalg.slogdet(a), linalg.cholesky(positive)

    traced = graphc.trace(run, dynamic=True)
    for n in (LEAST_ORDER - 1, LEAST_ORDER, 40):
        assert_same(traced(a := normal(n, n), positive_definite(a)), run(a, positive_definite(a)), loosened=100)
    for arguments, message in [((np.ones((20, 20)), np.eye(20)), "Singular"), ((np.eye(20), -np.eye(20)), "definite")]:
        with pytest.raises(linalg.LinAlgError, match=rf"(?s){message}.*return linalg.solve"):
            traced(*arguments)


def test_the_emulator_calls_it_too():
    graph = graphc.trace(lambda a: linalg.qr(a)).graph(a := normal(2, 3, 2))
    assert_same(emulate(graphc.optimize(graph))(a), list(linalg.qr(a)))


def test_a_failure_is_numpys_and_leaves_state_alone(backend):
    def run(a, calls):
        calls += 1
        return linalg.svdvals(a)

    with pytest.raises(linalg.LinAlgError, match=r"(?s)SVD did not converge.*svdvals\(a\)"):
        graphc.trace(run, backend=backend)(np.full((3, 3), np.nan), calls := np.zeros(1))
    assert calls == 0
    with pytest.raises(linalg.LinAlgError, match="must be square"):
        graphc.trace(lambda a: linalg.eigh(a), backend=backend)(normal(2, 3))


def test_a_captured_matrix_is_factored_once_until_it_changes():
    weights, x = normal(3, 2), normal(3)
    traced = graphc.trace(lambda x: linalg.pinv(weights) @ x, backend="interpreter")
    assert "pinv" not in str(traced.graph(x))
    for _ in range(4):
        assert_same(traced(x), linalg.pinv(weights) @ x)
        weights += 1
    assert trace_count(traced) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda a: linalg.eigvalsh(a[:3], "U"),
        lambda a: linalg.svdvals(a) + linalg.svd(a).S + linalg.qr(a, "r"),
        lambda a: linalg.svd(a.T, full_matrices=False).Vh,
        lambda a: linalg.lstsq(a[:, :2], a[:, 2])[0],
        lambda a: abs(linalg.det(a[:3] + 1j * a[2:])) + linalg.slogdet(a[:3] + 1j).sign.imag,
    ],
)
def test_gradient(function):
    def loss(a):
        return np.sum(np.sin(function(a)))

    a, direction = normal(5, 3), normal(5, 3, seed=1)
    expected = (loss(a + 1e-6 * direction) - loss(a - 1e-6 * direction)) / 2e-6
    found = graphc.trace(graphc.grad(loss), 0, "interpreter")(a)
    np.testing.assert_allclose(np.sum(found * direction), expected, rtol=1e-5)


def test_a_built_object_solves_by_itself(tmp_path):
    graphc.build(graphc.trace(lambda a: linalg.inv(a)).graph(a := normal(20, 20)), tmp_path / "inverse")
    assert b"getrf" not in (tmp_path / "inverse.o").read_bytes()
    with pytest.raises(UnsupportedError, match=r"cannot call lapack\.dsyevd"):
        graphc.build(graphc.trace(lambda a: linalg.eigh(a)).graph(a), tmp_path / "eigen")


WITHOUT_SCIPY = """
import sys, numpy as np, graphc
a = np.eye(20) * 4
assert "scipy" not in sys.modules
for absent in False, True:
    if absent:
        sys.modules.update(dict.fromkeys(name for name in sys.modules if name.startswith("scipy")))
    compiled = graphc.compile(graphc.trace(lambda a: np.linalg.cholesky(a)).graph(a), 0)
    assert (compiled(a) == a / 2).all() and ("potrf" in str(compiled.executable.graph)) != absent
graphc.trace(lambda a: np.linalg.eigh(a))(a)
"""


def test_without_scipy(tmp_path):
    environment = os.environ | {"GRAPHC_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", WITHOUT_SCIPY], env=environment, capture_output=True, text=True)
    assert "UnsupportedError: this needs LAPACK" in result.stderr
    assert "pip install 'graphc[linalg]'" in result.stderr
