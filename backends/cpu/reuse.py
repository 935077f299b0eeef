"""Writes a kernel once for all the places, such as the layers of a network, that differ only in their buffers."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from graphc.ir import Op
from graphc.ir.sizes import current_assumptions
from graphc.target import Target
from graphc.target.dots import Dot

from ..kernels.formulas import Formula, walk
from ..kernels.nest import LoopBody
from ..loops.index import Index
from ..memory.regions import Buffer, Space
from ..memory.steps import Launch
from .schedules import TileSchedule

_NUMBERS = float, np.generic, np.ndarray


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
        self._numbers: dict[int, int] = {}

    def of(self, value: object) -> Hashable:
        if isinstance(value, Op | Target | TileSchedule | Dot):
            return value
        if isinstance(value, (list, tuple)):
            return tuple(map(self.of, value))
        if isinstance(value, Index):
            return value.constant, self.of(list(value.terms.items()))
        if (names := getattr(value, "__dataclass_fields__", None)) is None:
            return np.asarray(value).tobytes() if isinstance(value, _NUMBERS) else value
        if id(value) in self._numbers:
            return "again", self._numbers[id(value)]
        self._numbers[id(value)] = len(self._numbers)
        if isinstance(value, Buffer):
            self.buffers.append(value)
            return value.space is Space.LOCAL, value.nbytes, value.parent and self.of(value.root)
        # Listing a body's formulas parts first keeps this recursion shallow.
        parts: list[Formula] = list(walk(value.roots)) if isinstance(value, LoopBody) else []
        fields = [getattr(value, name) for name in names]
        return type(value).__name__, self.of(parts), self.of(fields)
