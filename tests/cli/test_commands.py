import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphc
from graphc.cli import main

MODEL = """
import numpy as np
import graphc

WEIGHT = np.linspace(-1, 1, 900, dtype=np.float32).reshape(3, 300)

def forward(x, scale=1.0):
    print("tracing")
    return np.tanh(x @ WEIGHT * 1) * scale, x.argmax(1)

traced = graphc.trace(forward, backend="interpreter")

def broken(x):
    return x + missing

def leaves(x):
    raise SystemExit(0)

def words(x):
    return x, "a"

def bumps(x):
    x += 1

if __name__ == "__main__":
    raise SystemExit("this block must not run")
"""
GRAPH = """gir 1
graph f(%x: float32[2,3], %n: int8[]) {
  %0 = softmax(%x, axis=1) : float32[2,3]
  %1 = neg(%n) : int8[]
  return file=%0, "a/b"=%1
}
"""
ONNX = """<ir_version: 8, opset_import: ["" : 17]>
f (float[N, 3] x, float[3] b) => (float[N, 3] y) { s = Add(x, b)  t = Identity(s)  y = Softmax(t) }
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3) / 7


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of samples. Gives its standard output, or its message if it must fail."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("net.py").write_text(MODEL)
    Path("m.gir").write_text(GRAPH)
    Path("bad.gir").write_text(GRAPH.replace("neg", "ngg"))
    Path("bad.npy").write_text("1,2,3")
    onnx.save(onnx.parser.parse_model(ONNX), "m.ONNX")
    np.save("x.npy", X)

    def run(line, status=0):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        output, errors = capsys.readouterr()
        assert exit.value.code == status, errors
        assert not (status and output)
        return errors if status else output

    yield run
    sys.modules.pop("net", None)


def test_run_saves_results_under_their_names(cli, backend):
    assert cli(f"run m.gir -i x.npy -i n=5 -o out.npz --backend {backend}") == "file: float32[2,3]\na/b: int8[]\n"
    with np.load("out.npz") as results:
        np.testing.assert_allclose(results["file"], softmax(X), rtol=1e-6)
        assert results["a/b"] == -5


def test_inputs_that_are_not_given_are_seeded(cli):
    first, again, other = (
        cli(f"run m.gir --backend interpreter {more}") for more in ("", "-i float32[2,3]", "--seed 1")
    )
    assert first == again != other


@pytest.mark.parametrize("name", ["forward", "traced"])
def test_run_a_python_function(cli, backend, name):
    results = json.loads(cli(f"run net.py:{name} -i x.npy -i scale=2.0 --json --backend {backend}"))
    expected = np.tanh(X @ np.linspace(-1, 1, 900).reshape(3, 300)) * 2
    np.testing.assert_allclose(results["output0"]["values"], expected, atol=1e-6)
    assert results["output1"] == {"dtype": "int64", "shape": [2], "values": [2, 2]}


def test_run_shows_an_argument_that_was_written(cli):
    results = json.loads(cli("run net.py:bumps -i x.npy --json --backend interpreter"))
    assert results["output0"]["values"] == (X + 1).tolist()


def test_a_script_s_parser_and_prints_are_its_own(cli):
    Path("noisy.py").write_text("import argparse; argparse.ArgumentParser().parse_args()\nf = lambda x: print(1) or x")
    assert json.loads(cli("run noisy.py:f -i 2.0 --json --backend interpreter"))["output0"]["values"] == 2


def test_check_does_not_blame_a_kernel_for_a_bad_setting(cli, monkeypatch):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", "many")
    assert "GRAPHC_NUM_THREADS" in cli("check m.gir", status=2)


def test_json_is_valid_for_values_that_are_not_finite(cli):
    Path("c.gir").write_text("graph f() { %0 = constant(value=bfloat16[3](nan, -inf, 1)) return %0 }")
    assert json.loads(cli("run c.gir --json --backend interpreter"))["output0"]["values"] == ["nan", "-inf", 1]


@pytest.mark.parametrize("level", [0, 1, 2])
def test_what_opt_writes_runs_like_its_source(cli, backend, level):
    assert cli(f"opt net.py:forward -i x.npy -O{level} -o f.gir") == ""
    assert cli(f"opt net.py:forward -i x.npy -O{level}") == str(graphc.load("f.gir"))
    saved, direct = (
        json.loads(cli(f"run {s} -i x.npy --json --backend {backend}")) for s in ("f.gir", "net.py:forward")
    )
    np.testing.assert_allclose(saved["output0"]["values"], direct["output0"]["values"], atol=1e-6)


def test_dump_shows_graphs(cli):
    assert cli("dump m.gir --stage traced") == GRAPH
    assert "fused(" in cli("dump m.gir")
    decomposed = cli("dump m.gir --after decompose")
    assert "exp(" in decomposed and "fused(" not in decomposed
    assert len(cli("dump net.py:forward -i float32[2,3] --stage traced")) < 1500
    assert cli("dump m.gir -O0 -o m.txt") == "" and Path("m.txt").read_text() == GRAPH


@pytest.mark.parametrize(("stage", "word"), [("loops", "exp"), ("llvm", "define "), ("asm", "ret")])
def test_dump_shows_the_llvm_back_ends_stages(cli, stage, word):
    assert word in cli(f"dump m.gir --stage {stage}")


def test_an_onnx_model_takes_its_open_shapes_from_the_inputs(cli, backend):
    np.save("b.npy", np.ones(3, np.float32))
    assert "float32[5,3]" in cli(f"run m.ONNX -i float32[5,3] --backend {backend}")
    cli("opt m.ONNX -i x=float32[2,3] -o small.onnx")
    assert [node.op_type for node in onnx.load("small.onnx").graph.node] == ["Add", "Softmax"]
    for model in ("m.ONNX", "small.onnx"):
        cli(f"run {model} -i x.npy -i b.npy -o y.npy --backend {backend}")
        np.testing.assert_allclose(np.load("y.npy"), softmax(X + 1), rtol=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dump none.gir", "cannot read none.gir: No such file"),
        ("dump none.onnx", "none.onnx"),
        ("dump bad.gir", "bad.gir:4:8: unknown op 'ngg'"),
        ("dump x.npy", "x.npy:1:1: expected 'graph'"),
        ("dump m.gir --passes fold,nope", "unknown pass 'nope'"),
        ("dump m.gir --after fuse -O1", "this pipeline does not run fuse"),
        ("dump m.gir --after fold --stage asm", "cannot go with --stage asm"),
        ("dump m.gir --stage asm --backend interpreter", "has no stage 'asm'"),
        ("dump m.gir -o m.gir", "use: graphc opt"),
        ("dump m.gir -i float32[3,2]", "'x' must be float32[2,3], not float32[3,2]"),
        ("dump m.gir -i float64[2,3]", "'x' must be float32[2,3], not float64[2,3]"),
        ("dump m.gir -i float32[2,-3]", "expected a size"),
        ("dump m.gir -i z=x.npy", "the input 'z' is unknown"),
        ("dump m.gir -i x.npy -i x=x.npy", "given twice"),
        ("dump m.gir -i x.npy -i 1 -i 2", "3 inputs were given"),
        ("dump m.gir -i x.npy -i 300", "'n' must be int8[]"),
        ("dump m.gir -i x.csv", "cannot read the input 'x.csv'"),
        ("dump m.gir -i none.npy", "cannot read none.npy"),
        ("dump m.gir -i bad.npy", "not a .npy file"),
        ("dump m.ONNX --dynamic false", "give N a value with -i"),
        ("dump m.ONNX --dynamic yes", "--dynamic takes true or false alone"),
        ("dump m.ONNX --dynamic x:1", "cannot open axis 1 of 'x'"),
        ("dump m.ONNX --dynamic x:2", "which has 2 axes"),
        ("dump m.ONNX --dynamic z:0", "names 'z', which is unknown"),
        ("dump m.ONNX -i float64[n,3]", "must be float32[n,3], not float64[n,3]"),
        ("dump m.gir -i float32[n,3]", "fixes the input 'x' as float32[2,3]"),
        ("dump net.py:forward -i float32[2*n,3]", "a number or a name"),
        ("dump m.ONNX -i float64[2,3]", "must be float32[2,3]"),
        ("opt m.gir -O9", "no level 9"),
        ("opt m.gir -o m.txt", "must end in .gir or .onnx"),
        ("opt m.gir -o none/m.gir", "cannot write"),
        ("run m.gir --backend cuda", "unknown back end 'cuda'"),
        ("run m.gir --backend interpreter -o y.npy", "use .npz"),
        ("run m.gir --backend interpreter -o y.txt", "must end in .npz or .npy"),
        ("run m.gir --stage asm", "see graphc run --help"),
        ("dump m.gir --backend cuda", "unknown back end 'cuda'"),
        ("check m.gir --passes layout{format=x}", "layout takes format=nhwc"),
        ("check net.py:leaves -i x.npy", "SystemExit: 0\n  net.py:17 in leaves"),
        ("run net.py:words -i x.npy --json", "returns 'a', but only numbers"),
        ("build m.gir -o out/", "does not name the model"),
        ("build m.gir -o m --target aarch64-linux-gnu --cpu haswell", "try generic or neoverse-n1"),
        ("dump net.py", "name the function"),
        ("dump none.py:f", "no such Python file"),
        ("dump net.py:backward", "it defines: forward, traced, broken"),
        ("dump net.py:forward", "give each input with -i"),
        ("dump net.py:forward -i float32[2,4]", "net.py:9 in forward"),
        ("dump net.py:broken -i x.npy", "NameError: name 'missing' is not defined\n  net.py:14 in broken"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(cli, line, message):
    before = set(os.listdir())
    errors = cli(line, status=2).removeprefix("tracing\n")
    assert errors.startswith("graphc: error: ")
    assert message in errors
    assert set(os.listdir()) - {"__pycache__"} == before
