"""All that fusion, Winograd and the schedules know of a machine. Change one with `dataclasses.replace`."""

import math
from dataclasses import dataclass

from graphc.ir import DType

from .dots import DOTS, Dot


@dataclass(frozen=True)
class Caches:
    """The bytes that one core can count on. They are the least among current CPUs, and not the host's own."""

    line: int = 64
    first: int = 32 * 1024
    second: int = 256 * 1024
    last: int = 1024 * 1024
    stack: int = 256 * 1024
    """What a kernel may take of a thread's stack."""


@dataclass(frozen=True)
class Costs:
    """Times are in cycles, unless a field says otherwise."""

    issue_width: int = 2
    fma_ports: int = 2
    load_ports: int = 2
    fma_latency: int = 4
    index_division: int = 3
    tile_setup: int = 10
    horizontal_reduction: int = 12
    packed_vector: int = 10
    near_split_load: float = 0.75
    far_split_load: float = 2.5
    """What a vector that lies in two cache lines costs more, from the first level and from beyond; on Ice Lake."""

    divisible_kernel: int = 500
    """A kernel with less work is never cut into tasks."""
    parallel_kernel: int = 8000
    """One with less is done sooner than another thread could help with it."""
    migration_bytes: int = 4096
    """Moving this much between cores costs more than a barrier."""
    reduction_chunk: int = 4000
    stolen_piece: int = 6000
    """The least work that is worth taking over from another thread."""

    small_kernel_elements: int = 1024
    """Starting a kernel takes as long as working on these."""
    serial_kernel_elements: int = 32768

    winograd_transform: float = 18
    streamed_byte: float = 2.5
    winograd_kernels: float = 60_000
    """In multiply-adds of a register tile: a value through a transform; a byte of weights from beyond the cache (set
    high, since transformed weights also cost memory and start-up); and starting the two extra kernels."""


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The part of a target that graph passes use. It needs no LLVM to find out."""

    caches: Caches = Caches()
    costs: Costs = Costs()


@dataclass(frozen=True)
class Target(Tuning):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    has_masks: bool
    """Whether loads and stores of some lanes are as fast as those of all."""
    has_fma: bool
    converts_float16: bool
    dots: tuple[str, ...] = ()
    """The names of its dot instructions, on vectors of the full width."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def masks(self, dtype: DType) -> bool:
        """Whether it has instructions at all to load and store some lanes of this dtype."""
        return self.has_masks or (self.is_x86 and self.vector_bytes >= 32 and dtype.itemsize >= 4)

    def dot_for(self, right: DType, magnitude: float = math.inf) -> Dot | None:
        """The fastest that is exact for a right side of this dtype, whose values are no larger."""
        fitting = (dot for dot in DOTS if dot.right_name == right.name and magnitude <= (dot.limit or math.inf))
        return next((dot for dot in fitting if dot.name in self.dots), None)

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize
