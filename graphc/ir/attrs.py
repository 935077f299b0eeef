"""A node's attributes: frozen, hashable, and compared by their bits."""

import struct
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import xxhash

from .dtypes import Array, as_dtype

T = TypeVar("T")

_HASHED_ELEMENTS = 64


class Literal:
    """An array that never changes. Two are equal when their dtypes, shapes and bits are."""

    __slots__ = ("_digest", "array")

    def __init__(self, array: Array) -> None:
        """Takes `array` without a copy, so nothing may write to it afterwards."""
        self.array: Array = array.astype(as_dtype(array.dtype), copy=False).view()
        self.array.flags.writeable = False

    @property
    def digest(self) -> bytes:
        """Stands for its bits and the order in which they lie, in any process."""
        if not hasattr(self, "_digest"):
            (data, order), shape = in_memory_order(self.array), self.array.shape
            layout = self.array.dtype, shape, [axis for axis in order if shape[axis] > 1]
            self._digest: bytes = xxhash.xxh3_128_digest(repr(layout).encode() + xxhash.xxh3_128_digest(data.data))
        return self._digest

    def __reduce__(self) -> tuple[object, ...]:
        return Literal, (self.array,)

    def __hash__(self) -> int:
        return hash((self.array.shape, self.array.flat[:_HASHED_ELEMENTS].tobytes()))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Literal) and same_bits(self.array, other.array))


def in_memory_order(array: Array) -> tuple[Array, list[int]]:
    """Its bytes, which are a copy only if it has gaps, and its axes from the outermost."""
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    return array.transpose(order).ravel().view(np.uint8), order


def same_bits(a: Array, b: Array) -> bool:
    if a.dtype.kind == "c":
        return a.dtype == b.dtype and same_bits(a.real, b.real) and same_bits(a.imag, b.imag)
    bits = f"u{a.itemsize}"
    return a.dtype == b.dtype and a.shape == b.shape and np.array_equal(a.view(bits), b.view(bits))


class Attrs(Mapping[str, Any]):
    """Read as `attrs.axis`, or unpack as `**attrs`."""

    __slots__ = ("__dict__", "_facts")

    def __new__(cls, values: object = None) -> "Attrs":
        object.__setattr__(self := super().__new__(cls), "_facts", {})
        return self

    def __init__(self, values: Mapping[str, object]) -> None:
        self.__dict__.update({name: _frozen(value) for name, value in values.items()})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"no attribute {name!r}; there are: {', '.join(self) or 'none'}")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("attributes are frozen; build a new node")

    def __reduce__(self) -> tuple[object, ...]:
        return Attrs, (self.__dict__,)

    def _derived(self, find: Callable[["Attrs"], T]) -> T:
        """`find(self)`, which is worked out once."""
        if find not in self._facts:
            self._facts[find] = find(self)
        return self._facts[find]

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def __len__(self) -> int:
        return len(self.__dict__)

    def __hash__(self) -> int:
        return hash(self._derived(Attrs._key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attrs) and self._derived(Attrs._key) == other._derived(Attrs._key)

    def __repr__(self) -> str:
        return f"Attrs({self.__dict__})"

    def _key(self) -> Hashable:
        return tuple((name, _exact(value)) for name, value in self.__dict__.items())


def _frozen(value: object) -> object:
    if isinstance(value, list | tuple | range):
        return tuple(map(_frozen, value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, type) and issubclass(value, np.generic):
        return as_dtype(value)
    return Literal(value) if isinstance(value, np.ndarray) else value


def _exact(value: object) -> Hashable:
    """Tells 0.0 from -0.0, and lets a NaN equal itself."""
    if isinstance(value, tuple):
        return tuple(map(_exact, value))
    return struct.pack("d", value) if isinstance(value, float) else value
