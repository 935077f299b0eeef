"""Finds LAPACK's routines in the table that SciPy keeps for Cython."""

import ctypes
import importlib

from graphc.errors import UnsupportedError

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address_of(routine: str) -> int:
    """It loads SciPy, which is slow the first time."""
    try:
        capsule = importlib.import_module("scipy.linalg.cython_lapack").__pyx_capi__[routine]
    except ImportError as error:
        raise UnsupportedError(
            f"this needs LAPACK's {routine}, which graphc takes from SciPy: pip install 'graphc[linalg]' ({error})"
        ) from None
    if b"int *" not in (signature := _name_of(capsule)):
        raise UnsupportedError(f"this build of SciPy does not give {routine} with 32-bit integers")
    return _pointer_in(capsule, signature)


def is_available() -> bool:
    try:
        return bool(address_of("dgetrf"))
    except UnsupportedError:
        return False
