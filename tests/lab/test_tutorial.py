"""Follows docs/passes.md as a reader would: saves each file, runs each command, and looks for the lines shown."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "passes.md"
PROGRAMS = {"graphc": [sys.executable, "-B", "-c", "from graphc.cli import main; main()"], "python": [sys.executable]}


def test_the_tutorial(tmp_path):
    ran = 0
    for language, block in re.findall(r"```(python|console)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language == "python":
            (tmp_path / block.split()[1]).write_text(block)
            continue
        for command, *shown in (entry.splitlines() for entry in block.split("$ ")[1:]):
            program, *arguments = shlex.split(command)
            done = subprocess.run([*PROGRAMS[program], *arguments], cwd=tmp_path, capture_output=True, text=True)
            printed = done.stdout + done.stderr
            assert done.returncode == any("is wrong" in line for line in shown), printed
            assert [line for line in shown if line not in printed] == [], printed
            ran += 1
    assert ran == 7
