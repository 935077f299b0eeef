import re
import runpy
from pathlib import Path

import needs
from numpy.testing import assert_equal

from graphc import checkpoint

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_digits_reach_97_percent_and_resume_to_the_same_bits_with_llvm(tmp_path):
    train = runpy.run_path(str(EXAMPLES / "digits.py"))["train"]
    straight, stopped = tmp_path / "straight.safetensors", tmp_path / "stopped.safetensors"
    assert train(straight, epochs=6) >= 0.97
    train(stopped, epochs=6, stop_after=2)
    assert checkpoint.read(stopped)["epochs_done/epochs_done"] == 2
    train(stopped, epochs=6)
    assert_equal(checkpoint.read(stopped), checkpoint.read(straight))


def test_pretrained_resnet18_matches_pytorch_with_llvm(monkeypatch, capsys):
    needs.model("timm/resnet18.a1_in1k", "model.safetensors")
    monkeypatch.setattr("sys.argv", ["resnet18.py", "--repeats", "0"])
    runpy.run_path(str(EXAMPLES / "resnet18.py"), run_name="__main__")
    report = {line[:18].strip(): line[18:].split() for line in capsys.readouterr().out.splitlines()}
    assert float(report["largest difference"][0]) <= 1e-3
    assert report["batch norms left"] == ["0"]
    assert float(report["arena"][0]) < 16


def test_the_training_page_runs_with_llvm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (EXAMPLES.parent / "docs" / "training.md").read_text(encoding="utf-8")
    (script := tmp_path / "page.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    assert runpy.run_path(str(script))["centred"].tolist() == [[0, 0, 0]] * 2
