"""Composes views into one index of the array beneath them, so that `m[i][j] = v` writes an element and not a row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc import ops
from graphc.ir import INT64, Node, Shape
from graphc.ir.sizes import Dim, is_open, same, structurally
from graphc.ops.views import inverse_permutation

_FEW_ELEMENTS = 16


class _Axis(NamedTuple):
    start: Dim
    size: Dim
    step: int = 1
    picked: Node | None = None
    """The one position that is taken, if that is a value."""

    def positions(self) -> Node:
        if self.picked is not None:
            return self.picked
        return ops.weak_as(self.start, INT64) if self.size == 1 else ops.iota(size=self.size) * self.step + self.start


class Address:
    """Where the elements of a view lie in an array of the shape `whole`."""

    def __init__(self, whole: Shape) -> None:
        self._whole, self._shape = whole, whole
        self._axes = [_Axis(0, size) for size in whole]
        self._sources: list[int | None] = list(range(len(whole)))
        """For each axis of the view, the array's. A new one has none."""

    @staticmethod
    @structurally()
    def of_last_steps(chain: Sequence[Node]) -> tuple[int, Address | None]:
        """With how many steps it leaves out. There is one only if the view's place is an open size or a value."""
        first = max((at + 1 for at, step in enumerate(chain) if not _composes(step)), default=0)
        moves = (x.op is ops.gather or (x.op is ops.slice and is_open(*x.attrs.starts)) for x in chain[first:])
        picks = sum(step.op in (ops.gather, ops.slice, ops.transpose) for step in chain[first:])
        if picks < 2 or not any(moves):
            return len(chain), None
        address = Address(chain[first].operands[0].shape)
        for step in chain[first:]:
            if not address._follow(step):
                return len(chain), None
        return first, address

    def _follow(self, step: Node) -> bool:
        sources, axes = self._sources, self._axes
        if step.op is ops.transpose:
            self._sources = [sources[axis] for axis in step.attrs.axes]
        elif step.op is ops.reshape:
            long = (source for source, size in zip(sources, self._shape) if size != 1)
            self._sources = [None if size == 1 else next(long) for size in step.shape]
        elif step.op is ops.slice:
            for source, start, size, jump in zip(sources, step.attrs.starts, step.shape, step.attrs.steps):
                if source is not None:
                    axes[source] = _Axis(axes[source].start + start * axes[source].step, size, axes[source].step * jump)
                elif size != 1:
                    return False
        else:
            for index in step.operands[1:]:
                if (source := sources.pop(step.attrs.axis)) is None:
                    return False
                axes[source] = _Axis(0, 1, 1, index if self._is_whole(source) else _position(axes[source], index))
        self._shape = step.shape
        return True

    def _is_whole(self, axis: int) -> bool:
        return self._axes[axis].picked is None and same(self._axes[axis][:3], (0, self._whole[axis], 1))

    @property
    def _order(self) -> list[int]:
        """The array's axes, as the view has them."""
        kept = [source for source in self._sources if source is not None]
        return kept if kept == sorted(kept) else [*kept, *(a for a in range(len(self._axes)) if a not in kept)]

    @property
    def _is_computed(self) -> bool:
        return any(axis.picked is not None for axis in self._axes)

    @property
    def reads_directly(self) -> bool:
        """A long part of a computed row is better sliced than gathered."""
        return not self._is_computed or (not is_open(*self._shape) and max(self._shape, default=1) <= _FEW_ELEMENTS)

    @structurally()
    def read(self, x: Node) -> Node:
        starts, sizes, steps, _ = zip(*self._axes)
        if self._is_computed:
            axis, indices = self._indices()
            part = ops.gather(x, *indices, axis=axis)
        else:
            part = ops.slice(x, starts=starts, sizes=sizes, steps=steps)
        if (order := self._order) != sorted(order):
            part = ops.transpose(ops.reshape_to(part, sizes), axes=order)
        return ops.reshape_to(part, self._shape)

    @structurally()
    def written(self, x: Node, value: Node) -> Node:
        starts, sizes, steps, _ = zip(*self._axes)
        if (order := self._order) != sorted(order):
            value = ops.transpose(ops.reshape_to(value, [sizes[a] for a in order]), axes=inverse_permutation(order))
        if not self._is_computed:
            return ops.update_slice(x, ops.reshape_to(value, sizes), starts=starts, steps=steps)
        axis, indices = self._indices()
        return ops.scatter(x, ops.reshape_to(value, ops.gather(x, *indices, axis=axis).shape), *indices, axis=axis)

    def _indices(self) -> tuple[int, list[Node]]:
        """For the axes from the first that is not whole to the last."""
        cut = [axis for axis in range(len(self._axes)) if not self._is_whole(axis)]
        indices = [axis.positions() for axis in self._axes[cut[0] : cut[-1] + 1]]
        long = [index for index in indices if index.ndim]
        return cut[0], [ops.along_axis(x, long.index(x), len(long)) if x.ndim else x for x in indices]


def _composes(step: Node) -> bool:
    if step.op is ops.reshape:
        return same(*([size for size in x.shape if size != 1] for x in (step, step.operands[0])))
    return step.op in (ops.slice, ops.transpose, ops.gather) and step.size != 0


def _position(axis: _Axis, index: Node) -> Node:
    index = ops.astype(ops.check_index(index, size=axis.size), INT64)
    return ops.where(index < 0, index + axis.size, index) * axis.step + axis.start
