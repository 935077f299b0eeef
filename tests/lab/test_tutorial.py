"""Follows each tutorial as a reader would: saves each file, runs each command, and looks for the lines shown."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
PROGRAMS = {"graphc": [sys.executable, "-B", "-c", "from graphc.cli import main; main()"], "python": [sys.executable]}


def status_of(shown):
    return 2 if any("graphc: error" in line for line in shown) else any("is wrong" in line for line in shown)


@pytest.mark.parametrize(("page", "commands"), [("passes", 7), ("new-op", 8), ("tuning", 5)])
def test_a_tutorial(page, commands, tmp_path):
    ran = 0
    for language, block in re.findall(
        r"```(python|gir|console)\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL
    ):
        if language != "console":
            (tmp_path / block.split()[1]).write_text(block)
            continue
        for command, *shown in (entry.splitlines() for entry in block.split("$ ")[1:]):
            program, *arguments = shlex.split(command)
            done = subprocess.run([*PROGRAMS[program], *arguments], cwd=tmp_path, capture_output=True, text=True)
            printed = done.stdout + done.stderr
            assert done.returncode == status_of(shown), printed
            assert [line for line in shown if line not in printed] == [], printed
            ran += 1
    assert ran == commands


def test_the_page_of_ops_is_current_and_describes_each():
    page = subprocess.check_output([*PROGRAMS["graphc"], "ops", "--markdown"], text=True)
    assert page == (DOCS / "ops.md").read_text("utf-8")
    assert not [line for line in page.splitlines() if line.endswith("|  |")]
