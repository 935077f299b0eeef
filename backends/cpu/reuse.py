"""Writes a kernel once for all the places, such as the layers of a network, that differ only in their buffers."""

import dataclasses
from collections.abc import Callable, Hashable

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


class KernelMemo:
    def __init__(self) -> None:
        self._written: dict[Hashable, tuple[list[Buffer], list[Launch]]] = {}

    def launches(self, write: Callable[..., list[Launch]], *description: object) -> list[Launch]:
        """The result of `write(*description)`, or of an earlier call like it, moved to these buffers."""
        shape = _Shape()
        key = write, shape.of(description), current_assumptions()
        if key not in self._written:
            self._written[key] = shape.buffers, write(*description)
        buffers, launches = self._written[key]
        moved = dict(zip(buffers, shape.buffers))
        for launch in launches:
            moved |= {own: Buffer(Space.ARENA, own.nbytes) for own in launch.buffers if own not in moved}
        return [dataclasses.replace(launch, buffers=[moved[own] for own in launch.buffers]) for launch in launches]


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
