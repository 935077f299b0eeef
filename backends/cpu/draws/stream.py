"""A generator inside a kernel, in the form that NumPy's C functions take."""

import copy
import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from graphc.errors import UnsupportedError
from graphc.ir import FLOAT64, INT64, DType
from graphc.ops.bit_generators import STATE_LAYOUTS, WORD

from ...loops.builder import Builder, Variable
from ...loops.foreign import foreign_library
from ...loops.ir import POINTER, VOID, Value

UINT32 = np.dtype(np.uint32)

_SOURCES = "next_uint64", "next_uint32", "next_double"
"""The functions of a `bitgen_t`, which follow the pointer to its state."""


def _address_of(name: str) -> int:
    bits, _, source = name.partition(".")
    try:
        function = getattr(getattr(np.random, bits)(0).ctypes, source) if source else _distributions()[name]
    except AttributeError:
        raise UnsupportedError(f"this build of NumPy does not export {name}, which native draws call") from None
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def _distributions() -> ctypes.CDLL:
    return ctypes.CDLL(np.random._generator.__file__)


_NUMPY = foreign_library("numpy_random", _address_of)


class Array:
    """Elements that lie side by side."""

    def __init__(self, start: Value, dtype: DType) -> None:
        self.start, self.dtype, self._builder = start, dtype, start.builder

    def __getitem__(self, position: int | Value) -> Value:
        return self._builder.load(self.after(position).start, self.dtype)

    def __setitem__(self, position: int | Value, value: Value | float) -> None:
        value = value if isinstance(value, Value) else self._builder.const(value, self.dtype)
        self._builder.store(self.after(position).start, value)

    def after(self, count: int | Value) -> "Array":
        return Array(self._builder.offset(self.start, count, self.dtype), self.dtype)


class Stream:
    def __init__(self, bits: str, struct: Value, spare: Array | None) -> None:
        self.builder, self.bits, self._struct = struct.builder, bits, struct
        self.legacy = spare is not None
        if spare is not None:
            self.has_spare = Variable(spare[0].to(UINT32).differs(0))
            self.spare = Variable(spare[1].bits_as(FLOAT64))
        self._bitgen = Array(self.builder.scratch(POINTER.itemsize * (len(_SOURCES) + 2)), POINTER)
        for position, pointer in enumerate([struct, *(_NUMPY.symbol(self.builder, f"{bits}.{f}") for f in _SOURCES)]):
            self._bitgen[position] = pointer

    def modern(self) -> "Stream":
        """The same bits, under `Generator`'s distributions."""
        (stream := copy.copy(self)).legacy = False
        return stream

    def double(self) -> Value:
        """From 0 up to 1."""
        return _NUMPY.call(self.builder, f"{self.bits}.next_double", self._struct, result=FLOAT64)

    def numpy(self, name: str, *arguments: Value | int, result: DType = VOID) -> Value:
        """Calls `random_NAME` of `numpy/random/distributions.h`."""
        return _NUMPY.call(self.builder, f"random_{name}", self._bitgen.start, *arguments, result=result)

    def up_to(self, last: Value) -> Value:
        return self.numpy("bounded_uint64", 0, last, 0, self.builder.int32(0), result=INT64)


@contextmanager
def streaming(builder: Builder, bits: str, before: list[Array], after: list[Array]) -> Iterator[Stream]:
    """Each list has a state, and any spare. A state that is in both is advanced where it lies."""
    layout, state = STATE_LAYOUTS[bits], after[0]
    struct = state.start
    if before[0] is not after[0]:
        # Word by word, as the generator writes them, or each load would wait for the stores. PCG aligns to 16 bytes.
        struct = builder.offset(builder.scratch(WORD.itemsize * (len(layout.pointers) + layout.words + 1)), 1, WORD)
        state = Array(struct, WORD).after(len(layout.pointers))
        for position, word in enumerate(layout.pointers):
            Array(struct, POINTER)[position] = state.after(word).start
        for word in range(layout.words):
            state[word] = before[0][word]
    if layout.cursor:  # NumPy reads wherever it points
        cursor = Array(state.after(layout.cursor[0]).start, UINT32)
        cursor[0] = builder.least(cursor[0], layout.cursor[1])
    stream = Stream(bits, struct, before[1] if before[1:] else None)
    yield stream
    for word in range(layout.words) if state is not after[0] else ():
        after[0][word] = state[word]
    if stream.legacy:
        after[1][0], after[1][1] = stream.has_spare.get().to(WORD), stream.spare.get().bits_as(WORD)
