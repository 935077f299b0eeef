"""Dot instructions: each adds to every lane of a total the products of a few narrow terms that lie in that lane."""

from typing import NamedTuple

from graphc.ir import FLOAT32, INT32, DType, as_dtype

_U8, _I8, _I16, _BF16 = "uint8", "int8", "int16", "bfloat16"  # by name, since the last is slow to load


class Dot(NamedTuple):
    name: str
    left_name: str
    right_name: str
    """As it is stored. One that is narrower than the left is widened in registers."""
    total: DType
    slots: int = 1
    """How many multiply-adds of floats it takes the place of, on their ports."""
    spare_registers: int = 0
    limit: int | None = None
    """The greatest magnitude on the right for which it is exact."""

    @property
    def left(self) -> DType:
        return as_dtype(self.left_name)

    @property
    def right(self) -> DType:
        return as_dtype(self.right_name)

    @property
    def terms(self) -> int:
        return self.total.itemsize // self.left.itemsize

    def __repr__(self) -> str:
        return self.name


DOTS = (
    Dot("vpdpbusd", _U8, _I8, INT32),
    Dot("sdot", _I8, _I8, INT32),
    Dot("vpmaddubsw", _U8, _I8, INT32, slots=2, spare_registers=2, limit=64),  # its sums of pairs saturate at 16 bits
    *(Dot("vpdpwssd", _I16, right, INT32) for right in (_I8, _I16)),
    *(Dot("pmaddwd", _I16, right, INT32, spare_registers=1) for right in (_I8, _I16)),
    *(Dot(name, _BF16, _BF16, FLOAT32) for name in ("vdpbf16ps", "bfdot")),
)
"""The fastest first."""
