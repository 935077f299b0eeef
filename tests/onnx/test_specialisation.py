"""Models as exporters write them: open shapes, deciding inputs, defaults, side files and odd names."""

import copy
import multiprocessing
import pickle
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_checks import assert_like_onnxruntime, assert_results, model_of, normal, op_names, run_onnxruntime

import graphc
from graphc import ops
from graphc.errors import ShapeError

FLATTEN = """(float[N, 2, M] x) => (float[N, K] y) {
    shape = Shape(x)
    zero = Constant<value_ints = [0]>()
    batch = Gather(shape, zero)
    rest = Constant<value_ints = [-1]>()
    target = Concat<axis = 0>(batch, rest)
    y = Reshape(x, target)
}"""
RESHAPE = "(float[6] x, int64[2] shape) => (float[A, B] y) { y = Reshape(x, shape) }"


@pytest.mark.parametrize(("dynamic", "compiles"), [(False, 19), (None, 2), (True, 1)])
def test_how_often_changing_shapes_are_compiled(dynamic, compiles, backend):
    run = graphc.onnx.compile(model_of(FLATTEN), backend=backend, dynamic=dynamic)
    for _ in range(2):
        for batch in range(1, 20):
            x = normal(batch, 2, 3)
            np.testing.assert_array_equal(run(x), x.reshape(batch, 6))
    assert len(run.executables) == compiles


def test_an_axis_that_changes_later_brings_no_third_compile():
    run = graphc.onnx.compile(model_of(FLATTEN), backend="interpreter")
    for batch, width in [(1, 3), (1, 5), (4, 5), (2, 1)]:
        np.testing.assert_array_equal(run(x := normal(batch, 2, width)), x.reshape(batch, -1))
    assert len(run.executables) == 2


def test_sizes_on_either_side_of_a_bound_share_their_code():
    text = """(float[N] x) => (a, b) {
        a = Slice(x, zero, four)\n n = Shape(x)\n d = Sub(n, four)
        p = Concat<axis = 0>(d, zero)\n b = Pad(x, p)
    }"""
    model = model_of(text, zero=np.int64([0]), four=np.int64([4]))
    run = graphc.onnx.compile(model, backend="interpreter", dynamic=True)
    for size in (9, 3, 4):
        assert_results(run(normal(size)), run_onnxruntime(model, normal(size)))
    assert len(run.executables) == 1


@pytest.mark.parametrize("dynamic", [None, True, False])
def test_sizes_that_disagree_are_named(dynamic, backend):
    model = model_of("(float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }")
    run = graphc.onnx.compile(model, backend=backend, dynamic=dynamic)
    for a, b in [(2, 2), (5, 5), (5, 1)]:
        assert_results(run(normal(a), normal(b)), [normal(a) - normal(b)])
    with pytest.raises(ShapeError, match="axis 0 of 'b' has the size 4, but must have N = 3, as axis 0 of 'a'"):
        run(normal(3), normal(4))
    with pytest.raises(ShapeError, match=r"input 'b' has the size 4, but must have N = 3.*input 'a'"):
        graphc.compile(graphc.onnx.load(model), backend=backend)(normal(3), normal(4))


def test_shape_arithmetic_leaves_no_node():
    assert op_names(graphc.onnx.load(model_of(FLATTEN), {"x": (4, 2, 3)})) == ["reshape"]


@pytest.mark.parametrize("by_name", [False, True])
def test_a_repeated_call_runs_no_python(by_name):
    run = graphc.onnx.compile(model_of("(float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }"))
    feeds = [{"b": normal(size), "a": normal(size, seed=1)} for size in (3, 5)]
    calls = [((), feed) if by_name else ((feed["a"], feed["b"]), {}) for feed in feeds]
    frames, results = [], []
    for args, kwargs in calls:
        run(*args, **kwargs)
    sys.setprofile(lambda frame, event, argument: frames.append(frame) if event == "call" else None)
    try:
        for args, kwargs in calls:
            results.append(run(*args, **kwargs))
    finally:
        sys.setprofile(None)
    assert not frames
    assert_results(results, [feed["a"] - feed["b"] for feed in feeds])


@pytest.mark.parametrize(("dynamic", "compiles"), [(False, 4), (None, 2), (True, 1)])
def test_an_input_that_decides_a_shape(dynamic, compiles, backend):
    run = graphc.onnx.compile(model_of(RESHAPE), backend=backend, dynamic=dynamic)
    x, shape = normal(6), np.array([2, 3])
    for sizes in [(2, 3), (2, 3), (3, 2), (2, 3), (6, 1), (-1, 6), (3, 2)]:
        shape[:] = sizes
        np.testing.assert_array_equal(run(x, shape), x.reshape(sizes))
    assert len(run.executables) == compiles
    with pytest.raises(ShapeError, match=r"cannot reshape float32\[6\] into \[4, 2\]"):
        run(x, [4, 2])


def test_a_size_from_an_input_that_varies_may_still_broadcast(backend):
    text = "(float[3] x, int64[1] n) => (y) { zeros = ConstantOfShape(n)\n y = Add(x, zeros) }"
    run = graphc.onnx.compile(model_of(text), backend=backend)
    for n in (3, 1, 3, 1):
        assert_results(run(normal(3), [n]), [normal(3)])


def test_load_takes_a_deciding_value_and_drops_that_input():
    graph = graphc.onnx.load(model_of(RESHAPE), values={"x": normal(6), "shape": [3, 2]})
    assert graph.input_names == ("x",) and graph.outputs[0].shape == (3, 2)


def test_an_initializer_that_is_also_an_input(backend):
    text = "(float[1] w, float[1] x) => (float[1] y) { twice = Add(w, w)\n y = Add(x, twice) }"
    model, zero, five = model_of(text, w=np.float32([1])), np.float32([0]), np.float32([5])
    run = graphc.onnx.compile(model, backend=backend)
    assert [run(zero), run(x=zero, w=five), run(zero, five), run(zero)] == [2, 10, 10, 2]
    assert graphc.onnx.load(model).input_names == ("x",)
    assert graphc.onnx.load(model, {"w": (1,)}).input_names == ("x", "w")


def test_weights_are_shared_between_shapes():
    text = """(float[N, 64] x) => (float[N, 64] y) {
        w = Constant<value = float[1] {2}>()
        doubled = Mul(a, w)
        p = MatMul(x, doubled)
        q = MatMul(x, b)
        y = Mul(p, q)
    }"""
    run = graphc.onnx.compile(model_of(text, a=normal(64, 64), b=normal(64, 64, seed=1)), backend="interpreter")
    for batch in (1, 2):
        run(normal(batch, 64))
    first, second = ([ops.value_of(n) for n in e.graph.walk() if n.op is ops.constant] for e in run.executables)
    assert first and all(np.shares_memory(a, b) for a, b in zip(first, second, strict=True))


def test_side_files_and_any_letter_case(tmp_path, backend):
    weight, x = normal(4, 300), normal(2, 4)
    model = model_of("(float[2, 4] x) => (float[2, 300] y) { y = MatMul(x, w) }", w=weight)
    onnx.save_model(model, tmp_path / "m.ONNX", "protobuf", save_as_external_data=True, location="weights.bin")
    assert_results(graphc.compile(tmp_path / "m.ONNX", backend=backend)(x), [x @ weight])


def test_side_files_that_a_download_cache_links(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()
    model = model_of("(float[300] x) => (float[300] y) { y = Add(x, w) }", w=normal(300))
    onnx.save_model(model, blobs / "model", "protobuf", save_as_external_data=True, location="m.data")
    (snapshot / "m.onnx").symlink_to(blobs / "model")
    (snapshot / "m.data").symlink_to((blobs / "m.data").rename(blobs / "weights"))
    assert_results(graphc.compile(snapshot / "m.onnx", backend="interpreter")(normal(300)), [normal(300) * 2])


def test_any_names_and_any_order_of_nodes(tmp_path, backend):
    inputs, outputs = ["self", "a/b:0 é"], ["0", "class"]
    nodes = [helper.make_node("Neg", ["0"], ["class"], name='a "b"\n'), helper.make_node("Add", inputs, ["0"])]
    declared = ([helper.make_tensor_value_info(name, 1, [2]) for name in names] for names in (inputs, outputs))
    model, x = helper.make_model(helper.make_graph(nodes, "a graph", *declared)), normal(2)
    assert_results(graphc.onnx.compile(model, backend=backend)(**dict.fromkeys(inputs, x)), [x + x, -x - x])
    for suffix in ("gir", "onnx"):
        graphc.save(graphc.onnx.load(model), tmp_path / f"m.{suffix}")
        graph = graphc.load(tmp_path / f"m.{suffix}")
        assert (graph.input_names, graph.output_names) == (tuple(inputs), tuple(outputs))


def test_nodes_keep_their_names():
    model = model_of("(float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.node[0].name = "/block/Relu"
    assert graphc.onnx.load(model).outputs[0].origin.name == "/block/Relu"


def test_sparse_initializers():
    model = model_of("(float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values, indices = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.int64([[1, 0]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    assert_like_onnxruntime(model, normal(2, 2), backend="interpreter")


def test_local_functions(backend):
    text = """(float[3] x) => (float[3] y) { t = local.Twice<slope = 0.5>(x)\n y = local.Leak(t) }
    <domain: "local", opset_import: ["": 20, "local": 1]>
    Twice<slope>(a) => (c) { b = local.Leak<alpha: float = @slope>(a)\n c = Add(b, b) }
    <domain: "local", opset_import: ["": 20]>
    Leak<alpha: float = 0.25>(a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }"""
    run = graphc.onnx.compile(model_of(text), backend=backend)
    np.testing.assert_array_equal(run(np.float32([-4, 0, 3])), [-1, 0, 6])


def test_threads_that_bring_new_shapes(backend):
    model = model_of(FLATTEN)
    run, inputs = graphc.onnx.compile(model, backend=backend), [normal(1 + i % 3, 2, 2, seed=i) for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        assert_results(list(pool.map(run, inputs)), [run_onnxruntime(model, x)[0] for x in inputs])
    assert len(run.executables) == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_a_compiled_model_travels_without_its_files(duplicate, tmp_path, backend):
    text = """(float[N, 300] x, bool c) => (y) {
        y = If(c) <then_branch = t() => (a) { a = local.Shift(x) }, else_branch = e() => (b) { b = Mul(x, w) }>
    }
    <domain: "local", opset_import: ["": 20]> Shift(u) => (v) { k = Constant<value = float {2}>()\n v = Add(u, k) }"""
    onnx.save_model(model_of(text, w=normal(300)), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    run, x = graphc.compile(tmp_path / "m.onnx", backend=backend), normal(2, 300)
    run(x[:1], True)
    shutil.rmtree(tmp_path)
    arrived = duplicate(run)
    assert not arrived.executables
    assert_results([arrived(x, True), arrived(x=x, c=False)], [x + 2, x * normal(300)])
    assert type(arrived.executables[0]) is type(run.executables[0])


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("busy_in", ["specialise", "free_names"])
def test_a_fork_while_another_thread_reads_or_compiles(busy_in):
    def work():
        assert_results(run(x), [x.reshape(3, 4)])
        graphc.onnx.compile(model)

    def pause(frame, event, argument):
        if event == "call" and frame.f_code.co_name == busy_in:
            busy.set()
            forked.wait(60)

    model, x, busy, forked = model_of(FLATTEN), normal(3, 2, 2), threading.Event(), threading.Event()
    run = graphc.onnx.compile(model, backend="interpreter")
    (thread := threading.Thread(target=lambda: (sys.setprofile(pause), work()))).start()
    assert busy.wait(60)
    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    forked.set()
    thread.join()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_the_standard_backend_interface():
    backend, x = graphc.onnx.backend, normal(3, 2, 2)
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    assert backend.is_compatible(model_of(FLATTEN))
    assert not backend.is_compatible(model_of("(float[2] x) => (float[2] y) { y = Nonsense(x) }"))
    np.testing.assert_array_equal(backend.prepare(model_of(FLATTEN)).run({"x": x})["y"], x.reshape(3, 4))
    np.testing.assert_array_equal(backend.run_model(model_of(FLATTEN), x)[0], x.reshape(3, 4))
    np.testing.assert_array_equal(backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [x])[0], -x)
