"""Views and in-place writes on top of immutable nodes: a view is a chain of view ops on a storage's node.

A write goes back down the chain and gives the storage a new node, on which every view then replays its own chain.
Strides are followed only to answer one question as NumPy does: whether a reshape gives a view or a copy.
"""

import functools
import itertools
from dataclasses import dataclass, field
from typing import Any

from graphc import ops
from graphc.errors import TraceError
from graphc.ir import Node, Shape
from graphc.ir.sizes import exact_quotient, hint, is_open, proved, same, structurally
from graphc.ir.types import dense_strides
from graphc.ops.views import inverse_permutation

from .addressing import Address

ages = itertools.count()

_PARTS = ops.real, ops.imag
_GAP = 1009
"""Stands for an unknown stride: no axes that are this far apart can be merged."""


@dataclass(eq=False)
class Storage:
    """The memory of one array, and of all views of it."""

    node: Node
    ordered: bool = True
    """Whether NumPy would surely have laid it out in C order."""
    written: bool = False
    relies_on_order: bool = False
    """Whether what it shares memory with was worked out from that order."""
    clobbered: bool = False
    """Whether one that it may alias has been written, so that its contents are unknown."""
    seen_elsewhere: bool = False
    """Whether another thread used the real array behind it."""
    was_python: bool = False
    """Whether it holds a narrow int, in the place of one that in some calls is Python's."""
    twin: tuple[Any, Any] | None = None
    """Likewise for a narrow float: whether it is Python's in this call, and what it then is."""
    must_alias: list["Storage"] = field(default_factory=list)
    """Those of the same array, passed under other names."""
    may_alias: list["Storage"] = field(default_factory=list)
    """Those that may or may not share its memory. They all hold this one list, and are in it."""
    age: int = field(default_factory=ages.__next__)

    @staticmethod
    def new(node: Node, ordered: bool = True) -> "Storage":
        """The storage of a result. With one axis there is only one order."""
        return Storage(node, ordered or len(_without_ones(node.shape)) < 2)

    def note_may_alias(self, other: "Storage") -> None:
        self.may_alias[:] = [*(self.may_alias or [self]), other]
        other.may_alias = self.may_alias


def uncertain_sharing() -> TraceError:
    return TraceError(
        "whether this array shares memory with another, of which one is written, depends on strides that a trace "
        "does not know; take a .copy() before the reshape, or the call, that made one from the other"
    )


class View:
    pending = False
    """Whether a mask has yet to be applied to what the storage holds."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.chain: tuple[Node, ...] = ()
        """View ops, and gathers at one index, from the storage outwards. Their first operands do not matter."""
        self.writeable = True
        self._strides: Shape | None = None
        self._follows_storage = True
        """Whether its strides follow from those of the storage."""
        self._cached: tuple[Node, Node] | None = None

    @property
    def shape(self) -> Shape:
        return (self.chain[-1] if self.chain else self.storage.node).shape

    def read(self) -> Node:
        if self.storage.clobbered:
            raise uncertain_sharing()
        if self._cached is None or self._cached[0] is not self.storage.node:
            steps, address = Address.of_last_steps(self.chain)
            if address and address.reads_directly:
                self._cached = self.storage.node, address.read(self._replayed(steps)[-1])
            else:
                self._cached = self.storage.node, self._replayed(len(self.chain))[-1]
        return self._cached[1]

    def write(self, value: Node) -> None:
        if not self.writeable:
            raise ValueError("assignment destination is read-only")
        steps, address = Address.of_last_steps(self.chain)
        outers = self._replayed(steps)
        value = address.written(outers[-1], value) if address else value
        for step, outer in zip(self.chain[:steps][::-1], outers[-2::-1]):
            if step.op is ops.reshape:
                value = ops.reshape(value, shape=outer.shape)
            elif step.op is ops.transpose:
                value = ops.transpose(value, axes=inverse_permutation(step.attrs.axes))
            elif step.op in _PARTS:
                value = ops.make_complex(*(value if part is step.op else part(outer) for part in _PARTS))
            elif step.op is ops.slice:
                value = ops.update_slice(outer, value, starts=step.attrs.starts, steps=step.attrs.steps)
            else:
                value = ops.scatter(outer, value, *step.operands[1:], axis=step.attrs.axis)
        same = self.storage, *self.storage.must_alias
        for storage in same:
            storage.node, storage.written = value, True
            for other in storage.may_alias:
                other.clobbered |= other not in same

    def through(self, result: Node, *, writeable: bool = True, gathers: bool = False) -> "View":
        """The view that gives `result`, if view ops made that from this view's present value; else a new array."""
        steps: list[Node] = []
        node, source, strides = result, self.read(), self.strides
        while node is not source:
            if node.op not in (ops.reshape, ops.transpose, ops.slice, ops.broadcast, *_PARTS, gathers and ops.gather):
                return View(Storage.new(result, ordered=False))
            steps.insert(0, node)
            node = node.operands[0]
        view = View(self.storage)
        view._follows_storage = self._follows_storage
        for step in steps:
            after = _strides_after(step, strides)
            view._follows_storage &= after is not None
            strides = _unknown_strides(step.shape) if after is None else after
        view.chain = functools.reduce(_extended, steps, self.chain)
        view.writeable = self.writeable and writeable and all(step.op is not ops.broadcast for step in steps)
        view._strides, view._cached = strides, None if view.moves else (self.storage.node, result)
        return view

    def reshaped(self, result: Node, *, needs_contiguity: bool) -> "View":
        """What NumPy makes of a reshape: a view where the strides allow one, and otherwise a copy."""
        if result.dtype != self.read().dtype:
            return View(Storage(result))
        if result is not self.read():  # in Fortran order, the reshape stands between transposes
            if result.op is ops.transpose:
                return self.reshaped(result.operands[0], needs_contiguity=needs_contiguity).through(result)
            if result.operands[0] is not self.read():
                return self.through(result.operands[0]).reshaped(result, needs_contiguity=needs_contiguity)
        self.storage.relies_on_order = True
        strides = _reshaped_strides(self.shape, self.strides, (result.size,) if needs_contiguity else result.shape)
        if proved(result.size < 2) or (same(strides or (), (1,)) if needs_contiguity else strides is not None):
            return self.through(result)
        copy = Storage(result, self._has_exact_strides or needs_contiguity, relies_on_order=True)
        if not self._has_exact_strides or is_open(*self.shape):  # with a size of 1 it may be a view
            self.storage.note_may_alias(copy)
        return View(copy)

    def laid_out(self, order: str) -> "View":
        """This view if it is contiguous in that order, C or F, and otherwise a copy that is."""
        turned = self._reversed() if order == "F" else self
        dense = turned.reshaped(turned.read(), needs_contiguity=True)
        return self if dense.storage is self.storage else dense._reversed() if order == "F" else dense

    def _reversed(self) -> "View":
        return self.through(ops.transpose(self.read(), axes=range(len(self.shape))[::-1]))

    @property
    def strides(self) -> Shape:
        """In elements."""
        if self._strides is None:
            self._strides = dense_strides(self.shape) if self.storage.ordered else _unknown_strides(self.shape)
        return self._strides

    @property
    @structurally()
    def ordered(self) -> bool:
        """Whether its axes lie in memory in their own order. NumPy's results inherit that order."""
        strides = [max(hint(stride), hint(-stride)) for size, stride in zip(self.shape, self.strides) if size != 1]
        return len(strides) < 2 or (self._has_exact_strides and strides == sorted(strides, reverse=True))

    @property
    def _has_exact_strides(self) -> bool:
        """Whether `strides` are the ones that NumPy's array would have."""
        return self.storage.ordered and self._follows_storage

    @property
    def moves(self) -> bool:
        """Whether it is a view of a view, and only a call can tell where."""
        return Address.of_last_steps(self.chain)[1] is not None

    def _replayed(self, steps: int) -> list[Node]:
        nodes = [self.storage.node]
        for step in self.chain[:steps]:
            nodes.append(step.copy_onto([nodes[-1], *step.operands[1:]]))
        return nodes


@structurally()
def _extended(chain: tuple[Node, ...], step: Node) -> tuple[Node, ...]:
    """Like steps merge, so that a loop such as `rest = rest[1:]` does not make every later write longer."""
    if not chain or chain[-1].op is not step.op or step.op is ops.gather or not step.size:
        return (*chain, step)
    last, attrs = chain[-1].attrs, dict(step.attrs)
    if step.op is ops.transpose:
        attrs["axes"] = [last.axes[axis] for axis in step.attrs.axes]
    elif step.op is ops.slice:
        attrs["starts"] = [a + b * jump for a, b, jump in zip(last.starts, step.attrs.starts, last.steps)]
        attrs["steps"] = [
            a * b if size not in (0, 1) else 1 for a, b, size in zip(last.steps, step.attrs.steps, step.shape)
        ]
    return (*chain[:-1], step.op(*chain[-1].operands, **attrs))


@structurally()
def _without_ones(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _unknown_strides(shape: Shape) -> Shape:
    return tuple(_GAP * stride for stride in dense_strides([_GAP * size for size in shape]))


@structurally()
def _strides_after(step: Node, strides: Shape) -> Shape | None:
    before = step.operands[0].shape
    if step.op is ops.reshape:
        return _reshaped_strides(before, strides, step.shape)
    if step.op is ops.transpose:
        return tuple(strides[axis] for axis in step.attrs.axes)
    if step.op is ops.slice:
        return tuple(stride * jump for stride, jump in zip(strides, step.attrs.steps))
    if step.op in _PARTS:
        return tuple(2 * stride for stride in strides)
    if step.op is ops.gather:
        return strides[: step.attrs.axis] + strides[step.attrs.axis + len(step.operands) - 1 :]
    return (0,) * (step.ndim - len(before)) + tuple(stride * (size != 1) for size, stride in zip(before, strides))


@structurally()
def _reshaped_strides(shape: Shape, strides: Shape, new: Shape) -> Shape | None:
    """None if an axis of the new shape would span elements that are not evenly spaced."""
    if 0 in shape:
        return dense_strides(new)
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides):
        if size != 1:
            runs.append((runs.pop()[0] * size if runs and runs[-1][1] == size * stride else size, stride))
    result: list[int] = []
    for size in reversed(new):
        length, stride = runs.pop() if runs else (1, 0)
        if (rest := exact_quotient(length, size)) is None:
            return None
        result.append(stride)
        if rest != 1:
            runs.append((rest, stride * size))
    return tuple(reversed(result))
