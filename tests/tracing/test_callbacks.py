import functools
import itertools

import numpy as np
import pytest
import scipy.linalg
from tracing_checks import assert_same, check, normal

import graphc
import graphc.backends.cpu.emulator
from graphc import ShapeDtypeStruct, pure_callback
from graphc.errors import DTypeError, ShapeError, TraceError, UnsupportedError
from graphc.ops import callbacks


def sine(x, **options):
    return pure_callback(np.sin, x, x, **options)


@pytest.mark.parametrize("backend", ["llvm", "interpreter", "emulator"])
def test_trees_go_in_and_come_out(backend):
    def host(a, parts, *, mode, scale):
        assert type(a) is type(scale) is np.ndarray
        assert (mode, parts[1]) == ("fast", None)
        return {"values": np.sort(np.linalg.eigvals(a)), "rest": [scipy.linalg.expm(a) * scale, parts[0].real > 0]}

    def run(a, scale):
        result = {"rest": (a, ShapeDtypeStruct([3], bool)), "values": ShapeDtypeStruct((3,), complex)}
        found = pure_callback(host, result, (a - a.T).T, (a[:, 1] * 1j + 1, None), mode="fast", scale=scale)
        return found, found["rest"][0] + 1

    check(run, a := normal(3, 3), 2.0, backend=backend)
    assert_same(run(a, 2.0)[1], scipy.linalg.expm(a.T - a) * 2 + 1)


def test_it_runs_at_each_step_that_is_taken_and_may_keep_its_arrays(backend):
    seen = []

    def doubled(x):
        seen.append(x)
        return x * 2

    def run(x):
        def twice(v):
            return pure_callback(doubled, v, v)

        x = graphc.scan(lambda v, _: (twice(v), None), x, length=2)[0]
        x = graphc.while_loop(lambda v: v[0] < 16, twice, x)
        return graphc.cond(x[0] < 0, twice, lambda v: v + 1, x)

    traced = graphc.trace(run, backend=backend, dynamic=True)
    assert [traced(np.ones(n)).tolist() for n in (2, 3)] == [[17] * 2, [17] * 3]
    assert [x.tolist() for x in seen] == [[2**k] * n for n in (2, 3) for k in range(4)]


@pytest.mark.parametrize("error", [KeyError("mine"), KeyboardInterrupt()])
def test_its_exception_comes_out_and_nothing_is_written(backend, error):
    def host(x):
        if x[0] > 1:
            raise error
        return x

    def run(x, total):
        total += 1
        return pure_callback(host, x, x)

    traced, total = graphc.trace(run, backend=backend), np.zeros(100)
    for _ in range(2):
        traced(np.ones(2), total)
        with pytest.raises(type(error)) as caught:
            traced(np.full(2, 2.0), total)
        assert caught.value is error
    assert (total == 2).all()


@pytest.mark.parametrize(
    ("host", "error", "message"),
    [
        (lambda x: x[:1], ShapeError, r"is float64\[1\], but result_shape_dtypes says float64\[2\]"),
        (lambda x: x.astype("f"), DTypeError, r"is float32\[2\], but"),
        (lambda x: None, DTypeError, "is NoneType, but"),
    ],
)
def test_a_wrong_result_is_named(host, error, message):
    def run(x):
        return pure_callback(host, x, x)

    for function in (run, graphc.trace(run)):
        with pytest.raises(error, match=rf"(?s){message}.*pure_callback\(host"):
            function(np.ones(2))
    with pytest.raises(ShapeError, match="says a tuple of 2"):
        pure_callback(host, (x := np.ones(2), x), x)


def test_each_call_reaches_its_own_objects():
    class Scaler:
        def __init__(self, factor):
            self.factor = np.array(factor)

        def apply(self, x):
            return x * self.factor

        @graphc.trace(backend="interpreter")
        def __call__(self, x):
            shifts = [pure_callback(lambda x: x + k, x, x) for k in range(2)]  # noqa: B023
            partial = functools.partial(np.multiply, self.factor)
            return [*shifts, *(pure_callback(f, x, x) for f in (self.apply, lambda x: self.apply(x), partial))]

    for factor in (2.0, 3.0):
        assert Scaler(factor)(np.array(1.0)) == [1, 2, factor, factor, factor]
    with pytest.raises(TraceError, match="holds a traced value"):
        graphc.trace(lambda x: pure_callback(lambda: x, x))(np.ones(2))


def test_it_cannot_miss_a_change_to_state():
    class Model:
        def __init__(self):
            self.weights, self.calls = [np.ones(2)], np.zeros(())

        def scaled(self, x):
            return x * self.first()

        def first(self):
            return self.weights[0]

        def step(self, x, rate):
            self.calls += 1
            if rate:
                self.weights[0] += rate
            return pure_callback(self.scaled, x, x)

    traced = graphc.trace(Model().step, backend="interpreter")
    assert traced(np.ones(2), 0).tolist() == [1, 1]
    with pytest.raises(TraceError, match=r"may read .*weights\[0\]"):
        traced(np.ones(2), True)


@pytest.mark.parametrize(("method", "shapes"), [("sequential", 0), ("expand_dims", 1), ("broadcast_all", 3)])
def test_vmap(method, shapes):
    def host(x, y):
        assert y.shape == (shapes,) * bool(shapes) + (2,)
        return x * y

    mapped = graphc.vmap(lambda x, y: pure_callback(host, x, x, y, vmap_method=method), (0, None))
    assert_same(graphc.trace(mapped)(x := normal(3, 2), y := normal(2)), x * y)


def test_what_cannot_hold_it_says_so(tmp_path):
    graph = graphc.trace(sine).graph(x := np.ones(2))
    for refused in (
        lambda: graphc.grad(lambda x: sine(x).sum())(x),
        lambda: graphc.jvp(sine, (x,), (x,)),
        lambda: graphc.vmap(sine)(x),
        lambda: graphc.build(graph, tmp_path / "f"),
        lambda: graphc.save(graph, tmp_path / "f.gir"),
        lambda: graphc.save(graph, tmp_path / "f.onnx"),
    ):
        with pytest.raises(UnsupportedError, match="pure_callback"):
            refused()
    with pytest.raises(graphc.GraphcError, match="pure_callback cannot be read"):
        graphc.parse(str(graph))
    assert not list(tmp_path.iterdir())


def test_a_rule_gives_it_a_gradient():
    smooth = graphc.custom_vjp(sine)
    smooth.defvjp(lambda x: (sine(x), x), lambda x, dy: (dy * pure_callback(np.cos, x, x),))
    assert_same(graphc.trace(graphc.grad(lambda x: smooth(x).sum()))(x := normal(3)), np.cos(x))


@pytest.mark.parametrize("unsupported", [np.linalg.eigvals, scipy.linalg.expm])
def test_a_refusal_points_to_it(unsupported):
    with pytest.raises(TraceError, match=r"graphc\.pure_callback"):
        graphc.trace(lambda a: unsupported(a))(np.eye(2))


def test_cached_code_calls_the_function_of_its_own_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    entries = []
    for inner, expected in [(np.sin, 0), (np.cos, 1)]:
        monkeypatch.setattr(callbacks, "_numbers", itertools.count(10**9))  # as in a new process
        host = functools.partial(inner)
        assert graphc.trace(lambda x, host=host: pure_callback(host, x, x))(np.array(0.0)) == expected
        entries.append(set(tmp_path.rglob("*.graphc")))
    assert entries[0] == entries[1] != set()
