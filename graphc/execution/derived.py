"""Keeps what is derived from a graph's constants in the cache, without those constants.

An array that lies inside one of them is stored as its place there. The key has to hold their digests.
"""

import bisect
import io
import pickle
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from graphc.ir import Array, DType, Literal, Shape
from graphc.ir.attrs import in_memory_order

from . import weight_cache

_LEAST_SOURCE_BYTES = 4096


def write(key: str, value: object, sources: Iterable[Literal]) -> None:
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(head := io.BytesIO(), sources, buffers).dump(value)
    weight_cache.write(key, head.getvalue(), [buffer.raw() for buffer in buffers])


def read(key: str, sources: Iterable[Literal]) -> Any:
    """None if there is no entry."""
    entry = weight_cache.read(key)
    return entry and _Unpickler(*entry, sources).load()


def _bytes_of(source: Literal) -> Array:
    return in_memory_order(source.array)[0]


def _inside(digest: bytes, *place: object) -> Array:
    raise AssertionError("the unpickler stands in for this")


def _from_bytes(data: Any, dtype: DType, shape: Shape, order: Shape) -> Array:
    return np.ndarray([shape[axis] for axis in order], dtype, data).transpose(np.argsort(order))


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, sources: Iterable[Literal], buffers: list[pickle.PickleBuffer]) -> None:
        super().__init__(file, 5, buffer_callback=buffers.append)
        large = ((byte_bounds(x.array), x) for x in sources if x.array.nbytes >= _LEAST_SOURCE_BYTES)
        self._sources = sorted((bounds, x.digest) for bounds, x in large if byte_bounds(_bytes_of(x)) == bounds)

    def reducer_override(self, array: Any) -> Any:
        if type(array) is not np.ndarray or array.size <= 1:
            return NotImplemented
        low, high = byte_bounds(array)
        if before := bisect.bisect(self._sources, low, key=lambda source: source[0][0]):
            (start, stop), digest = self._sources[before - 1]
            if high <= stop:
                return _inside, (digest, array.ctypes.data - start, array.dtype, array.shape, array.strides)
        data, order = in_memory_order(array)
        return _from_bytes, (pickle.PickleBuffer(data.data), array.dtype, array.shape, order)


class _Unpickler(pickle.Unpickler):
    def __init__(self, head: bytes, buffers: Iterable[Any], sources: Iterable[Literal]) -> None:
        super().__init__(io.BytesIO(head), buffers=buffers)
        self._sources = {source.digest: source for source in sources}

    def find_class(self, module: str, name: str) -> Any:
        return self._inside if (module, name) == (__name__, _inside.__name__) else super().find_class(module, name)

    def _inside(self, digest: bytes, offset: int, dtype: DType, shape: Shape, strides: Shape) -> Array:
        return np.ndarray(shape, dtype, _bytes_of(self._sources[digest]), offset, strides)
