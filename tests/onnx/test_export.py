"""Graphs that never were ONNX, written out and run by ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_checks import assert_results, model_of, normal, run_onnxruntime

import graphc
from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import Graph, TensorType
from graphc.onnx.export import saving
from graphc.rewrite import ROUNDING
from graphc.testing import assert_equivalent, random_graph, random_inputs

EDGES = np.float32([-2.5, -1, -1e-6, -0.0, 0, 1e-6, 0.5, 3])
REALS = EDGES[:, None], EDGES
WHOLE = np.int32([-9, -4, -1, 0, 1, 3, 31, 40])
INTEGERS = WHOLE[:, None], WHOLE
FLAGS = np.array([[False], [True]]), np.array([False, True])
IMAGE, CUBE, INDICES = normal(2, 4, 6, 5), normal(3, 4, 5), np.array([[3, -1], [0, 2]])


def graph_of(function, *arrays):
    inputs = [ops.input(type=TensorType.of(array), name=f"x{i}") for i, array in enumerate(arrays)]
    results = function(*inputs)
    return Graph(inputs, results if isinstance(results, list) else ops.unpack(results))


def counted_loop(x):
    def body(total, step):
        return total * 2 + step

    condition = graph_of(lambda total, step: ops.sum(total) < 50, EDGES, EDGES)
    return ops.while_loop(ops.abs(x), ops.abs(x), condition=condition, body=graph_of(body, EDGES, EDGES))


def scanning(sequences, reverse, length=3):
    body = graph_of(lambda total, row: [total * 0.5 + row, total * row], CUBE[0], CUBE[0])
    options = {"body": body, "length": length, "carries": 1, "sequences": sequences, "reverse": reverse}
    return lambda first, rows: ops.scan(first, rows if sequences else first, **options)


def branch(x):
    then, otherwise = graph_of(lambda v: [v, v], EDGES), graph_of(lambda v: [-v, ops.zeros_like(v)], EDGES)
    return ops.cond(ops.sum(x) > 0, x, then=then, otherwise=otherwise)


def conv_gradients(x, weight):
    y = ops.conv(x, weight, strides=2, padding=((1, 0), (1, 2)), dilations=(2, 1), groups=2)
    return [y, *y.op.vjp(y, y)]


UNARY = ops.trunc, ops.exp2, ops.expm1, ops.log1p, ops.log2, ops.log10, ops.cbrt, ops.rsqrt, ops.softplus, ops.gelu
CASES = {
    **{op.name: (op, EDGES) for op in UNARY},
    **{op.name: (op, *REALS) for op in (ops.copysign, ops.mod, ops.fmod, ops.floor_div, ops.arctan2, ops.hypot)},
    **{
        f"{op.name} {dtype}": (op, *(x.astype(dtype) for x in INTEGERS))
        for op in (ops.mod, ops.fmod, ops.floor_div, ops.shift_left, ops.shift_right, ops.bit_xor, ops.maximum)
        for dtype in ("int32", "int8", "uint32")
    },
    **{f"{op.name} bool": (op, *FLAGS) for op in (ops.add, ops.mul, ops.less, ops.less_equal, ops.not_equal)},
    **{op.name: (lambda x, op=op: op(x, axis=1), CUBE) for op in (ops.cumsum, ops.cumprod, ops.cummax, ops.argsort)},
    "bool reductions": (
        lambda x: [ops.max(x > 0, axes=1), ops.where(x > 0, x > 1, x < -1), ops.argmax(x > 0, axis=0)],
        CUBE,
    ),
    "statistics": (
        lambda x: [ops.std(x, axes=(0, 2), ddof=1), ops.layer_norm(x, axes=1), ops.layer_norm(x, axes=2)],
        CUBE,
    ),
    "slices": (lambda x: [ops.flip(x, 1), *ops.split(x, [1, 2, 2], 2)[::2], ops.slice_axis(x, 0, 0, 0)], CUBE),
    "update_slice": (lambda x, u: ops.update_slice(x, u, starts=(0, 3, 1), steps=(1, -2, 1)), CUBE, normal(3, 2, 3)),
    "gather": (lambda x, i: ops.gather(x, i, ops.const([1, 4], "int32"), axis=1), CUBE, INDICES),
    "scatter": (lambda x, i: ops.scatter(x, ops.gather(x, i, axis=1), i, axis=1, mode="add"), CUBE, INDICES),
    "check_index": (lambda i: ops.check_index(i, size=4), INDICES),
    "pools": (lambda x: [pool(x, window=2, padding=2, strides=2) for pool in (ops.max_pool, ops.sum_pool)], IMAGE),
    "conv gradients": (conv_gradients, IMAGE, normal(6, 2, 2, 3)),
    "batch norm": (lambda x, w: ops.batch_norm_training(x, w, w), IMAGE, normal(4)),
    "solve": (ops.linalg.solve, normal(9, 9) + 5 * np.eye(9, dtype=np.float32), normal(9, 2)),
    "outputs that repeat": (lambda x: [x, -x, x, ops.const(2.0), ops.iota(size=3, dtype="int8")], EDGES),
    "while_loop": (counted_loop, EDGES),
    "cond": (branch, EDGES),
    "scan of nothing": (scanning(1, False, 0), CUBE[0], CUBE[:0]),
    "argmax int16": (lambda x: ops.argmax(x, axis=0), WHOLE.astype(np.int16)),
    "scatter max float16": (
        lambda x, i: ops.scatter(x, -ops.gather(x, i, axis=1), i, axis=1, mode="max"),
        CUBE.astype(np.float16),
        INDICES,
    ),
    **{f"scan {n} {back}": (scanning(n, back), CUBE[0], CUBE) for n in (0, 1) for back in (False, True)},
}


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("name", CASES)
def test_an_export_gives_the_same_answers(name, level):
    function, *arrays = CASES[name]
    graph = graph_of(function, *arrays)
    model = graphc.onnx.to_model(graphc.optimize(graph, level))
    onnx.checker.check_model(model, full_check=True)
    expected = graphc.compile(graph, 0, "interpreter")(*arrays)
    expected = expected if isinstance(expected, tuple) else [expected]
    assert_results(run_onnxruntime(model, *arrays), expected)
    assert_results(graphc.onnx.compile(model, 0, "interpreter")(*arrays), expected)


def test_random_graphs_survive_a_round_trip():
    refused = 0
    for seed in range(200):
        graph = random_graph(seed)
        try:
            model = graphc.onnx.to_model(graphc.optimize(graph, 2 * (seed % 2)))
        except UnsupportedError:
            refused += 1
            continue
        onnx.checker.check_model(model, full_check=True)
        reloaded = graphc.onnx.compile(model, 0, "interpreter")
        assert_equivalent(graph, reloaded, random_inputs(graph, seed), numerics=ROUNDING)
    assert refused < 20


def test_names_and_static_shapes_are_kept():
    model = model_of("(float[N, 2] first, float[2] unused) => (out, first) { out = Relu(first) }")
    exported = graphc.onnx.to_model(graphc.onnx.load(model, {"first": (3, 2)})).graph
    assert [value.name for value in (*exported.input, *exported.output)] == ["first", "unused", "out", "first"]
    assert [size.dim_value for size in exported.input[0].type.tensor_type.shape.dim] == [3, 2]


def test_a_large_fill_stays_an_op():
    text = (
        "(float[1] x) => (y) { s = Constant<value_ints = [16384, 16384]>()\n z = ConstantOfShape(s)\n y = Add(x, z) }"
    )
    assert graphc.onnx.to_model(graphc.optimize(graphc.onnx.load(model_of(text)))).ByteSize() < 1000


def test_weights_that_do_not_fit_go_to_a_side_file(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_MAX_EMBEDDED_BYTES", 1000)
    x, a, b = normal(2, 30), normal(40, 30).T, normal(40, 20)
    graphc.save(graph_of(lambda v: v @ ops.constant(value=a) @ ops.const(b), x), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").stat().st_size == a.nbytes + b.nbytes
    assert_results(run_onnxruntime(tmp_path / "m.onnx", x), [x @ a @ b], 1e-4)


def test_an_op_that_onnx_lacks_leaves_the_old_file(tmp_path):
    (path := tmp_path / "m.onnx").write_text("before")
    with pytest.raises(UnsupportedError, match="cannot express nextafter"):
        graphc.save(graph_of(ops.nextafter, *REALS), path)
    assert path.read_text() == "before" and len(list(tmp_path.iterdir())) == 1


def test_a_running_product_in_half_precision_is_rounded_once():
    graph = graphc.parse("graph f(%x: float16[200]) { %0 = cumprod(%x, axis=0) return %0 }")
    x = np.full(200, 1.01, np.float16)
    found = graphc.onnx.compile(graphc.onnx.to_model(graph), 0, "interpreter")(x)
    np.testing.assert_allclose(np.ravel(found), np.cumprod(x, dtype=np.float64), rtol=2**-10)
