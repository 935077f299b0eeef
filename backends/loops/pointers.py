"""The interpreter's memory. A pointer knows its allocation and bounds; an allocation, which bytes are written."""

import ctypes
from dataclasses import dataclass, field
from typing import NamedTuple


class Fault(Exception):
    """Undefined behaviour. The interpreter adds the place, and raises an ExecutionError."""


@dataclass(eq=False)
class Allocation:
    name: str
    data: bytearray | memoryview
    written: bytearray
    """1 for each byte that holds a value."""
    read_only: bool = False
    pointers: dict[int, "Pointer"] = field(default_factory=dict)
    """Those stored in it, by address. Their bytes alone would not say where they came from."""


class Pointer(NamedTuple):
    """It may point anywhere, but reaches only the bytes of its allocation from `start` up to `stop`."""

    allocation: Allocation
    address: int
    start: int
    stop: int

    def plus(self, nbytes: int) -> "Pointer":
        return Pointer(self.allocation, self.address + nbytes, self.start, self.stop)

    def narrowed(self, nbytes: int) -> "Pointer":
        """The same address, from which only the next `nbytes` can be reached."""
        return self._replace(start=max(self.start, self.address), stop=min(self.stop, self.address + nbytes))

    def describe(self, nbytes: int) -> str:
        return f"bytes {self.address}..{self.address + nbytes} of {self.allocation.name}"

    def span(self, nbytes: int) -> slice:
        if not self.start <= self.address <= self.stop - nbytes:
            raise Fault(f"{self.describe(nbytes)} are out of its bounds, {self.start}..{self.stop}")
        return slice(self.address, self.address + nbytes)

    def read(self, nbytes: int) -> tuple[bytes, bytearray]:
        """The bytes, and which of them are written."""
        span = self.span(nbytes)
        return bytes(self.allocation.data[span]), self.allocation.written[span]

    def write(self, data: bytes) -> None:
        allocation, span = self.allocation, self.span(len(data))
        if allocation.read_only:
            raise Fault(f"{allocation.name} is read-only")
        allocation.data[span], allocation.written[span] = data, b"\1" * len(data)
        if allocation.pointers:
            for address in range(span.start - POINTER_BYTES + 1, span.stop):
                allocation.pointers.pop(address, None)

    def read_pointer(self) -> "Pointer":
        if (stored := self.allocation.pointers.get(self.span(POINTER_BYTES).start)) is None:
            raise Fault(f"{self.describe(POINTER_BYTES)} hold no pointer")
        return stored

    def write_pointer(self, pointer: "Pointer") -> None:
        self.write(pointer.bits().to_bytes(POINTER_BYTES, "little", signed=True))
        self.allocation.pointers[self.address] = pointer

    def bits(self) -> int:
        """The address in this process, so that a C function can follow it."""
        if self.allocation is NULL.allocation:
            return self.address
        return self.address + ctypes.addressof((ctypes.c_char * 0).from_buffer(self.allocation.data))

    def count_as_written(self) -> None:
        """After a C function had it: all from here on, and all that the pointers stored there reach."""
        pending, seen = [self], set[Pointer]()
        while pending:
            if (pointer := pending.pop()) not in seen:
                seen.add(pointer)
                allocation, start = pointer.allocation, max(pointer.start, pointer.address)
                allocation.written[start : pointer.stop] = b"\1" * (pointer.stop - start)
                pending += allocation.pointers.values()


def allocate(name: str, nbytes: int) -> Pointer:
    """Memory that is not yet written."""
    return Pointer(Allocation(name, bytearray(nbytes), bytearray(nbytes)), 0, 0, nbytes)


def read_only(name: str, data: bytes) -> Pointer:
    return Pointer(Allocation(name, bytearray(data), bytearray(b"\1" * len(data)), read_only=True), 0, 0, len(data))


POINTER_BYTES = 8
NULL = allocate("no allocation", 0)
