"""Calls of C functions in other libraries. Code holds only their names, so it stays valid in any process."""

import ctypes
import re
from collections.abc import Callable
from typing import NamedTuple

from graphc.ir import DType

from .builder import Builder
from .ir import VOID, Value

_PREFIX = "foreign."
_LIBRARIES: dict[str, Callable[[str], int]] = {}


class ForeignLibrary(NamedTuple):
    name: str

    def symbol(self, builder: Builder, name: str) -> Value:
        return builder.symbol(f"{_PREFIX}{self.name}.{name}")

    def call(self, builder: Builder, name: str, *arguments: Value | int, result: DType = VOID) -> Value:
        """The arguments are scalars and pointers. A Python int is passed as int64."""
        return builder.call(self.symbol(builder, name), *arguments, result=result)


def foreign_library(name: str, find: Callable[[str], int]) -> ForeignLibrary:
    """`find` gives the address of a function. It is asked when code that calls the function is linked, not before."""
    _LIBRARIES[name] = find
    return ForeignLibrary(name)


PROCESS = foreign_library("c", lambda name: ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value or 0)
"""The C library and CPython, for code that the emulator is to run too."""


def calls_foreign(value: Value) -> bool:
    return value.op == "call" and value.args[0].op == "symbol" and value.args[0].detail.startswith(_PREFIX)


def foreign_symbols(listing: str) -> list[str]:
    """Those that the text of a module names."""
    return sorted(set(re.findall(rf"@({re.escape(_PREFIX)}[\w.]+)", listing)))


def foreign_address(symbol: str) -> int:
    library, name = symbol.removeprefix(_PREFIX).split(".", 1)
    return _LIBRARIES[library](name)
