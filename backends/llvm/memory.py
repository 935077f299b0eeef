"""Memory that native code holds addresses of."""

import ctypes

import numpy as np

from graphc.ir import Array, TensorType

from ..loops.arena import ALIGNMENT

libc = ctypes.CDLL(None)

_WORTH_ALIGNING = 256 * 1024


def address_of(array: Array) -> int:
    return array.__array_interface__["data"][0]


def aligned_bytes(nbytes: int) -> Array:
    spacious = np.zeros(nbytes + ALIGNMENT, np.uint8)
    start = -address_of(spacious) % ALIGNMENT
    return spacious[start : start + nbytes]


def stored(values: Array, type: TensorType) -> Array:
    """`values` without gaps, in the order of the type's format. A large array that is so already is not copied."""
    ordered = values.transpose(type.order)
    if ordered.flags.c_contiguous and (type.nbytes > _WORTH_ALIGNING or address_of(ordered) % ALIGNMENT == 0):
        return ordered
    copy = aligned_bytes(type.nbytes).view(type.dtype).reshape(ordered.shape)
    copy[...] = ordered
    return copy


class SpareWorkspace:
    """One word, in which the entry keeps an arena between calls. A concurrent call finds it empty and makes its own."""

    def __init__(self) -> None:
        self._word = ctypes.c_void_p()
        self._free = libc.free
        self.address = ctypes.addressof(self._word)

    def __del__(self) -> None:
        self._free(self._word)
