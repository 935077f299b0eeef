"""Sections of arrays: the positions that a slice reads or an update writes, and what can be proved of two of them."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from graphc import ops
from graphc.ir import Node
from graphc.ir.sizes import Dim, Symbol, proved, substitute, symbols_of

_MAX_UPDATES_SKIPPED = 64


class Span(NamedTuple):
    """The positions along one axis."""

    start: Dim
    size: Dim
    step: int = 1

    @property
    def stop(self) -> Dim:
        return self.start + self.size * self.step

    @property
    def lowest(self) -> Dim:
        return self.start if self.step > 0 else self.stop - self.step

    @property
    def highest(self) -> Dim:
        return self.stop - self.step if self.step > 0 else self.start

    def within(self, other: "Span") -> "Span | None":
        """As positions of `other`, if it is certain to have them all."""
        step = other.step if self.size == 1 else self.step
        is_aligned = step % other.step == 0 and (self.start - other.start) % other.step == 0
        if not (is_aligned and proved(other.lowest <= self.lowest) and proved(self.highest <= other.highest)):
            return None
        return Span((self.start - other.start) // other.step, self.size, step // other.step)

    def avoids(self, other: "Span") -> bool:
        return proved(self.highest < other.lowest) or proved(other.highest < self.lowest)


Section: TypeAlias = tuple[Span, ...]


def section_of(node: Node) -> Section:
    """Of a `slice` or an `update_slice`."""
    sizes = node.shape if node.op is ops.slice else node.operands[1].shape
    return tuple(map(Span, node.attrs.starts, sizes, node.attrs.steps))


def are_apart(a: Section, b: Section) -> bool:
    return any(map(Span.avoids, a, b))


def symbols_in_section(section: Section) -> frozenset[Symbol]:
    return symbols_of(*(size for span in section for size in span))


def substituted(section: Section, values: Mapping[Symbol, Dim]) -> Section:
    return tuple(Span(substitute(start, values), substitute(size, values), step) for start, size, step in section)


def sliced(x: Node, section: Section) -> Node:
    starts, sizes, steps = ([span[field] for span in section] for field in range(3))
    return ops.slice(x, starts=starts, sizes=sizes, steps=steps)


def updated(x: Node, section: Section, piece: Node) -> Node:
    return ops.update_slice(x, piece, starts=[span.start for span in section], steps=[span.step for span in section])


def read_within(x: Node, section: Section, place: Section) -> Node | None:
    """A section of an array in which `x` lies at `place`, as a slice of `x`, if it is all inside it."""
    inner = tuple(found for found in map(Span.within, section, place) if found is not None)
    return sliced(x, inner) if len(inner) == len(section) else None


def last_write(x: Node, section: Section) -> tuple[Node, Node | None]:
    """The array as it was after the last update that may touch the section; and what that put there, if it is known."""
    for _ in range(_MAX_UPDATES_SKIPPED):
        if x.op is not ops.update_slice or not x.operands[1].size:
            break
        if (written := read_within(x.operands[1], section, section_of(x))) is not None:
            return x, written
        if not are_apart(section, section_of(x)):
            break
        x = x.operands[0]
    return x, None


def forwarded_read(x: Node, section: Section) -> Node:
    version, written = last_write(x, section)
    return sliced(version, section) if written is None else written


def versions_of(x: Node) -> list[Node]:
    """The array that `x` is a series of updates of, and then the result of each."""
    versions = [x]
    while versions[-1].op is ops.update_slice:
        versions.append(versions[-1].operands[0])
    return versions[::-1]
