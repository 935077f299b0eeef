"""Whose code something is, which decides how closely a trace follows it."""

import sys
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from graphc.ir import Array
from graphc.ir.origins import is_library_file

Definition: TypeAlias = FunctionType | ModuleType | type

_TENSOR_LIBRARIES = {"jax", "torch"}
"""Never the user's own, and compiled, though JAX keeps that code in another package."""


class Owner(Enum):
    USER = auto()  # also the installed package that the traced function is in
    PACKAGE = auto()  # an installed package in pure Python
    EXTENSION = auto()  # one with compiled code, which cannot take stand-ins
    SYSTEM = auto()  # Python, NumPy and graphc


def package_of(value: object) -> str:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", type(value).__module__)
    return str(module).partition(".")[0]


def owner_of(definition: Definition, own_package: str) -> Owner:
    if isinstance(definition, FunctionType):
        return owner_of_code(definition.__code__, definition.__globals__, own_package)
    module = definition if isinstance(definition, ModuleType) else sys.modules.get(definition.__module__)
    if module is None or module.__name__ == "__main__":
        return Owner.USER
    file = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
    return Owner.SYSTEM if file is None else _owner_of_file(file, package_of(module), own_package)


def package_of_scope(scope: dict[str, object]) -> str:
    return str(scope.get("__name__")).partition(".")[0]


def owner_of_code(code: CodeType, scope: dict[str, object], own_package: str) -> Owner:
    """Generated code, such as a dataclass's, belongs with its module."""
    file = scope.get("__file__") if code.co_filename == "<string>" else None
    return _owner_of_file(str(file or code.co_filename), package_of_scope(scope), own_package)


def _owner_of_file(file: str, package: str, own_package: str) -> Owner:
    if is_library_file(file) or package == "graphc":
        return Owner.SYSTEM
    if "-packages" not in file or (package == own_package and package not in _TENSOR_LIBRARIES):
        return Owner.USER
    return Owner.EXTENSION if _is_compiled(package, len(sys.modules)) else Owner.PACKAGE


@lru_cache(maxsize=256)
def _is_compiled(package: str, modules_loaded: int) -> bool:
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    files = (str(getattr(module, "__dict__", {}).get("__file__")) for module in modules)
    return package in _TENSOR_LIBRARIES or any(file.endswith(tuple(EXTENSION_SUFFIXES)) for file in files)


def is_foreign_tensor(value: object) -> bool:
    """Such as PyTorch's or JAX's. Ask only of what is neither NumPy's nor graphc's."""
    return hasattr(type(value), "__dlpack__")


def shares_memory(tensor: Any, array: Array) -> bool:
    with suppress(BufferError, RuntimeError, TypeError):  # NumPy cannot view it, so no array does
        return np.may_share_memory(np.from_dlpack(getattr(tensor, "data", tensor)), array)
    return False
