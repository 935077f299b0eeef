"""Complex numbers against NumPy and Python."""

import cmath

import numpy as np
import onnxruntime
import pytest
from tracing_checks import assert_same, check, normal, quietly, trace_count

import graphc
from graphc import testing
from graphc.errors import DTypeError, GraphcError, UnsupportedError
from graphc.rewrite import ROUNDING

FUNCTIONS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh", "abs", "sign", "reciprocal", "square"),
    *("angle", "conj", "rint", "isnan", "isinf", "isfinite"),
)


def cnormal(*shape, dtype=np.complex128, seed=0):
    return (normal(*shape, seed=seed) + 1j * normal(*shape, seed=seed + 100)).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "extremes", "backend"), [("c16", [1e-310, 710, 1e300], "llvm"), ("c8", [1e-40, 89, 1e37], "interpreter")]
)
def test_functions_on_branch_cuts_and_near_overflow(dtype, extremes, backend):
    sizes = [0.0, 0.3, 1.0, 2.5, 30.0, *extremes]
    parts = [*sizes, *(-size for size in sizes)]
    z = np.array([complex(a, b) for a in parts for b in parts], dtype)

    def apply(z):
        return {name: getattr(np, name)(z) for name in FUNCTIONS} | {"quotient": z / z[::-1], "root": z**0.5}

    found, limits = graphc.trace(apply, backend=backend)(z), np.finfo(dtype)
    for name, expected in quietly(apply, z).items():
        assert found[name].dtype == expected.dtype
        size = np.nan_to_num(quietly(np.abs, expected) * 1.0, posinf=0)
        for part in (np.real, np.imag):
            ours, theirs = part(found[name]) * 1.0, part(expected) * 1.0
            near = quietly(lambda a, b, size: abs(a - b) <= 32 * limits.eps * size + limits.tiny, ours, theirs, size)
            huge = (size == 0) & quietly(np.isclose, ours, theirs)
            assert (near | huge | (np.isnan(ours) & np.isnan(theirs))).all(), name


def test_powers():
    def powers(z, k, w):
        return z**2, z**7, z**-3, z**1.5, z**0, np.power(z, k), z**w, 2**z

    z = np.append(cnormal(7), [-2, 0])
    check(powers, z, np.array([0, 1, 2, 3, -5, 2.5, -1, 3, 2]), cnormal(9, seed=1), backend="interpreter")
    assert graphc.trace(np.power)(np.array([1j]), np.array([99.0])) == -1j


def test_promotion_and_scalars(backend):
    def scalars(z, c, x, s):
        made = complex(c.imag, 2), complex(x[0]), np.complex64(c), z[0].item(), c.conjugate(), s.conj(), s.imag
        from_cmath = cmath.exp(c), cmath.sqrt(c), cmath.polar(c), cmath.rect(2, c.real), cmath.log(c, 2)
        return z * c, x * c, x * 1j, z + s, c * c / (c + 1) - 2, abs(c), abs(s), c == 1j, z != c, made, from_cmath

    check(scalars, cnormal(3, dtype="c8"), 1.5 - 2j, normal(3, dtype="f4"), np.complex128(3 + 4j), backend=backend)
    divide = graphc.trace(lambda a, b: a / b, backend=backend)
    assert (divide(1j, 2 + 0j), divide(2j, 1j), trace_count(divide)) == (0.5j, 2, 1)
    with pytest.raises(ZeroDivisionError):
        divide(1j, 0j)
    with pytest.raises(ValueError, match="math"):
        graphc.trace(lambda c: cmath.log(c), backend=backend)(0j)


def test_reductions_and_products(backend):
    def reduce(a, b, x):
        totals = a.sum(0), a.mean(), a.prod(1), a.cumsum(), a.cumprod(0), a.var(1), a.std(), np.linalg.norm(a, 1, 0)
        products = a @ b, a[:2, :3] @ b[:3, :2], x @ b, np.vdot(a, a), np.einsum("ij,ji->i", a, b), np.outer(a[0], x)
        return totals, products, np.cov(a[:3]), np.correlate(a[0], b[:3, 0]), np.pad(a[0], 1, constant_values=2j)

    check(reduce, cnormal(9, 10), cnormal(10, 9), normal(10), backend=backend)


@pytest.mark.parametrize("level", [0, 2])
def test_parts_are_views_and_the_caller_sees_writes(level, backend):
    def write(z, w, i):
        re, im = z.real, z[1:].imag
        re[0] = 7
        im *= 2
        w.imag = z.real[:, 0]
        z.T[1] += w
        inside = abs(z) < 1.5
        z[inside] = z[inside] ** 2 + 1j
        np.add.at(w, i, 1 - 1j)
        return re.copy(), im.ravel(), z[i, ::-1], np.where(inside, z, 0), z[inside], w.astype("c8"), w.astype(bool)

    check(write, cnormal(3, 4), cnormal(6)[::2], np.array([2, 0, 2]), backend=backend, opt_level=level)


def test_captured_state_and_loops():
    class Oscillator:
        def __init__(self):
            self.phase, self.history, self.poles = 1 + 0j, np.zeros(4, complex), cnormal(3)

        def step(self, turns):
            self.phase, seen = graphc.scan(lambda z, turn: (z * turn, z), self.phase, turns)
            self.phase = complex(self.phase)
            self.history += graphc.cond(self.phase.real > 0, np.conj, np.negative, seen)
            return graphc.while_loop(lambda z: abs(z) < 9, lambda z: z * 2 + 1j, seen[1]), np.sort(self.poles)

    ours, theirs = Oscillator(), Oscillator()
    step = graphc.trace(ours.step)
    for seed in range(3):
        assert_same(step(cnormal(4, seed=seed)), theirs.step(cnormal(4, seed=seed)))
        assert_same(vars(ours), vars(theirs))
    assert trace_count(step) <= 2


def test_the_sign_of_a_captured_zero_is_guarded(backend):
    held = {"c": complex(-4, 0.0)}
    root = graphc.trace(lambda x: x * cmath.sqrt(held["c"]), backend=backend)
    assert root(1.0) == root(1.0) == 2j
    held["c"] = complex(-4, -0.0)
    assert root(1.0) == -2j


def test_open_sizes_and_strides():
    def mix(z):
        return (z * z[0]).sum(1), z[z.real > 0], z.prod(0), z.T @ z.conj()

    traced = graphc.trace(mix, dynamic=True)
    for z in (cnormal(5, 3), cnormal(11, 3), cnormal(3, 7).T):
        assert_same(traced(z), mix(z))


def test_a_cast_to_reals_warns_as_in_numpy():
    with pytest.warns(np.exceptions.ComplexWarning):
        assert graphc.trace(lambda z: z.astype(float), backend="interpreter")(np.array([1 + 2j])) == 1


@pytest.mark.parametrize("function", [np.max, np.argsort, np.floor, lambda z: z < 1, lambda z: z[z != 0].min()])
def test_what_needs_an_order_is_refused(function):
    with pytest.raises(DTypeError, match=r"(?s)(complex128|floor).*test_complex.py"):
        graphc.trace(lambda z: function(z), backend="interpreter")(cnormal(3))


def test_derivatives_pass_through_complex_values():
    def loss(x):
        z = np.exp(1j * x) * (x + 2j) / np.sqrt(x - 1j)
        z = graphc.scan(lambda total, item: (total * item + 1, total), 0j, z)[1] + z
        return np.abs(np.fft.fft(z)).sum() + np.angle(z).sum() + (np.fft.irfft(np.fft.rfft(x) ** 2) * x).sum()

    x, step = normal(6), 1e-6
    slopes = [(loss(x + step * unit) - loss(x - step * unit)) / (2 * step) for unit in np.eye(6)]
    for derivative in (graphc.grad, graphc.jacfwd):
        np.testing.assert_allclose(graphc.trace(derivative(loss), backend="interpreter")(x), slopes, rtol=1e-6)


def test_files(tmp_path):
    table = cnormal(300)
    graph = graphc.trace(lambda z: z * table + complex(-0.0, np.inf)).graph(table)
    assert str(graph).startswith("gir 3\n")
    assert str(graphc.parse(str(graph))) == str(graph)
    graphc.save(graph, tmp_path / "m.gir")
    assert str(graphc.load(tmp_path / "m.gir")) == str(graph)
    testing.assert_equivalent(graph, graphc.compile(graphc.load(tmp_path / "m.gir")), numerics=ROUNDING)
    with pytest.raises(UnsupportedError, match="no complex numbers"):
        graphc.onnx.to_model(graph)
    with pytest.raises(GraphcError, match="has 4 parts, but 2 are given"):
        graphc.parse("graph f() { %0 = constant(value=complex64[2](1, 2)) return %0 }")


def test_a_real_function_with_complex_values_inside_is_exported():
    def smooth(x):
        return np.fft.irfft(np.fft.rfft(x) * np.exp(1j * x[:, :9]))

    model = graphc.onnx.to_model(graphc.trace(smooth).graph(x := normal(2, 16, dtype="f4")))
    assert_same(onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0], smooth(x))
