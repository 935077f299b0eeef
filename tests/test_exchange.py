"""What graphc writes or hands over comes back whole: during another save, in any dtype, and through DLPack."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_array_equal

import graphc
import graphc.module as M
from graphc import checkpoint, files, ops
from graphc.errors import DTypeError
from graphc.ir import DTYPE_NAMES, Graph, parse_type
from graphc.onnx.export import saving

FLOAT8 = "float8_e4m3fn", "float8_e5m2"
X = np.ones((1, 30), "f4")


@pytest.fixture(params=["m.gir", "m.onnx"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_MAX_EMBEDDED_BYTES", 1000)
    return tmp_path / request.param


def save_version(path, k):
    """The two matrices go to the side file, and the last term does not. They cancel if all are of one version."""
    x = ops.input(type=parse_type("float32[1,30]"), name="x")
    a, b = (ops.const(np.full((30, 30), value, "f4")) for value in (k, -2 * k))
    graphc.save(Graph([x], [x @ a + x @ b + 30 * k]), path)


def is_whole(path):
    return not graphc.compile(graphc.load(path), 0, "interpreter")(X).any()


def test_saves_between_reading_a_model_and_its_weights(path, monkeypatch):
    def open_then_save(snapshot, opened):
        open_snapshot(snapshot, opened)
        if versions:
            save_version(path, versions.pop())

    save_version(path, 1)
    open_snapshot, versions = files.Snapshot.__init__, [1, 3, 2]
    monkeypatch.setattr(files.Snapshot, "__init__", open_then_save)
    assert is_whole(path) and not versions


def test_loads_beside_a_stream_of_saves(path):
    save_version(path, 1)
    with ThreadPoolExecutor(1) as pool:
        saves = pool.submit(lambda: [save_version(path, 1 + k % 3) for k in range(40)])
        while not saves.done():
            assert is_whole(path)
        saves.result()


def holding(state):
    return SimpleNamespace(state_dict=lambda: state)


@pytest.mark.parametrize("name", [*DTYPE_NAMES, *FLOAT8])
def test_a_checkpoint_keeps_the_bits_of_every_dtype(name, tmp_path):
    array = (np.arange(256) % (2 if name == "bool" else 256)).astype("u1").view(getattr(ml_dtypes, name, name))
    state = {"matrix": array.reshape(4, -1).T, "scalar": array[1:2].reshape(()), "empty": array[:0]}
    checkpoint.save(tmp_path / "c", holding(state))
    found = checkpoint.read(tmp_path / "c")
    for key, value in state.items():
        assert (found[key].dtype, found[key].shape, found[key].tobytes()) == (value.dtype, value.shape, value.tobytes())
        assert found[key].flags.writeable


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e3m4, ml_dtypes.int4, np.complex128])
def test_a_dtype_that_could_not_be_read_back_is_refused(dtype, tmp_path):
    with pytest.raises(DTypeError, match=np.dtype(dtype).name):
        checkpoint.save(tmp_path / "c", holding({"w": np.zeros(2, dtype)}))


@pytest.mark.parametrize("name", ["bfloat16", *FLOAT8])
def test_narrow_weights_from_pytorch(name, tmp_path):
    theirs = torch.nn.Linear(3, 2).to(getattr(torch, name))
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "theirs")
    checkpoint.save(tmp_path / "ours", theirs)
    layers = [M.Linear(3, 2) for _ in range(3)]
    checkpoint.load(tmp_path / "theirs", layers[0])
    checkpoint.load(tmp_path / "ours", layers[1])
    layers[2].load_state_dict(theirs.state_dict())
    for layer in layers:
        assert layer.weight.tolist() == theirs.weight.float().tolist()


@pytest.mark.parametrize("name", DTYPE_NAMES)
def test_dlpack_both_ways(name):
    ours = graphc.tensor([[0, 1, 2], [3, 5, 7]], name)
    theirs = torch.from_dlpack(ours)
    assert theirs.dtype == getattr(torch, name) and theirs.tolist() == ours.tolist()
    assert torch.from_dlpack(ours.__dlpack__()).dtype == theirs.dtype
    for view in (theirs, theirs.T, theirs[:, ::2], theirs[1, 1], theirs[:0]):
        for source in (view, SimpleNamespace(__dlpack__=view.__dlpack__)):
            back = graphc.tensor(source)
            assert (back.dtype, back.shape, back.tolist()) == (ours.dtype, view.shape, view.tolist())


def test_bfloat16_from_pytorch_is_an_operand():
    total = graphc.tensor([1, 2], "bfloat16") + torch.ones(2, dtype=torch.bfloat16)
    assert total.dtype.name == "bfloat16" and total.tolist() == [2, 3]


def test_an_import_copies_and_lets_go():
    source = np.ones(2, "i2")
    references = sys.getrefcount(source)
    ours = graphc.tensor(torch.from_numpy(source).view(torch.bfloat16))
    source[:] = 0
    assert_array_equal(ours.numpy().view("i2"), 1)
    assert sys.getrefcount(source) == references


def test_compiled_graphs_take_bfloat16_from_pytorch(path):
    x = ops.input(type=parse_type("bfloat16[2]"), name="x")
    graphc.save(Graph([x], [x + x]), path)
    compiled, theirs = graphc.compile(path), torch.tensor([1.5, -3], dtype=torch.bfloat16)
    for _ in range(3):
        theirs *= 2
        assert compiled(theirs).tolist() == (theirs * 2).tolist()
