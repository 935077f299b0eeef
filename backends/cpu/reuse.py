"""Writes a kernel once for all the places, such as the layers of a network, that differ only in their buffers."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from graphc.ir import Op
from graphc.ir.sizes import current_assumptions
from graphc.target import Target
from graphc.target.dots import Dot

from ..kernels.formulas import walk
from ..kernels.nest import LoopBody
from ..loops.index import Index
from ..memory.regions import Buffer, Space
from ..memory.steps import Launch
from .schedules import TileSchedule


class Template(NamedTuple):
    """Launches without their buffers."""

    launches: list[Launch]
    places: list[list[int]]
    """Each one's buffers, by number: first those of the description, and then the temporaries."""
    temporaries: list[int]
    """Their sizes."""


class KernelCompiler:
    """Is given each kernel as soon as it is written. This one leaves them all in the module of `run`."""

    def compiled(self, launch: Launch) -> Launch:
        return launch

    def template(self, description: Hashable, write: Callable[[], Template]) -> Template:
        return write()


class KernelMemo:
    def __init__(self, compiler: KernelCompiler) -> None:
        self._compiler, self._templates = compiler, dict[Hashable, Template]()

    def launches(self, write: Callable[..., list[Launch]], *description: object) -> list[Launch]:
        """The result of `write(*description)`, or of an earlier call like it, moved to these buffers."""
        shape = _Shape()
        described = write.__qualname__, shape.of(description)

        def written() -> Template:
            launches = write(*description)
            buffers = dict.fromkeys([*shape.buffers, *(buffer for launch in launches for buffer in launch.buffers)])
            numbers = {buffer: number for number, buffer in enumerate(buffers)}
            return Template(
                [dataclasses.replace(self._compiler.compiled(launch), buffers=[]) for launch in launches],
                [[numbers[buffer] for buffer in launch.buffers] for launch in launches],
                [buffer.nbytes for buffer in list(buffers)[len(shape.buffers) :]],
            )

        if (template := self._templates.get(key := (described, current_assumptions()))) is None:
            template = self._templates[key] = self._compiler.template(described, written)
        buffers = [*shape.buffers, *(Buffer(Space.ARENA, nbytes) for nbytes in template.temporaries)]
        return [
            dataclasses.replace(launch, buffers=[buffers[number] for number in places])
            for launch, places in zip(template.launches, template.places)
        ]


class _Shape:
    """Describes an object, with whatever has an identity numbered in order of appearance."""

    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        self._numbers: dict[int, Hashable] = {}

    def of(self, value: Any) -> Hashable:
        kind: type = type(value)
        return self._numbers.get(id(value)) or _describer(kind)(self, value)

    def _itself(self, value: Hashable) -> Hashable:
        return value

    def _bits(self, number: float) -> Hashable:
        return np.asarray(number).tobytes()

    def _items(self, items: Iterable[object]) -> Hashable:
        return tuple(map(self.of, items))

    def _index(self, index: Index) -> Hashable:
        return index.constant, self._items(index.terms), tuple(index.terms.values())

    def _buffer(self, buffer: Buffer) -> Hashable:
        self._numbers[id(buffer)] = "again", len(self._numbers)
        self.buffers.append(buffer)
        return buffer.space is Space.LOCAL, buffer.nbytes, buffer.parent and self.of(buffer.root)

    def _record(self, record: Any) -> Hashable:
        self._numbers[id(record)] = "again", len(self._numbers)
        # Listing a body's formulas parts first keeps this recursion shallow.
        parts = self._items(walk(record.roots)) if type(record) is LoopBody else ()
        return type(record).__name__, parts, *[self.of(getattr(record, name)) for name in record.__dataclass_fields__]


@functools.cache
def _describer(kind: type) -> Callable[[_Shape, Any], Hashable]:
    if issubclass(kind, Op | Target | TileSchedule | Dot):
        return _Shape._itself
    if issubclass(kind, list | tuple):
        return _Shape._items
    if issubclass(kind, Index | Buffer):
        return _Shape._index if kind is Index else _Shape._buffer
    if dataclasses.is_dataclass(kind):
        return _Shape._record
    return _Shape._bits if issubclass(kind, float | np.generic | np.ndarray) else _Shape._itself
