import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphc
from graphc.target import named_target, targeting

DOCS = Path(__file__).parent.parent / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / f"{page}.md").read_text("utf-8"), re.DOTALL | re.MULTILINE)


PAGES = "control-flow", "getting-started", "ir", "layers", "levels", "numpy", "scientific", "testing", "transforms"


@pytest.mark.parametrize("page", [*PAGES, "onnx-runtime", "pytorch", "quantization", "viewer"])
def test_the_python_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    assert code
    (tmp_path / "page.py").write_text(code, "utf-8")  # a function needs its source for its loops to be rolled
    exec(compile(code, tmp_path / "page.py", "exec"), {"__name__": "__main__"})


def test_the_page_on_the_back_end_runs():
    """In a process of its own, since it defines an op."""
    subprocess.run([sys.executable, "-c", "\n".join(blocks("back-end", "python"))], check=True)


@pytest.mark.parametrize("stage", ["traced", "optimized", "loops", "llvm"])
def test_the_architecture_page_shows_what_is_printed(stage):
    exec(*blocks("architecture", "python"), scope := {})
    graph = graphc.trace(scope["energy"]).graph(np.ones((4, 256), "float32"))
    with targeting(named_target("haswell", "x86_64-linux-gnu")):
        printed = graphc.lab.listing(graph, graphc.lab.Stage(stage))
    assert [line for line in blocks("architecture", stage)[0].splitlines() if line.strip() not in printed] == []


def test_the_sample_of_the_text_form_is_what_graphc_prints():
    (text,) = blocks("ir", "gir")
    assert str(graphc.parse(text)) == text


def test_the_page_on_levels_lists_every_pass():
    page = (DOCS / "levels.md").read_text("utf-8")
    built_in = [step.name for level in range(4) for step in graphc.rewrite.resolve_pipeline(level)]
    assert [name for name in built_in if f"`{name}`" not in page] == []


def test_each_classic_fault_names_a_test_that_exists():
    defined = {
        name
        for path in Path(__file__).parent.rglob("test_*.py")
        for name in re.findall(r"def (\w+)", path.read_text("utf-8"))
    }
    named = set(re.findall(r"`(test_\w+)`", (DOCS / "pitfalls.md").read_text("utf-8")))
    assert named and named <= defined
