import json

import numpy as np
import pytest

import graphc
from graphc.cli import main

RNG = np.random.default_rng(0)
GENTLE, SPIKY = RNG.standard_normal((2, 32, 32), np.float32)
SPIKY[0] = 300
XS = RNG.standard_normal((6, 2, 32)) * (np.arange(32) > 0)
IDS = np.zeros((6, 2), np.int64)


@pytest.fixture
def quantize(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x = XS[0].astype(np.float32)
    graphc.save(graphc.trace(lambda x: x @ SPIKY @ GENTLE).graph(x), "one.onnx")
    two = graphc.trace(lambda x, ids: x @ GENTLE + SPIKY[ids], dynamic={"x": {0: "n"}, "ids": {0: "n"}})
    graphc.save(two.graph(x, IDS[0].astype(np.int32)), "two.gir")

    def run(arguments):
        with pytest.raises(SystemExit) as exit:
            main(["quantize", *arguments.split()])
        out, err = capsys.readouterr()
        return exit.value.code, err if exit.value.code else out

    return run


def test_the_report_names_the_layer_to_keep(quantize):
    np.savez("s.npz", x=XS)
    report = json.loads(quantize("one.onnx --mode int8 --calibrate s.npz -o q.onnx --json")[1])
    x = XS.astype(np.float32)
    found = np.stack([graphc.compile("q.onnx", backend="interpreter")(sample) for sample in x])
    error = np.linalg.norm(found - x @ SPIKY @ GENTLE) / np.linalg.norm(x @ SPIKY @ GENTLE)
    assert report["outputs"][0]["relative"] == pytest.approx(error, rel=1e-3)
    worst = report["layers"][0]["name"]
    assert worst in quantize("one.onnx --calibrate s.npz -o q.gir")[1]
    kept = json.loads(quantize(f"one.onnx --mode int8 --calibrate s.npz -o q.onnx --json --keep {worst}")[1])
    assert kept["outputs"][0]["relative"] < error / 20
    assert kept["skipped"][0]["reason"] == f"keep={worst} exempts it"


def test_samples_as_people_save_them(quantize):
    np.savez("stacked.npz", x=XS.astype(np.float32))
    np.savez_compressed("unnamed.npz", XS)
    np.save("joined.npy", XS.reshape(12, 32))
    files = "stacked.npz", "unnamed.npz", "joined.npy"
    ((status, _),) = {quantize(f"one.onnx --calibrate {file} -o q.onnx") for file in files}
    assert status == 0
    np.savez("stacked.npz", x=XS, ids=IDS)
    np.savez("joined.npz", XS.reshape(12, 32), IDS.ravel())
    assert [quantize(f"two.gir --calibrate {file}.npz -o q.onnx")[0] for file in ("stacked", "joined")] == [0, 0]


@pytest.mark.parametrize(
    ("model", "arrays", "message"),
    [
        ("one.onnx", {}, "there are no arrays"),
        ("one.onnx", {"x": XS[:0]}, "'x' is empty"),
        ("one.onnx", {"x": XS[..., :5]}, "'x' has the shape [6, 2, 5], but that input is float32[2,32]"),
        ("one.onnx", {"x": XS.reshape(12, 32)[:5]}, "'x' has the shape [5, 32]"),
        ("one.onnx", {"x": np.where(XS[2, 1, 7] == XS, np.nan, XS)}, "'x' holds nan at [2, 1, 7]"),
        ("one.onnx", {"x": XS + 1e300}, "does not fit float32"),
        ("one.onnx", {"x": XS.astype(np.uint8)}, "'x' is uint8"),
        ("one.onnx", {"x": np.array([None])}, "'x' is not an array of numbers"),
        ("one.onnx", {"x": np.array(["a"])}, "'x' is"),
        ("one.onnx", {"y": XS}, "the array 'y' is for no input; the inputs are: x"),
        ("two.gir", {"x": XS}, "no array for the input 'ids'"),
        ("two.gir", {"x": XS, "ids": IDS[:4]}, "'x' has 6, 'ids' has 4"),
        ("two.gir", {"x": XS[0], "ids": IDS[0, :1]}, "'x' has 2, 'ids' has 1"),
        ("two.gir", {"x": XS, "ids": np.zeros((6, 3), int)}, "'ids'"),
        ("two.gir", {"x": XS[:, :0], "ids": IDS[:, :0]}, "'x' is empty"),
        ("two.gir", {"x": XS, "ids": IDS + 2**40}, "does not fit int32"),
    ],
)
def test_bad_samples_are_refused_by_name(quantize, tmp_path, model, arrays, message):
    np.savez("s.npz", **arrays)
    status, text = quantize(f"{model} --calibrate s.npz -o q.onnx")
    assert status == 2 and "s.npz" in text and message in text
    assert not (tmp_path / "q.onnx").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--calibrate none.npz -o q.onnx", "none.npz: No such file"),
        ("--calibrate two.gir -o q.onnx", "not a .npz or .npy file"),
        ("--mode static -o q.onnx", "needs samples"),
        ("--keep Conv -o q.onnx", "keep names 'Conv'"),
        ("--keep matmul -o q.onnx", "nothing to quantize"),
        ("-o q.txt", "must end in .gir or .onnx"),
    ],
)
def test_bad_arguments(quantize, arguments, message):
    status, text = quantize(f"one.onnx {arguments}")
    assert status == 2 and message in text
