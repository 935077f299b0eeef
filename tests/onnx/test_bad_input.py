"""Each kind of bad model or feed gets a message that names the cause."""

import numpy as np
import onnx
import pytest
from onnx_checks import model_of, normal

import graphc
from graphc.errors import BoundsError, DTypeError, ParseError, ShapeError, UnsupportedError
from graphc.ir import limits
from graphc.ir.limits import LimitError

ADD = "(float[N, 300] x) => (float[N, 300] y) { y = Add(x, w) }"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n"


@pytest.fixture
def path(tmp_path):
    """A model whose weight lies in the side file `w.bin`."""
    (folder := tmp_path / "model").mkdir()
    onnx.save_model(model_of(ADD, w=normal(300)), folder / "m.onnx", save_as_external_data=True, location="w.bin")
    return folder / "m.onnx"


def test_every_unsupported_op_is_listed_with_its_node():
    text = """(float[2] x, bool c) => (y) {
        a = com.microsoft.BeamSearch(x)
        b = ImageDecoder(a)
        d = local.Wrapped(b)
        y = If(c) <then_branch = t() => (p) { p = TfIdfVectorizer(d) }, else_branch = e() => (q) { q = Nonsense(d) }>
    }
    <domain: "local", opset_import: ["": 20]> Wrapped(u) => (v) { v = MaxRoiPool(u) }"""
    model = model_of(text)
    model.graph.node[0].name = "/mlp/act"
    with pytest.raises(UnsupportedError) as caught:
        graphc.onnx.compile(model)
    assert sorted(str(caught.value).splitlines()[1:]) == [
        "  ImageDecoder: at 'b'",
        "  MaxRoiPool: at 'v'",
        "  Nonsense (opset 20 has no such op): at 'q'",
        "  TfIdfVectorizer: at 'p'",
        "  com.microsoft.BeamSearch: at '/mlp/act'",
    ]


@pytest.mark.parametrize(("opset", "message"), [(6, "Add of opset 6"), (999, "opset 999")])
def test_an_opset_out_of_range(opset, message):
    with pytest.raises(UnsupportedError, match=message):
        graphc.onnx.compile(model_of(ADD, opset, w=normal(300)))


def test_a_file_cut_at_any_place(tmp_path):
    model = model_of("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=normal(2))
    del model.opset_import[1]
    content = model.SerializeToString()
    for length in range(len(content)):
        (tmp_path / "m.onnx").write_bytes(content[:length])
        with pytest.raises(ParseError, match="truncated"):
            graphc.compile(tmp_path / "m.onnx")


@pytest.mark.parametrize("text", [b"Add", b"w.bin", b"test"])
def test_a_name_that_is_not_text(path, text):
    path.write_bytes(path.read_bytes().replace(text, b"\xff" + text[1:]))
    with pytest.raises(ParseError, match="damaged"):
        graphc.compile(path)


@pytest.mark.parametrize("name", ["m.onnx", "w.bin"])
def test_a_git_lfs_pointer(path, name):
    path.with_name(name).write_text(LFS_POINTER)
    with pytest.raises(ParseError, match=f"{name} is a Git LFS pointer"):
        graphc.compile(path)


@pytest.mark.parametrize(("name", "message"), [("m.onnx", "No such file"), ("w.bin", "'w.bin', which is missing")])
def test_a_missing_file(path, name, message):
    path.with_name(name).unlink()
    with pytest.raises(ParseError, match=message):
        graphc.compile(path)


def test_a_truncated_side_file(path):
    path.with_name("w.bin").write_bytes(bytes(100))
    with pytest.raises(ParseError, match="truncated: it has 100 bytes, not 1200"):
        graphc.compile(path)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_a_side_file_outside_the_folder(path, way):
    outside = path.with_name("w.bin").rename(path.parent.parent / "w.bin")
    path.with_name("link").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = {"relative": "../w.bin", "absolute": str(outside)}.get(way, way)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ParseError, match="outside the model's folder"):
        graphc.compile(path)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ([np.zeros((2, 300))], {}, DTypeError, r"'x' must be float32\[2,300\], not float64\[2,300\]"),
        ([normal(2, 30)], {}, ShapeError, r"'x' must be float32\[N,300\], not of shape \[2, 30\]"),
        ([normal(300)], {}, ShapeError, r"'x' must be float32\[N,300\]"),
        ([[[1], [2, 3]]], {}, DTypeError, "'x' must be"),
        ([], {}, graphc.GraphcError, "no value was given for 'x'"),
        ([], {"z": 1}, graphc.GraphcError, "'z' is unknown"),
        ([1, 2], {}, graphc.GraphcError, "2 inputs were given"),
    ],
)
def test_a_wrong_feed(path, backend, args, kwargs, error, message):
    run = graphc.compile(path, backend=backend)
    run(normal(2, 300))
    with pytest.raises(error, match=message):
        run(*args, **kwargs)


def test_load_names_the_open_inputs(path):
    with pytest.raises(ShapeError, match=r"'x' \(float32\[N,300\]\)"):
        graphc.load(path, dynamic=False)
    with pytest.raises(graphc.GraphcError, match="'y' is unknown"):
        graphc.load(path, shapes={"y": (1, 300)})


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("(float[2, 3] x) => (y) { y = MatMul(x, x) }", ShapeError, r"3 != 2\n  y"),
        ("(float[2] x) => (y) { y = Add(x) }", ParseError, "has 1 inputs"),
        ("(float[2] x) => (y) { y = Add(x, z) }", ParseError, "'z', which nothing defines"),
        ("(float[2] x) => (y) { z = Add(x, y)\n y = Neg(z) }", ParseError, "read before"),
        ("(float[2] x) => (y) { y = Cast(x) }", ParseError, "lacks its attribute 'to'"),
        ("(float[2] x) => (y) { y = Relu<alpha = 1.0>(x) }", ParseError, "no attribute 'alpha'"),
        ("(float[2] x) => (y) { y = DepthToSpace<blocksize = 2>(x) }", ParseError, "DepthToSpace does not fit"),
        ("(float[2] x) => (y) { y = Cast<to = 8>(x) }", UnsupportedError, "element type string"),
        ("(seq(float[2]) x) => (y) { y = SequenceLength(x) }", UnsupportedError, "'x' is of sequence type"),
        ("(int64[999] x) => (y) { y = ReduceSum(x, x) }", UnsupportedError, "values of 'x'; this must be fixed"),
        ("(float[2] x, int64[1] s) => (y) { y = Unsqueeze(x, s) }", UnsupportedError, "values of 's'; give those"),
        (
            '(float[2] x) => (y) { y = local.F(x) } <domain: "local"> F(a) => (b) { b = local.F(a) }',
            ParseError,
            "calls itself",
        ),
        ("(float[2] x, int64[99999999] i) => (y) { y = GatherND(x, i) }", ShapeError, "more than there are axes"),
        ("(float[99999999] x) => (y) { s = SplitToSequence(x)\n y = SequenceLength(s) }", LimitError, "ops at most"),
        ("(float[1, 1, 9999999, 9999999] x) => (y) { y = AveragePool<kernel_shape = [2, 2]>(x) }", LimitError, "large"),
    ],
)
def test_a_malformed_or_unsupported_model(text, error, message):
    with pytest.raises(error, match=message):
        graphc.onnx.load(model_of(text))


def test_an_index_out_of_bounds(backend):
    run = graphc.onnx.compile(model_of("(int64[2] i) => (y) { y = Gather(w, i) }", w=normal(5)), backend=backend)
    np.testing.assert_array_equal(run([-1, 0]), normal(5)[[-1, 0]])
    with pytest.raises(BoundsError, match="index 5"):
        run([5, 0])


def test_functions_that_double_at_each_depth_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 500)
    header = '<domain: "local", opset_import: ["": 20, "local": 1]>'
    functions = [f"{header} F{i}(a) => (c) {{ b = local.F{i + 1}(a)\n c = local.F{i + 1}(b) }}" for i in range(40)]
    text = f"(float[2] x) => (y) {{ y = local.F0(x) }} {' '.join(functions)} {header} F40(a) => (b) {{ b = Neg(a) }}"
    with pytest.raises(LimitError, match="ops at most"):
        graphc.onnx.load(model_of(text))
