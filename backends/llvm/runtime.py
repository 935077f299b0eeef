"""The native code that all compiled graphs share: the entry and the thread pool. It is built once in a process."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import llvmlite
import numpy as np

from graphc.execution import disk_cache
from graphc.execution.compiled import compiling
from graphc.ir import Array
from graphc.locks import innermost
from graphc.target import host_target

from ..cpu.run import INTERRUPTED, PARALLEL
from ..cpu.runtime.entry import ARRAY_TYPE, ENTRY, NEW_ARRAY, entry_function, interrupted_function
from ..cpu.runtime.pool import Pool
from ..cpu.runtime.table import Table
from ..cpu.runtime.threads import WORKER, parallel_function, worker_function
from .emit import emit_module
from .jit import Library, compile_concurrently

_NEW_FROM_DESCR = 94  # its place in NumPy's C API table
_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class _Context(NamedTuple):
    """The `self` of an entry."""

    ring: Array
    otherwise: Callable[..., object]
    kept: tuple[object, ...]


def _python_function(name: str, result: type, *parameters: type) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _numpy_symbols() -> dict[str, int]:
    pointer_in = _python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    api = pointer_in(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    return {NEW_ARRAY: api[_NEW_FROM_DESCR], ARRAY_TYPE: id(np.ndarray)}


@cache
def machine_code() -> bytes:
    target = host_target()
    key = disk_cache.key_of("runtime", llvmlite.__version__, target)
    if (code := disk_cache.read(key)) is None:
        code = compile_concurrently(
            emit_module([entry_function(), interrupted_function(), parallel_function(), worker_function()], target),
            target,
        )
        disk_cache.write(key, code)
    return code


class Runtime:
    def __init__(self) -> None:
        with compiling("the runtime"):
            code = machine_code()
        self._library = Library(code, [ENTRY, INTERRUPTED, PARALLEL, WORKER], _numpy_symbols())
        self._method = _MethodDef(b"compiled", self._library[ENTRY], _FASTCALL_WITH_KEYWORDS, None)
        self._new_function = _python_function(
            "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        self._pools: dict[int, Pool] = {}
        self.symbols = {name: self._library[name] for name in (INTERRUPTED, PARALLEL)}
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # workers run its code until the process ends

    def entry(self, table: Table, otherwise: Callable[..., object]) -> Callable[..., Any]:
        """If `otherwise` is an entry too, its tables join the ring, so that a miss costs no further call."""
        context = getattr(otherwise, "__self__", None)
        ring, otherwise, earlier = context if type(context) is _Context else (None, otherwise, ())
        context = _Context(table.added_to(ring), otherwise, (*earlier, table))
        return self._new_function(ctypes.addressof(self._method), context, None)

    def pool(self, size: int) -> int:
        """The address of the pool of `size` threads, or 0 for one thread."""
        if size == 1:
            return 0
        with _STARTING:
            if size not in self._pools:
                self._pools[size] = Pool(size, self._library[WORKER])
        return self._pools[size].address


_STARTING = innermost(threading.Lock())


@cache
def runtime() -> Runtime:
    return Runtime()
