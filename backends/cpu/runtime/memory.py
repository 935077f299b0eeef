"""Memory that native code holds addresses of."""

import ctypes
import mmap
from collections.abc import Iterable

import numpy as np

from graphc.ir import Array, TensorType

from ...memory.arena import ALIGNMENT

libc = ctypes.CDLL(None)

_WORTH_ALIGNING = 256 * 1024
HUGE_PAGE = 2 * 2**20


def address_of(array: Array) -> int:
    return array.__array_interface__["data"][0]


def _use_huge_pages(address: int, nbytes: int) -> None:
    """Streaming through small pages spends much of its time on misses of the address cache."""
    if nbytes >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(nbytes - nbytes % HUGE_PAGE), mmap.MADV_HUGEPAGE)


def release_free_memory() -> None:
    """glibc keeps what LLVM's threads have freed."""
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)


def _alignment(nbytes: int) -> int:
    return HUGE_PAGE if nbytes >= HUGE_PAGE else ALIGNMENT


def aligned_bytes(nbytes: int) -> Array:
    spacious = np.empty(nbytes + _alignment(nbytes), np.uint8)
    start = -address_of(spacious) % _alignment(nbytes)
    _use_huge_pages(address_of(spacious) + start, nbytes)
    return spacious[start : start + nbytes]


class Slab:
    """One block for a program's constants, which lie in it in the order in which they are read."""

    def __init__(self, types: Iterable[TensorType]) -> None:
        self._free = aligned_bytes(sum(type.nbytes + ALIGNMENT for type in types))

    def stored(self, values: Array, type: TensorType) -> Array:
        """`values` without gaps, in the order of the type's format. A large array that is so already is not copied."""
        ordered = values.transpose(type.order)
        if ordered.flags.c_contiguous and type.nbytes > _WORTH_ALIGNING:
            return ordered
        copy = self._free[: type.nbytes].view(type.dtype).reshape(ordered.shape)
        copy[...] = ordered
        self._free = self._free[type.nbytes + -type.nbytes % ALIGNMENT :]
        return copy


class SpareWorkspace:
    """Where the entry keeps an arena between calls, and its size. A concurrent call finds none and makes its own."""

    def __init__(self, nbytes: int) -> None:
        self._words = (ctypes.c_void_p * 2)()
        self._free = libc.free
        self.address = ctypes.addressof(self._words)
        if libc.posix_memalign(self._words, ctypes.c_size_t(_alignment(nbytes)), ctypes.c_size_t(nbytes)) == 0:
            self._words[1] = nbytes
            _use_huge_pages(self._words[0] or 0, nbytes)

    def __del__(self, pointer: type[ctypes.c_void_p] = ctypes.c_void_p) -> None:
        self._free(pointer(self._words[0]))
