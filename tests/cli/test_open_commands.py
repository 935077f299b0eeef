"""The commands on sources that have open sizes."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_checks import assert_results, normal, run_onnxruntime

from graphc.cli import main

GRAPH = """graph f(%x: float32[batch,n], %y: float32[n+1]) where n == 3*(n//3), n > 70 {
  %0 = sum(%x, axes=[1], keepdims=false)
  %1 = neg(%y)
  return total=%0, minus=%1
}
"""
ONNX = """<ir_version: 8, opset_import: ["" : 17]>
f (float[N, L] x, float[N, 1] b, float[K] z) => (float[N, L] y, float[K] w) { y = Add(x, b)  w = Neg(z) }
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of samples, and gives what it printed to each stream."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("m.gir").write_text(GRAPH)
    Path("rows.py").write_text("def f(x, y):\n    return x.sum(1) + y\n")
    onnx.save(onnx.parser.parse_model(ONNX), "m.onnx")
    np.save("x.npy", normal(2, 5))

    def run(line, status=0):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        printed = capsys.readouterr()
        assert exit.value.code == status, printed.err
        return printed

    yield run
    sys.modules.pop("rows", None)


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ("m.onnx", "N,L N,1 K"),
        ("m.onnx -i x.npy", "2,5 2,1 K"),
        ("m.onnx -i float32[rows,5] -i z=float32[4]", "rows,5 rows,1 4"),
        ("m.onnx -i x.npy --dynamic true", "N,L N,1 K"),
        ("m.onnx -i x.npy -i float32[2,1] --dynamic x:0", "N,5 N,1 K"),
        ("m.onnx -i x.npy --dynamic x:-1=width --dynamic z:0=count", "2,width 2,1 count"),
        ("m.gir -i float32[rows,72]", "rows,72 73"),
        ("m.gir -i float32[2,72] -i float32[73] --dynamic x:1=w", "2,w w+1"),
        ("rows.py:f -i float32[batch,4] -i y=float32[batch]", "batch,4 batch"),
        ("rows.py:f -i x.npy -i float32[2] --dynamic x:1=width", "2,width 2"),
    ],
)
def test_which_sizes_stay_open(cli, options, shapes):
    (line,) = (line for line in cli(f"dump {options} --stage traced").out.split("\n") if line.startswith("graph"))
    assert " ".join(part.partition("]")[0] for part in line.split("[")[1:]) == shapes


def test_opt_and_build_keep_the_sizes_that_are_not_given(cli):
    cli("opt m.onnx -i float32[N,5] -o small.onnx")
    x, b, z = normal(7, 5), normal(7, 1), normal(3)
    assert_results(run_onnxruntime("small.onnx", x, b, z), [x + b, -z])
    cli("build small.onnx -o net")
    assert "net_workspace_bytes(int64_t dim_N, int64_t dim_K)" in Path("net.h").read_text()


def test_run_chooses_sizes_that_meet_the_conditions_and_says_so(cli):
    out, err = cli("run m.gir -o out.npz")
    assert (out, err) == ("total: float32[8]\nminus: float32[73]\n", "ran with batch=8, n=72\n")
    out, err = cli("run m.onnx -i x.npy --dynamic true --json")
    assert "N=2, L=5" in err and json.loads(out)["y"]["shape"] == [2, 5]
    assert "needs n" in cli("run m.gir -i x.npy --dynamic true", 2).err
    assert cli("run rows.py:f -i float32[b,4] -i float32[b] -o y.npy").err == "ran with b=64\n"


def test_check_tries_several_sizes(cli):
    tried = json.loads(cli("check m.gir --json").out)["sizes"]
    assert {0, 1} < {sizes["batch"] for sizes in tried} and all(sizes["n"] % 3 == 0 for sizes in tried)


def test_diff_and_view_show_open_sizes(cli):
    Path("other.gir").write_text(GRAPH.replace("70", "80"))
    assert cli("diff m.gir other.gir", 1).out == "- where n > 70\n+ where n > 80\n"
    cli("view m.gir -o m.html")
    page = Path("m.html").read_text()
    assert "float32[n+1]" in page and "def kernel" in page
