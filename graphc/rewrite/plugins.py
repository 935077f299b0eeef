"""Importing other people's passes, ops and back ends: from a file, or from an installed package's entry point."""

import hashlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

from graphc.errors import GraphcError, Origin
from graphc.ir.origins import is_library_file

ENTRY_POINT_GROUP = "graphc.plugins"

_imported: dict[Path, ModuleType] = {}


def import_file(path: str | os.PathLike[str]) -> ModuleType:
    """Runs a Python file once, however often it is asked for, since an op can be defined only once."""
    file = Path(os.path.realpath(path))
    if file not in _imported:
        _imported[file] = _already_imported(file) or _run_file(file, str(path))
    return _imported[file]


def imported_files() -> list[Path]:
    return list(_imported)


def import_installed() -> list[object]:
    """What each entry point of the group `graphc.plugins` names."""
    from importlib.metadata import entry_points  # slow to load, and not needed until a pass is looked up

    loaded = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        with _loading(entry.name):
            loaded.append(entry.load())
    return loaded


def _already_imported(file: Path) -> ModuleType | None:
    module = sys.modules.get(file.stem)
    return module if os.path.realpath(getattr(module, "__file__", None) or "") == str(file) else None


def _run_file(file: Path, shown: str) -> ModuleType:
    """Under its own name where that is free, so that a model that imports the plug-in gets the same module."""
    taken = not file.stem.isidentifier() or file.stem in sys.modules or _is_elsewhere(file)
    name = f"plugin_{hashlib.sha256(os.fsencode(file)).hexdigest()[:12]}" if taken else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    if not (file.is_file() and spec and spec.loader):
        raise GraphcError(f"cannot load the plug-in {shown}: there is no such Python file")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))
    try:
        with _loading(shown):
            spec.loader.exec_module(module)
    except GraphcError:
        del sys.modules[name]
        raise
    return module


def _is_elsewhere(file: Path) -> bool:
    """Whether importing the file's name would find another module."""
    spec = importlib.util.find_spec(file.stem)
    return spec is not None and os.path.realpath(spec.origin or "") != str(file)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        failure = GraphcError(f"cannot load the plug-in {name}: {type(error).__name__}: {error}")
        failure.origin = raised_at(error)
        raise failure from error


def raised_at(error: BaseException) -> Origin | None:
    """The innermost line of an error's traceback that is not graphc's, NumPy's or Python's own."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library_file(frame.filename)]
    return Origin(frames[-1].filename, frames[-1].lineno or 0, frames[-1].name) if frames else None
