"""Calls of the LAPACK that comes with SciPy."""

from .library import address_of, is_available, load_lapack
from .op import NO_MEMORY, call_lapack, call_of, lapack

__all__ = ["NO_MEMORY", "address_of", "call_lapack", "call_of", "is_available", "lapack", "load_lapack"]
