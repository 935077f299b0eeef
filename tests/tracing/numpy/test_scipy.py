import math

import mpmath
import numpy as np
import pytest
import scipy
from scipy import linalg, special
from scipy.linalg import cho_solve
from scipy.special import logsumexp
from tracing_checks import assert_same, check, normal, quietly, trace_count

import graphc
from graphc.errors import TraceError

EDGES = [0, -0.0, 0.5, 1, 2, -1, -2, -0.5, 10, 24, 171.6, 172, -171.5, -250.5, 1e300, -1e300, np.inf, -np.inf, np.nan]
ON_THE_LINE = "expit", "log_expit", "entr", "erf", "erfc", "erfcx", "ndtr", "log_ndtr", "gamma", "gammaln", "digamma"
ON_PROBABILITIES = "logit", "erfinv", "erfcinv", "ndtri"


def elementwise(x, p):
    return {name: getattr(special, name)(x if name in ON_THE_LINE else p) for name in (*ON_THE_LINE, *ON_PROBABILITIES)}


def operands(dtype=np.float64):
    tails = 10.0 ** np.linspace(-300, -1, 50)
    x = np.concatenate([normal(100) * 2, normal(100, seed=1) * 40, EDGES])
    p = np.concatenate([np.linspace(0.001, 0.999, 100), tails, 1 - tails**0.05, EDGES])
    return quietly(x.astype, dtype), quietly(p.astype, dtype)


@pytest.mark.parametrize(("backend", "dtype", "rtol"), [("llvm", "d", 2e-13), ("interpreter", "f", 1e-6)])
def test_special_functions_agree_with_scipy(backend, dtype, rtol):
    found = graphc.trace(elementwise, 2 if backend == "llvm" else 0, backend)(*operands(dtype))
    for name, expected in quietly(elementwise, *operands(dtype)).items():
        tiny = 1e-14 if name in ("digamma", "gammaln") else np.finfo(dtype).tiny
        np.testing.assert_allclose(found[name], expected, rtol, tiny, err_msg=name, strict=True)


def test_the_tails_and_the_zeros_keep_their_digits():
    x = np.concatenate([1 + normal(9) / 1e5, 2 + normal(9) / 1e5, np.linspace(0.01, 26, 60)])
    found = graphc.trace(
        lambda x: (special.erfc(x), special.gammaln(x), special.gamma(x)), backend="interpreter", opt_level=0
    )(x)
    with mpmath.workdps(30):
        for ours, exact in zip(found, (mpmath.erfc, mpmath.loggamma, mpmath.gamma)):
            np.testing.assert_allclose(ours, [float(exact(value)) for value in x], rtol=2e-15)


@pytest.mark.parametrize(
    ("name", "x"),
    [("erfc", [-1, 0, 5]), ("gammaln", [-2.5, 1, 12]), ("gamma", [-1.5, 2, 25]), ("ndtri", [1e-7, 0.5, 0.9])],
)
def test_special_functions_have_gradients(name, x):
    function, x = getattr(special, name), np.array(x, float)
    step = 1e-6 * np.where(x == 0, 1, x)
    slope = graphc.trace(graphc.grad(lambda x: function(x).sum()), 0, "interpreter")(x)
    np.testing.assert_allclose(slope, (function(x + step) - function(x - step)) / (2 * step), 1e-6)


def test_products_with_logarithms_and_reductions():
    def run(x, y, m):
        return (
            [function(x, y) for function in (special.xlogy, special.xlog1py, special.rel_entr)],
            [logsumexp(m), logsumexp(m, 1), logsumexp(m[:, :0], 1), logsumexp(m[0, 0]), logsumexp([m[0, 0], 2.0])],
            logsumexp(m[:2], (0, 1), b=m[0], keepdims=True, return_sign=True),
            [function(m, axis) for function in (special.softmax, special.log_softmax) for axis in (None, -1)],
            [special.softmax(m[0].astype(int)), special.expit(m[0, 0]), special.erf(m[0] > 0)],
        )

    values = np.array([0, 0.5, 0.6, -1, -2, np.inf, np.nan])
    m = np.array([normal(3), [0, -50, -60], [1e4, 1e4, -np.inf], [-np.inf] * 3])
    check(run, values, values[:, None], m, backend="interpreter", opt_level=0)


def test_the_math_module():
    traced = graphc.trace(lambda x: (math.erfc(x), math.lgamma(x), math.gamma(x)), backend="interpreter", opt_level=0)
    assert_same(traced(-2.5), (math.erfc(-2.5), math.lgamma(-2.5), math.gamma(-2.5)))
    assert traced(20.0)[2] == math.factorial(19)
    for x, error in [(-3.0, ValueError), (200.0, OverflowError)]:
        with pytest.raises(error):
            traced(x)


def solved(a, positive, b):
    return (
        [linalg.solve(a, b), linalg.solve(positive, a, assume_a="pos"), linalg.solve(a, b, True, assume_a="sym")],
        [linalg.solve_triangular(a, b, *how) for how in [(), ("T", True), (2, False, True)]],
        [cho_solve(factor := linalg.cho_factor(positive), b), factor, linalg.cholesky(positive, lower=True)],
        [linalg.lu_solve(factor := linalg.lu_factor(a), b, 1), factor, linalg.inv(a), linalg.det(a).astype(a.dtype)],
    )


def factorized(a, positive, b):
    return (
        [linalg.eigh(positive), linalg.eigh(positive, subset_by_index=[1, 2]), linalg.eigvalsh(a, positive)],
        [linalg.svd(a[1:]), linalg.svdvals(a), linalg.pinv(a[1:], rtol=0.1, return_rank=True)],
        [linalg.qr(a[:, 1:], mode=mode) for mode in ("full", "economic", "r")],
        [linalg.lstsq(a[:, 1:], b), linalg.lstsq(a[1:], positive[1:])],
    )


@pytest.mark.parametrize("function", [solved, factorized])
@pytest.mark.parametrize(
    ("backend", "dtype", "n"), [("llvm", "d", 14), ("interpreter", "f", 4), ("interpreter", "D", 5)]
)
def test_linear_algebra_agrees_with_scipy(function, backend, dtype, n):
    a = (normal(n, n) + (1j * normal(n, n, seed=1) if dtype == "D" else 0) + 4 * np.eye(n)).astype(dtype)
    check(
        function,
        a,
        a @ a.conj().T,
        normal(n).astype(dtype),
        backend=backend,
        opt_level=2 if backend == "llvm" else 0,
        loosened=10,
    )


def test_arguments_are_honoured_or_refused_by_name(backend):
    a = np.array([[1, np.nan], [0, 1]])
    with pytest.raises(ValueError, match="infs or NaNs"):
        graphc.trace(lambda a: linalg.cholesky(a, lower=True), backend=backend)(a)
    check(lambda a: linalg.cholesky(a, lower=True, check_finite=False), a, backend=backend)
    with pytest.raises(TraceError, match="`pivoting`"):
        graphc.trace(lambda a: linalg.qr(a, pivoting=True), backend=backend)(a)


def test_every_way_of_importing():
    def run(a, solver=linalg.inv):
        import scipy.special as inner
        from scipy.linalg import det

        return scipy.linalg.inv(a), solver(a), det(a), inner.softmax(a), logsumexp(a), scipy.special.expit(a)

    originals = linalg.det, special.softmax
    traced = graphc.trace(run, backend="interpreter", opt_level=0)
    for seed in range(2):
        assert_same(traced(a := normal(2, 2, seed=seed)), run(a))
    assert trace_count(traced) == 1
    assert (linalg.det, special.softmax) == originals
