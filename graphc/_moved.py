"""Keeps a released name importable from the module that it has left, without importing its new home until then."""

import importlib
from collections.abc import Callable, Mapping


def reexport(module: str, homes: Mapping[str, str]) -> Callable[[str], object]:
    """The `__getattr__` of `module`."""

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(importlib.import_module(homes[name]), name)

    return find
