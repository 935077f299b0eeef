"""Graphs whose scans have counters, in everything that takes a graph. The answers come from plain NumPy runs."""

import functools

import numpy as np
import onnxruntime
import pytest

import graphc
from graphc import ops
from graphc.errors import GraphcError, ParseError
from graphc.ir import Graph, evaluate_graph, parse_type, specialize, verify
from graphc.ir.graph import symbols_in
from graphc.ir.signature import has_counters
from graphc.ir.sizes import symbol
from graphc.rewrite import ROUNDING, find_backend, registry
from graphc.testing import assert_equivalent
from graphc.testing.reduce import reduced
from graphc.testing.reference import Reference
from graphc.transforms.counters import without_counters
from graphc.transforms.vmap import vectorize


def recurrence(x):
    y, total = np.zeros_like(x), x[0] * 0
    for i in range(len(x)):
        total = total * 0.5 + x[i]
        y[i] = total
    return y


def solve(lower, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def double_loop(a):
    b = a.copy()
    for i in range(1, len(a)):
        for j in range(i):
            if a[i, j] > 0:
                b[i, j] = b[i - 1, j] * 0.5 + j
            else:
                b[j, i] -= 1
    return b


def breaking(x):
    total = x[0] * 0
    for i in range(len(x)):
        if total > 20:
            break
        total = total + x[i] * x[i]
    return total


def asserting(x):
    total = x[0] * 0
    for i in range(len(x)):
        assert x[i] < 100, "too large"
        total = total * 0.5 + x[i]
    return total


def strided(a):
    b = a.copy()
    for i in range(len(a) - 2, -1, -1):
        b[i // 2, ::2] += b[i + 1, 1::2] * 0.5 + a[i : i + 2, 0][::-1][0] + i**2 / 100
    return b


def prefixes(a):
    y = np.zeros_like(a[0])
    for i in range(len(a)):
        powers = np.exp(a[i, : i + 1] - a[i, : i + 1].max())
        y[: i + 1] += powers / powers.sum() + a[i + 1 :, i].sum()
    return y


def gram(a):
    total = np.zeros((16, 16))
    for i in range(len(a)):
        total = total + a[:i].T @ a[:i]
    return total


def complex_inside(x):
    return np.abs(recurrence(x * (1 + 2j)))


normal = np.random.default_rng(0).standard_normal
CASES = {
    "recurrence": (recurrence, normal(120)),
    "half": (recurrence, normal(120).astype(np.float16)),
    "complex": (complex_inside, normal(120)),
    "solve": (solve, normal((60, 60)) + 20 * np.eye(60), normal(60)),
    "double_loop": (double_loop, normal((16, 16))),
    "breaking": (breaking, normal(120)),
    "asserting": (asserting, normal(120)),
    "strided": (strided, normal((50, 6))),
    "prefixes": (prefixes, normal((40, 40)).astype(np.float32)),
    "gram": (gram, normal((90, 16))),
}
every_case = pytest.mark.parametrize("name", CASES)


@functools.cache
def case(name):
    function, *inputs = CASES[name]
    graph = graphc.trace(function).graph(*inputs)
    assert has_counters(graph)
    return graph, inputs, function(*inputs)


def assert_close(found, wanted):
    tolerance = {2: 2e-2, 4: 1e-4, 8: 1e-9}[wanted.dtype.itemsize]
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


def run_by_onnxruntime(graph, inputs, path):
    graphc.save(graph, path / "m.onnx")
    return onnxruntime.InferenceSession(path / "m.onnx").run(None, dict(zip(graph.input_names, inputs)))[0]


def only_fixed_sizes(graph):
    assert not any(symbols_in(node.attrs) for node in graph.walk())
    return graph


@every_case
def test_a_saved_graph_is_the_same_and_compiles(name, tmp_path):
    graph, inputs, wanted = case(name)
    graphc.save(graph, tmp_path / "m.gir")
    loaded = graphc.load(tmp_path / "m.gir")
    assert str(loaded) == str(graph)
    assert_close(graphc.compile(loaded)(*inputs), wanted)


@every_case
def test_onnx_export(name, tmp_path):
    graph, inputs, wanted = case(name)
    for each in (graph, graphc.optimize(graph)):
        assert_close(run_by_onnxruntime(each, inputs, tmp_path), wanted)


def test_onnx_export_with_an_open_length(tmp_path):
    _, inputs, _ = case("solve")
    graph = graphc.trace(solve, dynamic=True).graph(*inputs)
    smaller = inputs[0][:7, :7].copy(), inputs[1][:7]
    assert_close(run_by_onnxruntime(graph, smaller, tmp_path), solve(*smaller))


def test_an_exported_assert_still_fails(tmp_path):
    graph, (x,), _ = case("asserting")
    with pytest.raises(Exception, match="Gather"):
        run_by_onnxruntime(graph, [x + 100], tmp_path)


@every_case
def test_a_graph_without_counters_gives_the_same(name):
    graph, inputs, wanted = case(name)
    verify(plain := only_fixed_sizes(without_counters(graph)))
    assert_close(evaluate_graph(plain, inputs)[0], wanted)
    is_rolled = len(plain.nodes) < 20
    assert is_rolled == (name not in ("solve", "double_loop", "prefixes", "gram"))


@pytest.mark.parametrize("name", ["strided", "solve"])
def test_plugins_see_only_fixed_sizes(name, monkeypatch):
    graph, inputs, wanted = case(name)
    interpreter = find_backend("interpreter")
    monkeypatch.setitem(registry._backends, "fixed", lambda graph: interpreter(only_fixed_sizes(graph)))
    assert_close(graphc.compile(graph, backend="fixed")(*inputs), wanted)
    assert_close(graphc.compile(graph, backend="interpreter", passes=["O2", only_fixed_sizes])(*inputs), wanted)


@pytest.mark.parametrize("name", ["breaking", "prefixes"])
def test_the_emulator_and_the_judges(name):
    graph, inputs, wanted = case(name)
    found = graphc.compile(graph, backend="emulator")(*inputs)
    assert_close(found, wanted)
    assert_equivalent(graph, lambda *_: [found], inputs, numerics=ROUNDING)
    reference = Reference(graph, inputs, ROUNDING)
    assert reference.mismatch([found]) is None and reference.mismatch([np.asarray(found + 1)])


def test_shrinking_enters_a_body():
    graph, inputs, _ = case("solve")
    small, arrays = reduced((graph, inputs), lambda graph, _: any(node.op is ops.matmul for node in graph.walk()))
    assert [node.op for node in small.nodes] == [ops.matmul] and evaluate_graph(small, arrays)


def test_forward_mode_and_batching():
    _, (lower, b), wanted = case("solve")
    _, tangent = graphc.trace(lambda b, db: graphc.jvp(lambda b: solve(lower, b), (b,), (db,)))(b, 2 * b)
    assert_close(tangent, 2 * wanted)
    rows = case("breaking")[1][0] * np.array([[1], [3]])
    assert_close(graphc.trace(graphc.vmap(breaking))(rows), np.array([breaking(row) for row in rows]))


TOTAL = """
graph total(%x: float64[n]) {
  %zero = constant(value=float64[](0.0))
  %loop = scan(%zero, %x, body=graph step(%total: float64[], %x: float64[n]) {
    %0 = slice(%x, starts=[(i)], sizes=[1], steps=[1])
    %1 = reshape(%0, shape=[])
    %2 = add(%total, %1)
    return %2
  }, length=(n), carries=1, sequences=0, counter=(i))
  %total = item(%loop, index=0)
  return %total
}
"""


@pytest.mark.parametrize("level", [0, 2])
def test_a_counter_captures_no_size_of_the_same_name(level, tmp_path):
    i, total = symbol("i"), graphc.parse(TOTAL)
    x, inner = (ops.input(type=parse_type("float64[6]"), name="x") for _ in range(2))
    (of_prefix,) = specialize(total, {"n": i}).inline([ops.slice(inner, starts=[0], sizes=[i], steps=[1])])
    (of_all,) = specialize(total, {"n": 6}).inline([inner * i])
    loop = ops.scan(x, body=Graph([inner], [of_prefix + of_all]), length=6, carries=0, sequences=0, counter=i)
    graph, values = Graph([x], ops.unpack(loop)), normal(6)
    wanted = np.cumsum(values) - values + np.arange(6) * values.sum()
    assert_close(evaluate_graph(graph, [values])[0], wanted)
    assert_close(graphc.compile(graph, opt_level=level)(values), wanted)
    assert_close(evaluate_graph(without_counters(graph), [values])[0], wanted)
    assert_close(run_by_onnxruntime(graphc.optimize(graph, level), [values], tmp_path), wanted)


def test_a_batch_may_have_the_name_of_a_counter():
    row, rows = (ops.input(type=parse_type(type), name="x") for type in ("float64[6]", "float64[i,6]"))
    outputs = specialize(graphc.parse(TOTAL), {"n": 6}).inline([row])
    (batched,) = vectorize(outputs, {row: rows}, symbol("i"))
    values = normal((3, 6))
    assert_close(graphc.compile(Graph([rows], [batched.node]))(values), values.sum(axis=1))


@pytest.mark.parametrize("counter", ["3", "(2*i)", "(2*j)", '"i"', "[(i)]", "true", "(n)"])
def test_a_malformed_counter_is_refused(counter):
    with pytest.raises(ParseError, match="counter"):
        graphc.parse(TOTAL.replace("counter=(i)", f"counter={counter}"))


@pytest.mark.parametrize("counter", ["(j)", "none"])
def test_a_size_that_no_counter_gives_is_refused(counter):
    with pytest.raises(GraphcError, match="uses the size i"):
        verify(graphc.parse(TOTAL.replace("counter=(i)", f"counter={counter}")))
