"""SciPy's functions, written on nodes. A module's are registered once the user's code has imported it."""

import importlib
import sys
from collections.abc import Hashable

import numpy as np

from ..registry import IMPLEMENTATIONS

SCIPY_MODULES = "scipy.fft", "scipy.linalg", "scipy.special"

__all__ = ["SCIPY_MODULES", "is_implemented", "register_imported"]


def register_imported() -> None:
    for name in SCIPY_MODULES:
        if sys.modules.get(name):
            importlib.import_module(f"{__name__}.{name.partition('.')[2]}")


def is_implemented(function: object) -> bool:
    register_imported()
    return (
        callable(function)
        and isinstance(function, Hashable)
        and not isinstance(function, np.ufunc)
        and function in IMPLEMENTATIONS
    )
