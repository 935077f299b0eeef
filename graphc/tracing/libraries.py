"""Tells the user's code, which a trace follows, from libraries, which it does not."""

import sys
from types import FunctionType, ModuleType
from typing import Any

from graphc.ir.origins import is_library_file


def package_of(value: Any) -> str:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", type(value).__module__)
    return str(module).split(".")[0]


def is_users(definition: Any, own_package: str) -> bool:
    """Installed packages are libraries, but for the one that the traced function is in."""
    module = definition if isinstance(definition, ModuleType) else sys.modules.get(definition.__module__)
    file: str | None
    if isinstance(definition, FunctionType):
        file = definition.__code__.co_filename
    elif module is None or module.__name__ == "__main__":
        return True
    elif (file := vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)) is None:
        return False
    is_own = module is not None and package_of(module) == own_package
    return not is_library_file(file) and ("-packages" not in file or is_own)
