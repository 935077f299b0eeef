import json

import numpy as np
import pytest

from graphc.cli import main

MODEL = """
import numpy as np

def forward(x, scale=1.0):
    return np.tanh(x * 1) * scale + x
"""
SOURCE = "lab_model.py:forward -i float32[4,8]"


@pytest.fixture
def graphc(tmp_path, monkeypatch, capsys):
    """Runs a command, and gives its exit status and what it printed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab_model.py").write_text(MODEL)

    def run(arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main(arguments.split())
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.err if status == 2 else printed.out

    return run


def test_passes(graphc):
    assert "layout{format=nhwc}" in graphc("passes")
    assert "fuse" in [entry["name"] for entry in json.loads(graphc("passes --json"))]


def test_tune_does_not_write_over_its_source(graphc, tmp_path):
    assert "schedules.json" in graphc(f"tune {SOURCE} -o lab_model.py", 2)
    assert (tmp_path / "lab_model.py").read_text() == MODEL


@pytest.mark.filterwarnings("error")
def test_schedules_serve_a_function_whether_its_weights_are_read_or_packed(graphc, tmp_path):
    (tmp_path / "weighted.py").write_text("import numpy as np\nw = np.ones((9, 5), 'f4')\nf = lambda x: x @ w")
    source = "weighted.py:f -i float32[7,9]"
    assert "took all of the time" in graphc(f"tune {source} --seconds 1e-6 -o found.json")
    for command in ("run", "dump --stage loops"):
        graphc(f"{command} {source} --schedules found.json")


def test_opt_reports(graphc):
    assert "drop_one 2" in graphc(f"opt {SOURCE} --stats")
    assert {"drop_one": 2} in [row["firings"] for row in json.loads(graphc(f"opt {SOURCE} --stats --json"))]
    assert "drop_one fired" in graphc(f"opt {SOURCE} --why lab_model.py:5")
    assert "== algebra: drop_one" in graphc(f"opt {SOURCE} --diff")
    assert "no node is called" in graphc(f"opt {SOURCE} --why nothing", 2)
    assert "--json goes with --stats" in graphc(f"opt {SOURCE} --json", 2)


def test_diff(graphc):
    graphc(f"opt {SOURCE} -O 0 -o a.gir")
    graphc(f"opt {SOURCE} -O 1 -o b.gir")
    assert graphc("diff a.gir lab_model.py:forward -i float32[4,8]") == ""
    assert "- %1 = mul(%x, %0)" in graphc("diff a.gir b.gir", 1)


def test_check_takes_values_or_types(graphc, tmp_path):
    np.save("x.npy", np.ones((2, 3), np.float32))
    assert "inputs: random, tiny" in graphc(f"check {SOURCE}")
    assert json.loads(graphc("check lab_model.py:forward -i scale=0.5 -i x=x.npy --json"))["trials"] == {"given": 1}
    assert not (tmp_path / "graphc-fault").exists()


def test_view(graphc, tmp_path):
    graphc(f"view {SOURCE} -o graph.html")
    assert "np.tanh(x * 1)" in (tmp_path / "graph.html").read_text()
    assert ".html or .dot" in graphc(f"view {SOURCE} -o graph.txt", 2)


def test_bench(graphc):
    report = json.loads(graphc(f"bench {SOURCE} -i 0.5 --against numpy --json"))
    assert report["call_seconds"].keys() == {"graphc", "numpy"}
    assert "optimize" in report["compile_seconds"]
    assert "lab_model.py:5 in forward" in [kernel["origin"] for kernel in report["kernels"]]
    assert "with graphc" in graphc(f"bench {SOURCE} --backend interpreter")
