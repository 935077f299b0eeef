import re
import runpy
from pathlib import Path

import needs
import pytest

from graphc import checkpoint

ROOT = Path(__file__).parents[2]


def test_digits_in_float16_and_nhwc_match_float32_and_survive_overflows(tmp_path):
    train = runpy.run_path(str(ROOT / "examples" / "digits.py"))["train"]
    expected = train(tmp_path / "float32.safetensors", epochs=6)
    for scale in (16.0, 2.0**30):  # the second overflows until it has backed off
        path = tmp_path / f"{scale}.safetensors"
        assert train(path, epochs=6, half="float16", nhwc=True, loss_scale=scale) == pytest.approx(expected, abs=0.01)
        assert 16 <= checkpoint.read(path)["scaler/scale_factor"] < 2**24


def test_resnet18_keeps_its_top_five(monkeypatch, capsys):
    needs.model("timm/resnet18.a1_in1k", "model.safetensors")
    monkeypatch.setattr("sys.argv", ["resnet18.py", "--repeats", "0", "-O", "3"])
    runpy.run_path(str(ROOT / "examples" / "resnet18.py"), run_name="__main__")
    report = capsys.readouterr().out
    ours, theirs = (found.split(", ") for found in re.findall(r"\[(.*?)\]", report))
    assert ours[0] == theirs[0] and set(ours) == set(theirs)
    assert float(re.search(r"largest difference +(\S+)", report)[1]) < 0.03


def test_the_page_runs():
    page = (ROOT / "docs" / "mixed-precision.md").read_text("utf-8")
    namespace = {"__name__": "__main__"}
    exec(compile("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), "page", "exec"), namespace)
    assert namespace["reasons"] == ["a square overflows float16 from 256 on", *namespace["reasons"][1:]]
