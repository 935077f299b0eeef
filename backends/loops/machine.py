"""What schedules need to know about the machine."""

from dataclasses import dataclass

from graphc.ir import DType

CACHE_LINE = 64


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    registers: int
    """How many vector registers there are."""

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize
