"""The tests' own set-up: what is skipped where, and which versions are tried."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import needs
import pytest

ROOT = Path(__file__).parents[1]

CASES = """
import needs, pytest

@pytest.fixture(scope="module")
def browser():
    return needs.program("chromium")

def test_compiler(): needs.program("cc")
def test_browser(browser): pass
def test_model(): needs.model("timm/resnet18.a1_in1k", "model.safetensors")
def test_nothing(): pass

@pytest.mark.xfail
def test_known_fault(): assert False
"""


@pytest.fixture
def bare_run(tmp_path):
    """Runs pytest with no program on the PATH, and no hub."""
    for name in ("conftest.py", "needs.py"):
        shutil.copy(ROOT / "tests" / name, tmp_path)
    (tmp_path / "test_cases.py").write_text(CASES)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.skip('all of it', allow_module_level=True)")
    environment = os.environ | {"PATH": str(tmp_path), "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", "-rs", "--continue-on-collection-errors", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_what_is_absent_is_skipped_with_the_command_that_gets_it(bare_run):
    result = bare_run()
    assert result.returncode == 0 and "1 passed, 4 skipped, 1 xfailed" in result.stdout, result.stdout
    for command in (needs.INSTALLS["cc"], needs.INSTALLS["chromium"], "hf download timm/resnet18.a1_in1k"):
        assert command in result.stdout


@pytest.mark.parametrize("workers", ["0", "1"])
def test_ci_allows_no_skip(bare_run, workers):
    assert "--no-skips" in (ROOT / ".ci" / "run").read_text("utf-8")
    result = bare_run("--no-skips", "-n", workers)
    assert result.returncode == 1 and "2 failed, 1 passed, 1 xfailed, 2 errors" in result.stdout, result.stdout
    assert needs.INSTALLS["cc"] in result.stdout


def test_every_dependency_has_a_floor_that_is_tried():
    tool = runpy.run_path(str(ROOT / "tools" / "versions.py"))
    pinned = {pin.partition("==")[0] for pin in tool["requirements"]("floors") if "==" in pin}
    assert {*map(tool["name_of"], tool["PROJECT"]["dependencies"]), "mpi4py", "mpich"} <= pinned
