"""The native back end: LLVM, through llvmlite."""

from .platforms import check_platform

check_platform()

from graphc.rewrite import register_backend

from .executable import NativeExecutable

__all__ = ["NativeExecutable"]

register_backend("llvm", NativeExecutable, open_sizes=True)
