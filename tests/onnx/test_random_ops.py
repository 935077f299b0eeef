"""Random ops: their distributions, and when two draws are the same."""

import numpy as np
import pytest
from onnx_checks import model_of

import graphc

TWICE = """(float[N] x) => (a, b, c, d) {
    a = RandomUniformLike(x)  b = RandomUniformLike(x)  c = local.Draw()  d = local.Draw()
}
<domain: "local", opset_import: ["": 20]> Draw() => (y) { y = RandomNormal<shape = [4]>() }"""
ZEROS = np.zeros(4, np.float32)


def test_distributions(backend):
    text = """(float[N] p, float[1, 3] logits) => (u, n, b, m) {
        u = RandomUniformLike<low = -1.0, high = 3.0, dtype = 11>(p)
        n = RandomNormal<mean = 2.0, scale = 3.0, shape = [40000]>()
        b = Bernoulli(p)  m = Multinomial<sample_size = 40000>(logits)
    }"""
    graphc.random.seed(0)
    run = graphc.onnx.compile(model_of(text), backend=backend)
    u, n, b, m = run(np.full(40000, 0.2, np.float32), np.float32([[100, -np.inf, 100 + np.log(3)]]))
    assert [x.dtype.name for x in (u, n, b, m)] == ["float64", "float32", "float32", "int32"]
    assert u.min() >= -1 and u.max() < 3 and set(b) == {0, 1} and set(m[0]) == {0, 2}
    np.testing.assert_allclose([u.mean(), u.std(), n.mean(), n.std()], [1, 4 / 12**0.5, 2, 3], atol=0.06)
    np.testing.assert_allclose([b.mean(), (m == 2).mean()], [0.2, 0.75], atol=0.01)


def test_every_op_and_every_call_draws_anew_and_the_seed_repeats_them(backend):
    run = graphc.onnx.compile(model_of(TWICE), backend=backend)
    graphc.random.seed(7)
    first = np.array([run(ZEROS), run(x=ZEROS)])
    assert len(np.unique(first)) == first.size
    run(ZEROS[:2])  # the code with open sizes draws the same
    graphc.random.seed(7)
    np.testing.assert_array_equal([run(ZEROS), run(ZEROS)], first)


def test_a_seed_attribute_gives_each_compiled_model_the_same_sequence():
    model = model_of("(float[4] x) => (y) { y = RandomNormalLike<seed = 1.5>(x) }")
    runs = [graphc.onnx.compile(model, backend="interpreter") for _ in range(2)]
    first, second = ([run(ZEROS), run(ZEROS)] for run in runs)
    assert np.array_equal(first, second) and not np.array_equal(*first)


@pytest.mark.parametrize(
    "head",
    [
        "Loop(n, go) <body = step(int64 i, bool c) => (c, out)",
        "Scan(x) <num_scan_inputs = 1, body = step(float row) => (out)",
    ],
)
def test_each_trip_of_a_loop_draws_anew(head, backend):
    text = f"(float[4] x) => (y) {{ n = Size(x)  y = {head} {{ out = RandomUniform<shape = [2]>() }}> }}"
    model = model_of(text, go=np.bool_(True))
    assert len(np.unique(graphc.onnx.compile(model, backend=backend)(ZEROS))) == 8


def test_a_loaded_graph_takes_the_state_as_its_last_input():
    graph, state = graphc.onnx.load(model := model_of(TWICE)), np.uint64([1, 2, 3])
    assert graph.input_names == ("x", "random_state")
    run = graphc.compile(graph, backend="interpreter")
    np.testing.assert_array_equal(
        run(ZEROS, state), graphc.onnx.compile(model, backend="interpreter")(ZEROS, random_state=state)
    )
    assert not np.array_equal(run(ZEROS, state), run(ZEROS, state + 1))
