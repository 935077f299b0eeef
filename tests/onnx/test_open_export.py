"""Graphs with open sizes, written out once and run by ONNX Runtime at several sizes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_checks import assert_results, model_of, normal

import graphc
from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT32, INT64, Graph, TensorType, evaluate_graph
from graphc.ir.sizes import Assumptions, assuming, structurally, substitute, symbol
from graphc.ops.open_sizes import with_bound_sizes

N, M = symbol("n"), symbol("m")
MATRIX, IMAGE = (N, M), (2, 4, N, M)
SIZES = (0, 3), (3, 0), (1, 1), (2, 5), (7, 4), (12, 13)


def graph_of(function, *shapes):
    inputs = [ops.input(type=TensorType(FLOAT32, shape), name=f"x{i}") for i, shape in enumerate(shapes)]
    with assuming(Assumptions(guards=True)), structurally():
        results = function(*inputs)
        return Graph(inputs, with_bound_sizes(results if isinstance(results, list | tuple) else ops.unpack(results)))


def session_of(graph):
    model, options = graphc.onnx.to_model(graph), onnxruntime.SessionOptions()
    onnx.checker.check_model(model, full_check=True)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda *arrays: session.run(None, dict(zip(graph.input_names, arrays)))


def scanning(reverse):
    body = graph_of(lambda total, row: [total * 0.5 + row, total * row + M], (M,), (M,))
    return lambda x: ops.scan(
        ops.full((M,), 1, FLOAT32), x, body=body, length=N, carries=1, sequences=1, reverse=reverse
    )


def positives(x):
    return ops.gather(ops.reshape_to(x, (x.size,)), ops.flat_nonzero(x > 0), axis=0)


def branch(x):
    then, otherwise = (graph_of(lambda v, sign=sign: ops.sum(positives(v * sign)), MATRIX) for sign in (1, -1))
    return ops.cond(ops.sum(x) > 0, x, then=then, otherwise=otherwise)


def conv_gradients(x):
    y = ops.conv(x, ops.const(normal(6, 2, 2, 3)), strides=2, padding=((1, 0), (1, 2)), groups=2)
    return [y, *y.op.vjp(y, y)]


def same_padding(x):
    padding = ops.same_padding((N, M), (3, 3), (2, 2), (1, 1))
    pools = [pool(x, window=3, strides=2, padding=padding) for pool in (ops.max_pool, ops.avg_pool)]
    return [ops.conv(x, ops.const(normal(3, 4, 3, 3)), strides=2, padding=padding), *pools]


def suppression(boxes, scores):
    least = ops.max(scores) * 0 - 0.5
    return ops.non_max_suppression(
        boxes + ops.const([0, 0, 2, 2], FLOAT32), scores, ops.const(0.2, FLOAT32), least, count=4
    )


CASES = {
    "views": (lambda x: [ops.reshape(x, shape=(M, N)), ops.tile(x, (2, N)), ops.full((0, N), 1, FLOAT32) + 1], MATRIX),
    "sizes": (lambda x: [x * ((N + 1) // 2 * M), ops.iota(size=N + M, dtype=FLOAT32), ops.size(value=N)], MATRIX),
    "slices": (
        lambda x: [
            ops.slice_axis(x, 1, *key) for key in [(2, None), (-3, -1), (None, None, -2), (-4, 0, -1), (-4, None, -1)]
        ],
        MATRIX,
    ),
    "update_slice": (lambda x: ops.update_slice(ops.tile(x, (2, 2)), -x, starts=(N, 0), steps=(1, 2)), MATRIX),
    "pad": (lambda x: ops.pad(x, padding=((M, 1), (0, N)), value=2), MATRIX),
    "running": (lambda x: [op(x, axis=1) for op in (ops.cumsum, ops.cumprod, ops.cummax)], MATRIX),
    "ordering": (lambda x: [ops.sort(x, 0), *ops.top_k(x, 2, 1), ops.argmax(x, axis=1)], MATRIX),
    "statistics": (lambda x: [ops.layer_norm(x, axes=1), ops.softmax(x), ops.var(x + ops.max(x), axes=0)], MATRIX),
    "scan": (scanning(False), MATRIX),
    "scan backwards": (scanning(True), MATRIX),
    "selection": (lambda x: [y := positives(x), ops.tile(positives(y - 1), [2]), ops.pad(y, padding=[(N, 0)])], MATRIX),
    "selection in branches": (branch, MATRIX),
    "unique": (lambda x: ops.unique(ops.astype(x, INT64)), MATRIX),
    "suppression": (suppression, (2, M, 4), (2, N, M)),
    "conv gradients": (conv_gradients, IMAGE),
    "integer pools": (lambda x: ops.max_pool(ops.astype(x * 9, INT64), window=2, strides=3, padding=1), IMAGE),
    "empty selection": (lambda x: ops.expand_dims(positives(x), 0) + ops.full((0, 1), 1, FLOAT32), MATRIX),
    "same padding": (same_padding, IMAGE),
    "open windows": (lambda x: [ops.avg_pool(x, window=(N, M)), ops.max_pool(x, window=(N, 2), padding=1)], IMAGE),
}


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("name", CASES)
def test_an_export_serves_every_size(name, level):
    function, *shapes = CASES[name]
    graph, served = graph_of(function, *shapes), 0
    run = session_of(graphc.optimize(graph, level))
    for n, m in SIZES:
        arrays = [normal(*(substitute(size, {"n": n, "m": m}) for size in shape)) for shape in shapes]
        try:
            expected = evaluate_graph(graph, arrays)
        except ShapeError:
            continue
        assert_results(run(*arrays), expected, 1e-4)
        served += 1
    assert served >= 3


@pytest.mark.parametrize("start", [-1, -3, 2, 2**63 - 1])
@pytest.mark.parametrize("end", [-(2**63), -4, 0])
def test_a_backward_slice_is_loaded_for_every_size(start, end):
    constants = "\n".join(f"{k} = Constant<value_ints = [{v}]>()" for k, v in zip("abcd", (start, end, 0, -1)))
    model = model_of(f"(float[N] x) => (y) {{ {constants}\n y = Slice(x, a, b, c, d) }}")
    graph, session = graphc.onnx.load(model), onnxruntime.InferenceSession(model.SerializeToString())
    for x in map(normal, range(7)):
        assert_results(evaluate_graph(graph, [x]), session.run(None, {"x": x}))


def test_the_names_of_open_dimensions_are_kept():
    model = model_of("(float[N, 2] x, float[K] z) => (y, w) { y = Exp(x)\n w = Concat<axis = 0>(z, z) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch size"
    exported = graphc.onnx.to_model(graphc.optimize(graphc.onnx.load(model))).graph
    shapes = [value.type.tensor_type.shape.dim for value in (*exported.input, *exported.output)]
    sizes = [[size.dim_param or size.dim_value for size in shape] for shape in shapes]
    assert sizes == [["batch size", 2], ["K"], ["batch size", 2], ["2*K"]]
    assert sorted(node.op_type for node in exported.node) == ["Concat", "Exp"]


@pytest.mark.parametrize(
    ("text", "good", "bad"),
    [
        ("where n <= 4 { %0 = neg(%x)", 4, 5),
        ("where n != 3 { %0 = neg(%x)", 2, 3),
        ("where n == 2*(n//2) { %0 = less(%x, %x)", 4, 5),
        ("{ %0 = slice(%x, starts=[1], sizes=[3], steps=[1])", 4, 3),
    ],
)
def test_sizes_that_graphc_refuses_fail_in_the_runtime_too(text, good, bad):
    graph = graphc.parse(f"graph f(%x: float32[n]) {text} return %0 }}")
    run, reloaded = session_of(graph), graphc.onnx.compile(graphc.onnx.to_model(graph), 0, "interpreter")
    for function in (run, reloaded):
        assert_results(function(normal(good)), evaluate_graph(graph, [normal(good)]))
    with pytest.raises(Exception, match="needs n"):
        run(normal(bad))
    with pytest.raises(graphc.GraphcError):
        reloaded(np.zeros(bad, np.float32))
