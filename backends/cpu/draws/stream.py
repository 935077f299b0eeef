"""A generator inside a kernel, in the form that NumPy's C functions take."""

import copy
import ctypes
import functools
from collections.abc import Callable

import numpy as np

from graphc.errors import UnsupportedError
from graphc.ir import FLOAT64, DType
from graphc.ops.bit_generators import STATE_LAYOUTS, WORD

from ...loops.builder import Variable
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
    """It takes its bits from NumPy's functions. A subclass works them out itself, which saves the calls."""

    def __init__(self, bits: str, before: list[Array], after: list[Array]) -> None:
        """Each list has a state, and any spare. A state that is in both is advanced where it lies."""
        self.builder = builder = after[0].start.builder
        self._bits, self._layout, self._after = bits, STATE_LAYOUTS[bits], after
        self._struct = self._state = after[0]
        if before[0] is not after[0]:
            # PCG64 needs its state at a multiple of 16 bytes.
            words = 1 + len(self._layout.pointers) + self._layout.words
            self._struct = Array(builder.scratch(WORD.itemsize * words), WORD).after(1)
            self._state = self._struct.after(len(self._layout.pointers))
        self._bitgen = Array(builder.scratch(POINTER.itemsize * (len(_SOURCES) + 2)), POINTER)
        self.legacy = len(before) > 1
        if self.legacy:
            self.has_spare = Variable(before[1][0].to(UINT32).differs(0))
            self.spare = Variable(before[1][1].bits_as(FLOAT64))
        self._load(before[0])

    def _load(self, state: Array) -> None:
        self._copy(state, self._state)
        self._link()
        if place := self._layout.cursor:  # NumPy reads wherever it points
            self._cursor = Array(self._state.after(place[0]).start, UINT32)
            self._cursor[0] = self.builder.least(self._cursor[0], place[1])

    def _store(self, state: Array) -> None:
        self._copy(self._state, state)

    def _copy(self, source: Array, destination: Array) -> None:
        """Word by word, as the generator writes them, or a wider load would wait for the stores."""
        for word in range(self._layout.words) if source is not destination else ():
            destination[word] = source[word]

    def _link(self) -> None:
        for position, word in enumerate(self._layout.pointers):
            Array(self._struct.start, POINTER)[position] = self._state.after(word).start
        self._bitgen[0] = self._struct.start
        for position, name in enumerate(_SOURCES, 1):
            self._bitgen[position] = _NUMPY.symbol(self.builder, f"{self._bits}.{name}")

    def close(self) -> None:
        self._store(self._after[0])
        if self.legacy:
            self._after[1][0], self._after[1][1] = self.has_spare.get().to(WORD), self.spare.get().bits_as(WORD)

    def modern(self) -> "Stream":
        """The same bits, under `Generator`'s distributions."""
        (stream := copy.copy(self)).legacy = False
        return stream

    def uint32(self) -> Value:
        return _NUMPY.call(self.builder, f"{self._bits}.next_uint32", self._struct.start, result=UINT32)

    def double(self) -> Value:
        """From 0 up to 1."""
        return _NUMPY.call(self.builder, f"{self._bits}.next_double", self._struct.start, result=FLOAT64)

    def numpy(self, name: str, *arguments: Value | int, result: DType = VOID) -> Value:
        """Calls `random_NAME` of `numpy/random/distributions.h`."""
        return _NUMPY.call(self.builder, f"random_{name}", self._bitgen.start, *arguments, result=result)

    def ziggurat(self, name: str) -> Value:
        """A standard normal or exponential."""
        return self.numpy(name, result=FLOAT64)


def either(condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """Only one of the two draws."""
    builder = condition.builder
    with builder.when(condition):
        result = Variable(then())
    with builder.otherwise():
        result.set(otherwise())
    return result.get()
