import re
from pathlib import Path

import pytest

import graphc

DOCS = Path(__file__).parent.parent / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / f"{page}.md").read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", ["getting-started", "ir", "levels", "testing"])
def test_the_python_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    assert code
    exec(compile(code, page, "exec"), {"__name__": "__main__"})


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
