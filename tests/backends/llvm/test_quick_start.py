import threading

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

import graphc
from graphc import Graph, ops
from graphc.backends.cpu import lowering
from graphc.backends.cpu.runtime import constants
from graphc.errors import GraphcError, ParseError
from graphc.execution import phase_seconds
from graphc.ir import TensorType
from graphc.rewrite import registered_levels

X = np.random.default_rng(0).standard_normal((3, 1100), np.float32)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    return tmp_path / "weights"


@pytest.fixture
def packings(monkeypatch):
    calls, pack = [], constants._packed
    monkeypatch.setattr(constants, "_packed", lambda nodes, known: calls.extend(nodes) or pack(nodes, known))
    return calls


def weights(seed):
    return np.random.default_rng(seed).standard_normal((1000, 1100), np.float32)


def save(path, w):
    nodes = [
        helper.make_node("Mul", ["w", "two"], ["twice"]),
        helper.make_node("Gemm", ["x", "twice"], ["h"], transB=1),
        helper.make_node("MatMul", ["h", "w"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, X.shape) for name in "xy")
    arrays = numpy_helper.from_array(w, "w"), numpy_helper.from_array(np.float32(2), "two")
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "g", [x], [y], arrays), opset_imports=[helper.make_opsetid("", 17)]),
        path,
    )
    return path


def wait_for_the_cache():
    for thread in threading.enumerate():
        if thread.name == "graphc weights":
            thread.join()


def phases_of_a_start(path, w):
    """After checking the answer, and waiting for the cache to be written."""
    with phase_seconds() as phases:
        np.testing.assert_allclose(graphc.compile(path)(X), X @ (2 * w.T) @ w, rtol=1e-3, atol=0.1)
    wait_for_the_cache()
    return phases.keys() & {"optimize", "lower", "llvm"}


def test_a_warm_start_neither_compiles_nor_packs(tmp_path, packings):
    path = save(tmp_path / "m.onnx", w := weights(0))
    assert phases_of_a_start(path, w) == {"optimize", "lower", "llvm"} and packings
    packings.clear()
    assert not phases_of_a_start(path, w) and not packings


def test_a_changed_file_never_gets_old_weights(tmp_path):
    phases_of_a_start(save(tmp_path / "m.onnx", w := weights(0)), w)
    w[500, 500] += 50
    assert phases_of_a_start(save(tmp_path / "m.onnx", w), w) == {"optimize"}


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-64], lambda data: data[:-99] + b"\x7f" * 99])
def test_damaged_weights_are_packed_again(tmp_path, cache, damage, packings):
    phases_of_a_start(path := save(tmp_path / "m.onnx", w := weights(0)), w)
    for entry in cache.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    packings.clear()
    assert phases_of_a_start(path, w) == {"optimize"} and packings  # the folded weight was in such an entry too


def test_folded_weights_are_kept_and_views_are_not(cache):
    w, x = weights(0), ops.input(type=TensorType.of(X))
    graph = Graph([x], [x @ ops.matrix_transpose(ops.const(w) * 2) @ ops.slice_axis(ops.const(w), 1, None, None, -1)])
    for passes_run in True, False:
        with phase_seconds() as phases:
            result = graphc.compile(graph, backend="interpreter")(X)
        np.testing.assert_allclose(result, X @ (2 * w.T) @ w[:, ::-1], rtol=1e-3, atol=0.1)
        wait_for_the_cache()
        assert ("optimize" in phases) == passes_run
    assert sum(entry.stat().st_size for entry in cache.iterdir()) // w.nbytes == 1


@pytest.mark.parametrize("megabytes", [0, 15])
def test_weights_have_a_bound_of_their_own(tmp_path, cache, monkeypatch, megabytes):
    monkeypatch.setenv("GRAPHC_WEIGHT_CACHE_MB", str(megabytes))
    for w in map(weights, range(2)):
        phases_of_a_start(save(tmp_path / "m.onnx", w), w)
    assert megabytes / 2 <= sum(entry.stat().st_size for entry in cache.glob("*")) / 2**20 <= megabytes


def test_a_bound_that_is_no_number_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_WEIGHT_CACHE_MB", "2GB")
    with pytest.raises(GraphcError, match="GRAPHC_WEIGHT_CACHE_MB must be a whole number"):
        graphc.compile(save(tmp_path / "m.onnx", weights(0)))(X)


def test_a_file_that_ends_inside_a_weight_is_refused(tmp_path):
    path = save(tmp_path / "m.onnx", weights(0))
    path.write_bytes(path.read_bytes()[:1_000_000])
    with pytest.raises(ParseError, match="truncated"):
        graphc.compile(path)


@pytest.mark.parametrize("threads", ["1", "4"])
def test_another_graph_takes_its_kernels_from_the_cache(monkeypatch, threads):
    def tile_kernel(*description):
        written.append(description)
        return write(*description)

    written, write, a = [], lowering.tile_kernel, X.reshape(60, 55)
    monkeypatch.setenv("GRAPHC_NUM_THREADS", threads)
    monkeypatch.setattr(lowering, "tile_kernel", tile_kernel)
    counts = []
    for f in lambda a, b: np.tanh(a @ b), lambda a, b: np.tanh(a @ b).max(0), lambda a, b: np.tanh(a @ b * 2):
        np.testing.assert_allclose(graphc.trace(f)(a, a.T.copy()), f(a, a.T), atol=1e-4)
        counts.append(len(written))
    assert counts == [1, 1, 2]


def open_model(path, scale=2.0):
    text = f"""<ir_version: 8, opset_import: ["": 17]>
    g (float[n,3] x, int64[2] shape) => (float[?,?] y) <float k = {{{scale}}}>
    {{ a = Mul(x, k)  y = Reshape(a, shape) }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def test_a_warm_start_does_not_import_the_model(tmp_path, monkeypatch):
    path, x = open_model(tmp_path / "m.onnx"), np.ones((4, 3), np.float32)
    graphc.compile(path)(x, [3, 4])
    assert graphc.compile(open_model(tmp_path / "other.onnx", 3.0))(x, [3, 4]).max() == 3
    assert graphc.compile(path)(x, [2, 6]).shape == (2, 6)
    monkeypatch.setattr(graphc.onnx.compiled, "specialise", None)
    np.testing.assert_array_equal(graphc.compile(path)(x, [2, 6]), np.full((2, 6), 2))


def test_a_level_that_is_changed_later_leaves_no_graph_in_the_cache(tmp_path, monkeypatch):
    path, x = open_model(tmp_path / "m.onnx"), np.ones((4, 3), np.float32)
    (model := graphc.compile(path, dynamic=False))(x, [3, 4])
    with monkeypatch.context() as patch:
        patch.setitem(registered_levels(), 2, [lambda graph: graph.with_outputs([-graph.outputs[0]])])
        assert model(x, [2, 6]).max() == -2
    assert graphc.compile(path, dynamic=False)(x, [2, 6]).max() == 2


def test_a_model_whose_sizes_have_varied_starts_open(tmp_path):
    path, model = (path := open_model(tmp_path / "m.onnx")), graphc.compile(path)
    for rows in (4, 6):
        model(np.ones((rows, 3), np.float32), [-1, 3])
    x = np.arange(15, dtype=np.float32).reshape(5, 3)
    with phase_seconds() as phases:
        np.testing.assert_array_equal((again := graphc.compile(path))(x, [-1, 3]), 2 * x)
    assert "lower" not in phases and again.executables[0].graph.symbols
    np.testing.assert_array_equal(graphc.compile(path)(x, [3, -1]), 2 * x.reshape(3, 5))
    (exact := graphc.compile(path, dynamic=False))(x, [-1, 3])
    assert not exact.executables[0].graph.symbols
