"""What a back end can report about where a call spends its time."""

from typing import NamedTuple

from graphc.ir import Node


class KernelProfile(NamedTuple):
    node: Node | None
    """The node of the optimized graph that it works for. One node may take several kernels."""
    seconds: float
    flops: float
    """The arithmetic that it really does, which for Winograd's algorithm is less than the op's definition has."""
    bytes: float
    """The size of the buffers that it reads and writes."""
    parallel: bool
    schedule: str = ""


class KernelListing(NamedTuple):
    node: Node | None
    """As in `KernelProfile`. None for one that only copies a value to an output."""
    schedule: str
    loops: str
    parallel: bool = False
    """Whether it may be given threads. A schedule that has tasks runs on one if the work is too little."""
    purpose: str = ""
    """For one that computes nothing, such as "a check"."""


class Limits(NamedTuple):
    """Measured: float32 multiply-adds in registers, and reads from the cache and from memory."""

    cpu: str
    threads: int
    flops_on_one_core: float
    flops: float
    cache_bytes_per_second: float
    memory_bytes_per_second: float


class Profile(NamedTuple):
    kernels: list[KernelProfile]
    arena_bytes: int
    limits: Limits
