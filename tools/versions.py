"""Runs the tests at the ends of the supported versions, in a throw-away environment.

    python tools/versions.py floors    # the oldest Python, and each package at the floor that pyproject.toml states
    python tools/versions.py newest    # the newest Python on the PATH, and the newest packages

Further arguments go to pytest, in the repository's root.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# These cases ship with onnx, and some of an old release's expect values that a later one has changed.
NOT_AT_FLOORS = "tests/onnx/test_node_suite.py"

Version = tuple[int, ...]


def requirements_of(extra: str, extras: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for requirement in extras[extra]:
        if own := re.fullmatch(r"graphc\[(.+)\]", requirement):
            for name in own[1].split(","):
                yield from requirements_of(name.strip(), extras)
        else:
            yield requirement


def requirements(end: str) -> list[str]:
    """All that the tests need; for `floors`, each that has a floor is pinned to it."""
    stated = [*PROJECT["dependencies"], *requirements_of("test", PROJECT["optional-dependencies"])]
    return [requirement.replace(">=", "==", 1) for requirement in stated] if end == "floors" else stated


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def installed(python: Path, name: str) -> str:
    """A pin to the version that `python` has."""
    program = "import sys, importlib.metadata as metadata; print(metadata.version(sys.argv[1]))"
    found = subprocess.run([python, "-c", program, name], capture_output=True, text=True)
    if found.returncode:
        sys.exit(f"--borrow {name}: the interpreter has no such package")
    return f"{name}=={found.stdout.strip()}"


def pythons_on_path() -> dict[Version, Path]:
    """A version manager's shim may stand for a Python that is switched off, so each is started."""
    found: dict[Version, Path] = {}
    for folder in os.get_exec_path():
        for path in Path(folder).glob("python3.*"):
            named = re.fullmatch(r"python3\.(\d+)", path.name)
            if named and os.access(path, os.X_OK) and not subprocess.run([path, "-V"], capture_output=True).returncode:
                found.setdefault((3, int(named[1])), path)
    return found


def default_python(end: str) -> Path:
    oldest = tuple(map(int, PROJECT["requires-python"].removeprefix(">=").split(".")))
    known: dict[Version, Path] = {sys.version_info[:2]: Path(sys.executable), **pythons_on_path()}
    return known[(min if end == "floors" else max)(version for version in known if version >= oldest)]


def run(*command: str | Path) -> None:
    if status := subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("end", choices=["floors", "newest"])
    parser.add_argument("--python", metavar="PATH", help="the interpreter to make the environment from")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="make the environment there, or use it again")
    parser.add_argument(
        "--borrow", action="append", default=[], metavar="NAME", help="use the interpreter's own copy of a package"
    )
    options, for_pytest = parser.parse_known_args()
    with tempfile.TemporaryDirectory(prefix="graphc-") as scratch:
        folder = Path(options.keep or scratch).resolve()
        python = folder / "bin" / "python"
        if not python.exists():
            shared = ["--system-site-packages"] * bool(options.borrow)
            run(options.python or default_python(options.end), "-m", "venv", *shared, folder)
        wanted = [each for each in requirements(options.end) if name_of(each) not in options.borrow]
        wanted += [installed(python, name) for name in options.borrow]
        install = "install", "--quiet", "--disable-pip-version-check", "--upgrade", "--editable", ".", *wanted
        run(python, "-m", "pip", *install)
        run(python, "-V")
        run(python, "-m", "pip", "list", "--format=freeze", "--disable-pip-version-check")
        left_out = ["--ignore", NOT_AT_FLOORS] if options.end == "floors" else []
        run(python, "-m", "pytest", *left_out, *for_pytest)


if __name__ == "__main__":
    main()
