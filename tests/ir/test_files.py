import os
import shutil

import numpy as np
import pytest

import graphc
from graphc import Graph, GraphcError, ops
from graphc.errors import ParseError, ShapeError
from graphc.ir import TensorType, as_dtype


def scaled_by(seed, dtype="float32"):
    weight = np.random.default_rng(seed).standard_normal((30, 20)).astype(as_dtype(dtype)).T
    x = ops.input(type=TensorType.of(weight), name="x")
    return Graph([x], [x * ops.constant(value=weight) * (1 / 3)])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize("name", ["m.gir", "M.GIR", "a b é.gir", "n" * 250 + ".gir"], ids=lambda name: name[:9])
def test_large_constants_lie_beside_the_text(tmp_path, dtype, name):
    graph = scaled_by(0, dtype)
    graphc.save(graph, tmp_path / name)
    assert len(list(tmp_path.glob("*.safetensors"))) == 1
    assert (tmp_path / name).stat().st_size < 1000
    assert str(graphc.load(tmp_path / name)) == str(graph)


def test_a_file_compiles_to_the_same_bits(tmp_path, backend):
    x = np.linspace(-3, 3, 600, dtype=np.float32).reshape(20, 30)
    graphc.save(graph := scaled_by(0), tmp_path / "m.gir")
    expected = x * ops.value_of(graph.nodes[0]) * np.float32(1 / 3)
    np.testing.assert_array_equal(graphc.compile(str(tmp_path / "m.gir"), backend=backend)(x=x), expected, strict=True)


def test_saving_again_replaces_only_its_own_weights(tmp_path):
    (tmp_path / "m.safetensors").write_text("a checkpoint")
    graphc.save(scaled_by(0), tmp_path / "m.gir")
    (tmp_path / "m.gir").rename(tmp_path / "best.gir")
    for seed in (1, 2, 2):
        graphc.save(scaled_by(seed), tmp_path / "m.gir")
    assert len(os.listdir(tmp_path)) == 5
    assert str(graphc.load(tmp_path / "best.gir")) == str(scaled_by(0))
    assert str(graphc.load(tmp_path / "m.gir")) == str(scaled_by(2))


@pytest.mark.parametrize("copy", ["best.gir", "m.gir.bak"])
def test_saving_again_leaves_the_weights_that_a_copy_needs(tmp_path, copy):
    graphc.save(scaled_by(0), tmp_path / "m.gir")
    shutil.copy(tmp_path / "m.gir", tmp_path / copy)
    graphc.save(scaled_by(1), tmp_path / "m.gir")
    assert str(graphc.load(tmp_path / copy)) == str(scaled_by(0))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("failing", [".gir", ".safetensors"])
def test_a_failed_save_leaves_the_old_pair(tmp_path, monkeypatch, failing, seed):
    graphc.save(scaled_by(0), tmp_path / "m.gir")
    before, replace = sorted(os.listdir(tmp_path)), os.replace

    def replace_on_a_full_disk(source, target):
        if target.suffix == failing:
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_on_a_full_disk)
    with pytest.raises(GraphcError, match="No space left"):
        graphc.save(scaled_by(seed), tmp_path / "m.gir")
    assert sorted(os.listdir(tmp_path)) == before
    assert str(graphc.load(tmp_path / "m.gir")) == str(scaled_by(0))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "m.gir").write_text(f"# résumé\n{scaled_by(0)}", encoding=encoding, newline="\r\n")
    assert str(graphc.load(tmp_path / "m.gir")) == str(scaled_by(0))


def test_damaged_or_misplaced_weights_are_named(tmp_path):
    graphc.save(scaled_by(0), path := tmp_path / "m.gir")
    (weights,), text = tmp_path.glob("*.safetensors"), path.read_text()
    for edited, message in [
        (text.replace('"c0"', '"c9"'), "holds no tensor 'c9'"),
        (text.replace("value=float32[20,30]", "value=float32[600]"), r"is float32\[20,30\], not float32\[600\]"),
        (text.replace('weights "', 'weights "../'), "must lie beside m.gir"),
    ]:
        (other := tmp_path / "m.gir").write_text(edited)
        with pytest.raises(ParseError, match=message):
            graphc.load(other)
    path.write_text(text)
    with pytest.raises(ParseError, match=r"graphc\.load"):
        graphc.parse(text)
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ParseError, match=f"{weights.name} is not a safetensors file"):
        graphc.load(path)
    weights.unlink()
    with pytest.raises(ParseError, match=r"m\.gir:4:\d+: the weights file .* is missing"):
        graphc.load(path)


def test_wrong_arguments_are_named(tmp_path):
    graphc.save(scaled_by(0), path := tmp_path / "m.gir")
    assert graphc.load(path, shapes={"x": [20, 30]}).input_names == ("x",)
    with pytest.raises(ShapeError, match="fixes the input 'x'"):
        graphc.load(path, shapes={"x": (1, 30)})
    for call, message in [
        (lambda: graphc.load(path, shapes={"y": ()}), "no input 'y'"),
        (lambda: graphc.load(tmp_path / "none.gir"), "No such file"),
        (lambda: graphc.load(tmp_path), "cannot read"),
        (lambda: graphc.save(scaled_by(0), tmp_path / "none" / "m.gir"), "cannot write"),
        (lambda: graphc.save(scaled_by(0), tmp_path / "m.py"), r"must end in \.gir or \.onnx"),
        (lambda: graphc.save(path, scaled_by(0)), "save takes a Graph"),
        (lambda: graphc.compile(np.tanh), r"graphc\.trace compiles a function"),
        (lambda: graphc.parse(path), r"graphc\.load reads a file"),
    ]:
        with pytest.raises(GraphcError, match=message):
            call()
