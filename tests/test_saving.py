"""Saves that are cut short, saves to what is not a plain file, and the safetensors writer."""

import json
import os
import struct
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import graphc
from graphc.array_files import read_arrays, write_arrays
from graphc.errors import ParseError
from graphc.ir import DTYPE_NAMES
from graphc.onnx.export import saving


def test_the_library_reads_what_is_written(tmp_path):
    table = np.arange(6).reshape(2, 3)
    arrays = {name: table.astype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in DTYPE_NAMES}
    arrays |= {"ünï": table.T, "scalar": np.array(1.5), "empty": np.zeros((0, 3)), "swapped": table.astype(">f4")}
    write_arrays(arrays, tmp_path / "m")
    found = safetensors.numpy.load_file(tmp_path / "m")
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        assert found[name].dtype.name == array.dtype.name and found[name].tolist() == array.tolist()


@pytest.mark.parametrize(("shape", "size"), [([1] * 70, 4), ([0, 2**62, 2**62], 0), ([0, 2**63], 0)])
def test_a_shape_that_numpy_cannot_hold(shape, size, tmp_path):
    header = json.dumps({"a": {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}}).encode()
    (tmp_path / "m").write_bytes(struct.pack("<Q", len(header)) + header + bytes(size))
    with pytest.raises(ParseError, match="not a safetensors file"):
        read_arrays(tmp_path / "m")


@pytest.mark.parametrize("name", ["__metadata__", "\udc80"])
def test_a_name_that_could_not_be_read_back_is_refused(name, tmp_path):
    with pytest.raises(graphc.GraphcError, match="cannot hold an array named"):
        write_arrays({name: np.ones(1)}, tmp_path / "m")
    assert not os.listdir(tmp_path)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "m.gir")
    graph = graphc.trace(np.exp).graph(np.ones(2))
    with ThreadPoolExecutor(1) as reader:
        text = reader.submit(pipe.read_text)
        graphc.save(graph, pipe)
        assert text.result() == str(graph) and pipe.is_fifo()


def test_a_model_and_its_side_file_match_after_every_rename(tmp_path, monkeypatch):
    def save(weight, bias):
        weights = np.full((30, 30), weight, np.float32)
        graphc.save(graphc.trace(lambda x: x @ weights + bias).graph(x), path)

    def replace(source, target):
        os.rename(source, target)
        answers.append(graphc.compile(path, 0, "interpreter")(x)[0, 0])

    monkeypatch.setattr(saving, "_MAX_EMBEDDED_BYTES", 1000)
    path, x, answers = tmp_path / "m.onnx", np.ones((1, 30), np.float32), []
    save(1, 1)
    monkeypatch.setattr(os, "replace", replace)
    save(2, 2)
    assert answers == [62, 62, 62]
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.data"]
