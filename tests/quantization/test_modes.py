from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import ops
from graphc.errors import PassError
from graphc.ir import evaluate_graph
from graphc.quantization.rounding import by_block
from graphc.rewrite import Log, find_pass

ERRORS = {"int8": 0.04, "int4": 0.2, "dynamic": 0.05, "static": 0.05}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def run(graph, *inputs):
    return evaluate_graph(graph, inputs)[0]


def in_onnxruntime(graph, *inputs, fused_to=None):
    onnx.checker.check_model(model := graphc.onnx.to_model(graph), full_check=True)
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if fused_to else levels.ORT_DISABLE_ALL
    options.optimized_model_filepath, options.intra_op_num_threads = str(fused_to or ""), 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, dict(zip(graph.input_names, inputs)))[0]


def op_types(model):
    return Counter(node.op_type for node in model.graph.node)


def float_weights(graph):
    return [node for node in graph.walk() if node.op is ops.constant and node.dtype == "f4" and node.size >= 1024]


def quantized(graph, mode, *inputs, **options):
    return graphc.quantize(graph, mode, samples=inputs if mode == "static" else None, **options)


A, B, BIAS, TABLE = normal(64, 48), normal(48, 64), normal(48), normal(40, 64)
X, IDS = normal(6, 64), np.array([[3, 39, 0], [-1, 7, 7]])


def looped(x):
    return graphc.scan(lambda h, row: (np.tanh((h + row) @ A @ B / 64), None), x[0], x)[0]


PROGRAMS = {
    "layers": (lambda x: np.maximum(x @ A + BIAS, 0) @ B, X),
    "linear": (lambda x: F.linear(x, B, BIAS), X.reshape(2, 3, 64)),
    "weight on the left": (lambda x: B @ x.T, X),
    "vector": (lambda x: B @ x, X[0]),
    "einsum": (lambda x: np.einsum("bk,nk->bn", x, B), X),
    "tied": (lambda ids: (TABLE[ids] @ A @ B) @ TABLE.T, IDS),
    "one index": (lambda index: TABLE[index] @ A, np.array(3)),
    "loop": (looped, X),
    "branch": (lambda x: graphc.cond(x.sum() > 0, lambda: x @ A, lambda: -x @ A), X),
}


@pytest.mark.parametrize("mode", ERRORS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_weight_is_found_and_onnx_runtime_agrees(name, mode):
    function, x = PROGRAMS[name]
    graph = graphc.trace(function).graph(x)
    small = quantized(graph, mode, x)
    assert not float_weights(small)
    assert 0 < error(found := run(small, x), run(graph, x)) < ERRORS[mode]
    assert error(in_onnxruntime(small, x), found) < 2e-3


@pytest.mark.parametrize("mode", ERRORS)
def test_open_sizes_stay_open_and_files_are_read_back(mode, tmp_path):
    graph = graphc.trace(PROGRAMS["layers"][0], dynamic={"x": {0: "batch"}}).graph(X)
    small = quantized(graph, mode, X)
    for name in ("m.onnx", "m.gir"):
        graphc.save(small, tmp_path / name)
        assert error(run(graphc.load(tmp_path / name), X[:5]), run(small, X[:5])) < 2e-3


def test_the_pass_runs_in_a_pipeline_and_samples_are_read_anew(tmp_path):
    graph = graphc.trace(lambda x: x @ A).graph(X)
    assert 0.01 < error(graphc.compile(graph, passes="quantize{mode=int4},O2")(X), X @ A) < 0.2
    for x in (X, 50 * X):
        np.save(tmp_path / "x.npy", x)
        steps = [find_pass("quantize").with_options(samples=tmp_path / "x.npy"), "O1"]
        assert error(graphc.compile(graph, backend="interpreter", passes=steps)(x), x @ A) < 0.02


STEM, WIDEN, NARROW, HEAD = (
    (normal(*shape) / 8, normal(shape[0])) for shape in [(16, 3, 3, 3), (24, 16, 1, 1), (16, 24, 3, 3), (20, 16)]
)
STATISTICS = normal(16), 1 + normal(16) ** 2, normal(16), normal(16)


def residual_network(x):
    x = F.max_pool2d(F.relu(F.batch_norm(F.conv2d(x, *STEM, padding=1), *STATISTICS)), 2, 2)
    x = F.relu(F.conv2d(F.relu6(F.conv2d(x, *WIDEN)), *NARROW, padding=1) + x)
    return F.linear(F.adaptive_avg_pool2d(x, 1).flatten(1), *HEAD)


def test_static_activations_stay_in_8_bits_in_onnx_runtime(tmp_path):
    images = normal(8, 3, 8, 8)
    graph = graphc.trace(residual_network).graph(images[:1])
    small = graphc.quantize(graph, samples=images)
    assert not op_types(graphc.onnx.to_model(small)).keys() & {"Relu", "Max", "Min", "Clip", "BatchNormalization"}
    found = in_onnxruntime(small, images[:1], fused_to=tmp_path / "fused.onnx")
    assert error(found, run(graph, images[:1])) < 0.04
    fused = op_types(onnx.load(tmp_path / "fused.onnx"))
    counts = [fused[name] for name in ("QuantizeLinear", "DequantizeLinear", "QLinearConv", "QLinearAdd", "QGemm")]
    assert counts == [1, 0, 3, 1, 1]


@pytest.mark.parametrize(("mode", "op_type"), [("int4", "MatMulNBits"), ("dynamic", "DynamicQuantizeMatMul")])
def test_onnx_runtime_fuses_the_products(mode, op_type, tmp_path):
    small = graphc.quantize(graphc.trace(lambda x: x @ A + BIAS).graph(X), mode)
    assert error(in_onnxruntime(small, X, fused_to=tmp_path / "fused.onnx"), run(small, X)) < 0.02
    assert op_types(onnx.load(tmp_path / "fused.onnx"))[op_type] == 1


def test_integer_products_take_the_full_range_only_if_asked():
    graph = graphc.trace(lambda x: x @ A).graph(X)
    graphs = (
        graphc.quantize(graph),
        graphc.quantize(graph, "dynamic"),
        graphc.quantize(graph, samples=X, full_range=True),
    )
    assert [np.abs(ops.value_of(g.outputs[0].operands[1].operands[0])).max() for g in graphs] == [127, 64, 127]


def test_a_tied_table_is_stored_once_and_never_dequantized_for_a_lookup():
    small = graphc.quantize(graphc.trace(lambda ids: TABLE[ids] @ TABLE.T).graph(IDS), "int4")
    assert [tensor.dims for tensor in graphc.onnx.to_model(small).graph.initializer if len(tensor.raw_data) > 999] == [
        [64, 40]
    ]
    assert all(node.operands[0].op is ops.constant for node in small.nodes if node.op is ops.gather)


@pytest.mark.parametrize("mode", ERRORS)
def test_channels_that_are_zero_or_tiny_keep_their_biases(mode):
    weight = A * np.array([0, 1e-12, 1e-42, *[1] * 45], np.float32)
    graph = graphc.trace(lambda x: x @ weight + BIAS).graph(X)
    np.testing.assert_allclose(run(quantized(graph, mode, X), X)[:, :3], np.tile(BIAS[:3], (6, 1)), rtol=1e-5)


def test_the_search_beats_rounding_by_the_largest_weight():
    weight = normal(256, 300)
    integers, scale, zero = by_block(weight, 32)
    plain = np.repeat(np.abs(weight).reshape(8, 32, 300).max(1) / 7, 32, 0)
    assert (integers.min(), integers.max()) == (0, 15)
    assert error((integers.astype(int) - zero.repeat(32, 0)) * scale.repeat(32, 0), weight) < 0.8 * error(
        np.rint(weight / plain) * plain, weight
    )


def test_what_is_left_has_a_reason():
    broken = np.where(A > 3, np.inf, A)
    model = M.Sequential(M.Linear(64, 64), M.Linear(64, 64))
    graph = graphc.trace(lambda x: (model(x), x @ broken, x @ A[:, :2], x @ x.T)).graph(X)
    assert len(float_weights(graphc.quantize(graph, keep="1", log=(log := Log())))) == 2
    assert [refusal.reason for refusal in log.runs[0].refusals] == [
        "keep=1 exempts it",
        "its weight is not finite",
        "its weight has fewer than 256 elements",
        "neither side is a constant",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "int3"}, "one of int8, int4, dynamic, static"),
        ({"mode": "static"}, "needs samples"),
        ({"mode": "int4", "samples": X}, "takes none"),
        ({"block": 12}, "multiple of 8"),
        ({"samples": X * np.float32(1e37)}, "gives values that are not finite"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(PassError, match=message):
        graphc.quantize(graphc.trace(lambda x: x @ A * 100 @ B).graph(X), **options)


def test_captured_tensors_must_be_frozen():
    with pytest.raises(PassError, match=r"f\.graph"):
        graphc.trace(M.Linear(64, 64), passes="quantize,O2")(X)


def test_onnxruntime_loads_an_average_pool_between_layers(tmp_path):
    x = normal(2, 4, 8, 8)
    graph = graphc.trace(M.Sequential(M.Conv2d(4, 8, 3), M.ReLU(), M.AvgPool2d(2), M.Conv2d(8, 8, 3))).graph(x)
    small = graphc.quantize(graph, samples=x)
    assert error(in_onnxruntime(small, x, fused_to=tmp_path / "m.onnx"), run(graph, x)) < ERRORS["static"]


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_onnxruntime_loads_a_weight_inside_a_loop(mode, tmp_path):
    w, xs = normal(32, 32) / 5, normal(3, 2, 32)
    graph = graphc.trace(lambda xs: graphc.scan(lambda c, x: (np.tanh(c @ w) * x, ()), xs[0], xs)[0]).graph(xs)
    small = graphc.quantize(graph, mode)
    assert error(in_onnxruntime(small, xs, fused_to=tmp_path / "m.onnx"), run(small, xs)) < 0.05


@pytest.mark.parametrize(
    ("product", "shapes"), [(ops.conv, [(1, 8, 6, 6), (8, 8, 3, 3)]), (ops.matmul, [(4, 64), (64, 8)])]
)
def test_integer_products_are_exported_so_that_they_cannot_saturate(product, shapes):
    rng, scale = np.random.default_rng(0), ops.const(0.02, "f4")
    x, w = rng.integers(0, 256, shapes[0], "u1"), rng.integers(-127, 128, shapes[1], "i1")
    given = ops.input(type=graphc.ir.TensorType.of(x))
    factors = (ops.dequantize(q, scale, ops.const(0, q.dtype)) for q in (given, ops.const(w)))
    graph = graphc.Graph([given], [product(*factors)])
    assert error(in_onnxruntime(graphc.optimize(graph), x), run(graph, x)) < 1e-5


def test_the_sums_of_unscaled_bytes_stay_wide_at_o3():
    x, w = normal(4, 256) * 40, normal(256, 64) / 16
    small = graphc.quantize(graphc.trace(lambda x: x @ w).graph(x), "int8")
    assert error(run(graphc.optimize(small, level=3), x), x @ w) < ERRORS["int8"]
