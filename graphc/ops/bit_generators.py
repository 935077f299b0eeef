"""The states of NumPy's generators, as vectors of words.

A state is the part of a generator's C struct that follows its pointers, so a call reads and writes it where it lies,
and NumPy's C functions can work on a copy of it.
"""

import ctypes
import functools
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from graphc.errors import UnsupportedError
from graphc.ir import Array, DType, TensorType

WORD: DType = np.dtype(np.uint64)
SPARE = TensorType(WORD, (2,))
"""What a `RandomState` keeps besides: whether it has a Gaussian left from its last pair, and that one's bits."""


class StateLayout(NamedTuple):
    words: int
    seeded: slice
    """The words that may hold any bits."""
    pointers: tuple[int, ...] = ()
    """The words of the state that the pointers in front of it lead to."""
    cursor: tuple[int, int] | None = None
    """The word that counts how much of a buffer is used up, and that buffer's length."""

    @property
    def type(self) -> TensorType:
        return TensorType(WORD, (self.words,))


STATE_LAYOUTS = {
    **dict.fromkeys(["PCG64", "PCG64DXSM"], StateLayout(6, slice(2, 4), pointers=(2,))),
    "MT19937": StateLayout(313, slice(0, 312), cursor=(312, 624)),
    "Philox": StateLayout(12, slice(6, 8), pointers=(8, 6), cursor=(0, 4)),
    "SFC64": StateLayout(5, slice(0, 3)),
}


class Words(NamedTuple):
    """Where the objects of one class hold a state."""

    holder: type
    offset: int
    type: TensorType

    def of(self, holder: object) -> Array:
        """An array over that memory, which keeps the object alive."""
        if type(holder) is not self.holder:
            raise TypeError(f"a {type(holder).__name__} is no {self.holder.__name__}")
        memory = {"data": (id(holder) + self.offset, False), "shape": self.type.shape, "typestr": WORD.str}
        return np.asarray(SimpleNamespace(__array_interface__=memory | {"version": 3}, holder=holder))


@functools.cache
def state_words(bits: str) -> Words:
    kind, layout = getattr(np.random, bits), STATE_LAYOUTS[bits]
    probe = kind(0)
    start = probe.ctypes.state_address + WORD.itemsize * len(layout.pointers)
    words = Words(kind, start - id(probe), layout.type)
    if words.offset + layout.type.nbytes != kind.__basicsize__:
        raise _unknown_layout(kind)
    pointers = (ctypes.c_void_p * len(layout.pointers)).from_address(probe.ctypes.state_address)
    if list(pointers) != [start + WORD.itemsize * word for word in layout.pointers]:
        raise _unknown_layout(kind)
    return words


@functools.cache
def spare_words() -> Words:
    kind = np.random.RandomState
    probe = kind(0)
    probe.standard_normal()
    spare = np.uint64(1).tobytes() + np.float64(probe.get_state(legacy=False)["gauss"]).tobytes()
    if (offset := ctypes.string_at(id(probe), kind.__basicsize__).find(spare)) < 0:
        raise _unknown_layout(kind)
    return Words(kind, offset, SPARE)


def _unknown_layout(kind: type) -> UnsupportedError:
    return UnsupportedError(f"graphc cannot read the state of a {kind.__name__} in this build of NumPy")


def generator_at(bits: str, state: Array, spare: Array | None = None) -> tuple[Any, list[Array]]:
    """A new generator, a `RandomState` if there is a spare, and the arrays over its state."""
    source = getattr(np.random, bits)(0)
    generator = np.random.Generator(source) if spare is None else np.random.RandomState(source)
    arrays = [state_words(bits).of(source), *([] if spare is None else [spare_words().of(generator)])]
    for array, words in zip(arrays, (state, spare)):
        array[...] = words
    if cursor := STATE_LAYOUTS[bits].cursor:
        arrays[0][cursor[0]] = min(int(state[cursor[0]]) & 0xFFFF_FFFF, cursor[1])
    return generator, arrays
