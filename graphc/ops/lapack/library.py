"""Finds LAPACK's routines in the table that SciPy keeps for Cython."""

import ctypes
import importlib
from collections.abc import Mapping

from graphc.errors import UnsupportedError

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def load_lapack() -> Mapping[str, object]:
    """It imports SciPy, which is slow the first time."""
    try:
        capsules = importlib.import_module("scipy.linalg.cython_lapack").__pyx_capi__
    except ImportError as error:
        raise UnsupportedError(
            f"this needs LAPACK, which graphc takes from SciPy: pip install 'graphc[linalg]' ({error})"
        ) from None
    if not _name_of(capsules["dgetrf"]).startswith(b"void (int *"):
        raise UnsupportedError("this build of SciPy does not give LAPACK with 32-bit integers")
    return capsules


def address_of(routine: str) -> int:
    return _pointer_in(capsule := load_lapack()[routine], _name_of(capsule))


def is_available() -> bool:
    try:
        return bool(load_lapack())
    except UnsupportedError:
        return False
