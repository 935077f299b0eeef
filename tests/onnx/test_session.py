"""`graphc.onnx.InferenceSession`, beside ONNX Runtime's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper, parser

import graphc
import graphc.onnx as ort
from graphc.backends.llvm import executable
from graphc.errors import DTypeError, GraphcError, ParseError, ShapeError, UnsupportedError

TEXT = """
<ir_version: 10, opset_import: ["": 20], producer_name: "me", domain: "d", doc_string: "on", metadata_props: ["k": "v"]>
net (float[batch,64] x, float[1] bias, int64[?] "in/1") => (float[batch,?] y, float[?] z) <float[1] bias = {2.0}> {
    product = MatMul(x, w)
    y = Add(product, bias)
    z = Cast<to = 1>("in/1")
}
"""
FEED = {"x": np.arange(192, dtype=np.float32).reshape(3, 64) % 5, "in/1": np.arange(2)}


@pytest.fixture
def model():
    proto = parser.parse_model(TEXT)
    proto.graph.initializer.append(numpy_helper.from_array(np.arange(64 * 80, dtype="f4").reshape(64, 80) % 7, "w"))
    return proto


@pytest.fixture
def ours(model):
    return ort.InferenceSession(model, backend="interpreter")


@pytest.fixture
def theirs(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@pytest.mark.parametrize("form", ["path", "bytes", "proto"])
def test_a_model_in_any_form(form, model, theirs, tmp_path):
    (path := tmp_path / "model.bin").write_bytes(content := model.SerializeToString())
    source, expected = {"path": path, "bytes": content, "proto": model}[form], theirs.run(None, FEED)
    np.testing.assert_equal(ort.InferenceSession(source, backend="interpreter").run(None, FEED), expected)
    if form != "path":
        np.testing.assert_equal(list(graphc.compile(source, backend="interpreter")(**FEED)), expected)
        assert graphc.load(source).input_names == ("x", "in/1")


@pytest.mark.parametrize("names", [None, [], ["z"], ("z", "y", "z")])
def test_outputs_by_name(names, ours, theirs):
    for feed in (FEED, dict(reversed(FEED.items())), {"bias": np.ones(1, "f4"), **FEED}, FEED | {"in/1": [4, 5]}):
        found = ours.run(names, feed, ort.RunOptions())
        assert type(found) is list
        np.testing.assert_equal(found, theirs.run(names, feed))
    assert len(ours.compiled.executables) == 2


def test_what_it_says_of_the_model(ours, theirs):
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        found, expected = (
            [(x.name, x.type, x.shape) for x in getattr(session, method)()] for session in (ours, theirs)
        )
        assert found == expected
    assert vars(ours.get_modelmeta()) == {
        name: getattr(theirs.get_modelmeta(), name) for name in vars(ours.get_modelmeta())
    }
    assert (ours.get_providers(), ours.get_provider_options()) == (
        theirs.get_providers(),
        theirs.get_provider_options(),
    )


@pytest.mark.parametrize(
    ("names", "feed", "error", "message"),
    [
        (None, {"x": FEED["x"]}, GraphcError, "no value was given for 'in/1'"),
        (None, {"x": FEED["x"], "X": 1}, GraphcError, "'X' is unknown; the inputs are: x, in/1"),
        (None, FEED | {"X": 1}, GraphcError, "'X' is unknown"),
        (None, FEED | {"x": np.zeros((3, 64))}, DTypeError, r"'x' must be float32\[.*not float64"),
        (
            None,
            FEED | {"x": np.zeros((3, 9), "f4")},
            ShapeError,
            r"'x' must be float32\[batch,64\], not of shape \[3, 9\]",
        ),
        (None, [*FEED.values()], DTypeError, "must be a dict of x, in/1, not list"),
        (None, FEED["x"], DTypeError, "not ndarray"),
        (["q"], FEED, GraphcError, r"\['q'\].*some of: y, z"),
    ],
)
def test_a_wrong_run_says_what_was_expected(names, feed, error, message, ours):
    with pytest.raises(error, match=message):
        ours.run(names, feed)


def test_wrong_models_and_options(model):
    with pytest.raises(ParseError, match="the model is truncated"):
        ort.InferenceSession(model.SerializeToString()[:9000])
    with pytest.raises(DTypeError, match="a path, bytes or a ModelProto, not int"):
        ort.InferenceSession(3)
    with pytest.raises(GraphcError, match="must be a SessionOptions, not list"):
        ort.InferenceSession(model, ["CPUExecutionProvider"])
    with pytest.raises(GraphcError, match="intra_op_num_threads"):
        ort.InferenceSession(model, ort.SessionOptions(intra_op_num_threads=-1))
    with pytest.raises(UnsupportedError, match="cannot replace weights"):
        ort.SessionOptions().add_initializer("w", None)
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider"):
        ort.InferenceSession(model, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    onnx.external_data_helper.set_external_data(model.graph.initializer[-1], "w.data")
    with pytest.raises(ParseError, match="a model in memory cannot find"):
        ort.InferenceSession(model.SerializeToString())


def test_every_option_of_onnx_runtime_can_be_set():
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, name)(), getattr(onnxruntime, name)()
        for option, kind in vars(type(theirs)).items():
            if isinstance(kind, property):
                assert getattr(ours, option) == getattr(getattr(theirs, option), "value", getattr(theirs, option))


@pytest.mark.parametrize("runtime", [ort, onnxruntime])
def test_the_thread_count_holds_for_that_session_only(runtime, model, monkeypatch):
    counts, build = [], executable.build_artifact
    monkeypatch.setattr(executable, "build_artifact", lambda *args: counts.append(args[2]) or build(*args))
    monkeypatch.setenv("GRAPHC_NUM_THREADS", "1")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 3
    chosen, other = ort.InferenceSession(model, options), ort.InferenceSession(model)
    for session, rows in [(chosen, 3), (other, 3), (chosen, 2)]:
        session.run(None, FEED | {"x": FEED["x"][:rows]})
    assert counts == [3, 1, 3]


def test_threads_share_a_session(model, theirs):
    session, feeds = ort.InferenceSession(model), [FEED | {"x": np.full((2 + i % 5, 64), i, "f4")} for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda feed: session.run(None, feed), feeds))
    np.testing.assert_equal(found, [theirs.run(None, feed) for feed in feeds])


def test_strings_must_go_straight_to_an_output():
    options = {"coefficients": [1.0, -1.0], "intercepts": [0.0, 0.0], "classlabels_strings": ["a", "b"]}
    nodes = [
        helper.make_node("LinearClassifier", ["x"], ["label", "scores"], domain="ai.onnx.ml", **options),
        helper.make_node("Equal", ["label", "label"], ["same"]),
    ]
    x, outputs = (
        helper.make_tensor_value_info("x", 1, [1, 1]),
        map(helper.make_empty_tensor_value_info, ["label", "same"]),
    )
    session = ort.InferenceSession(helper.make_model(helper.make_graph(nodes, "g", [x], list(outputs))))
    with pytest.raises(UnsupportedError, match="labels that are strings can only be outputs"):
        session.run(None, {"x": np.ones((1, 1), "f4")})
