"""NumPy's indexing, for reading and for writing, on nodes. Tensors and traced arrays share it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, NamedTuple, SupportsIndex, TypeAlias, TypeGuard

import numpy as np

from graphc import ops
from graphc.errors import BoundsError, ShapeError
from graphc.ir import BOOL, INT64, Array, Node, Shape
from graphc.ir.sizes import (
    Dim,
    Size,
    as_dim,
    current_assumptions,
    is_open,
    proved,
    require,
    require_same,
    same,
)
from graphc.ops.indexing import bounds_error
from graphc.ops.sources import size_in
from graphc.ops.views import inverse_permutation

from ..recorder import is_tensor, recorder
from .nodes import as_node, holds_nodes, reshaped_early, surely_equal
from .registry import try_concrete

Entry: TypeAlias = "Node | Array | SupportsIndex | slice | EllipsisType | None"
"""One position of an index, once lists and constants have become arrays."""


@dataclass
class _Plan:
    """An index, split into a slice, a reshape, and then index arrays for some axes of that."""

    region: dict[str, Shape]
    shape: list[int]
    arrays: dict[int, Node]
    adjacent: bool

    @property
    def order(self) -> list[int]:
        """Index arrays that stand apart are brought to the front, where NumPy puts their result."""
        axes = range(len(self.shape))
        return list(axes) if self.adjacent else [*self.arrays, *(a for a in axes if a not in self.arrays)]

    @property
    def axis(self) -> int:
        return min(self.arrays) if self.adjacent else 0


def _entries(key: object) -> list[Entry]:
    """Lists become arrays, and a mask that is known becomes the positions that it selects."""
    entries: list[Entry] = []
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, ops.Weak):
            size = size_in(entry)
            entry = entry.node if size is None else size
        if isinstance(entry, Node) and (value := ops.value_of(entry)) is not None:
            entry = value
        if isinstance(entry, list | tuple | range) and not holds_nodes(entry):
            entry = np.asarray(entry) if len(entry) else np.zeros(0, np.intp)
        elif isinstance(entry, list | tuple):
            entry = as_node(entry)
        entries.append(np.asarray(entry) if isinstance(entry, bool | np.bool_) else entry)
    return entries


def _within(index: Size, size: Dim) -> bool:
    """Whether an index that a loop computes is sure to lie in its axis. That may take a guard on the caller's sizes."""
    assumptions = current_assumptions()
    if not (proved(index >= 0) or (proved(index < 0) and proved(index >= -size))):
        return False
    most = assumptions.facts.over_loops(index)
    return proved(index < size) or (is_open(most, size) and assumptions.can_guess(most, size) and bool(most < size))


def _is_mask(entry: Entry) -> TypeGuard[Node | Array]:
    return isinstance(entry, Node | np.ndarray) and entry.dtype == BOOL


def _axes_taken(entry: Entry) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if _is_mask(entry) else 1


def _spare_axes(entries: list[Entry], shape: Shape) -> int:
    """How many axes the ellipsis stands for. One is appended if there is none."""
    if sum(entry is ... for entry in entries) > 1:
        raise BoundsError("an index can only have a single ellipsis")
    spare = len(shape) - sum(map(_axes_taken, entries))
    if spare < 0:
        raise BoundsError(f"too many indices for an array of shape {list(shape)}")
    if not any(entry is ... for entry in entries):
        entries.append(...)
    return spare


def _misfit(mask: Node | Array, shape: Shape) -> BoundsError:
    return BoundsError(f"a mask of shape {list(mask.shape)} does not fit an array of shape {list(shape)}")


def _planned(shape: Shape, key: object) -> _Plan:
    entries = _entries(key)
    spare = _spare_axes(entries, shape)
    axis = 0
    for position, entry in enumerate(entries):
        if type(entry) is Size and not (current_assumptions().can_guess(entry) or _within(entry, shape[axis])):
            entries[position] = as_node(entry)
        axis += spare if entry is ... else _axes_taken(entry)
    advanced = any(isinstance(entry, Node | np.ndarray) for entry in entries)

    spans: list[tuple[Dim, Dim, int]] = []
    result: list[int] = []
    arrays: dict[int, Node] = {}
    positions = []

    def keep(key: slice, array: Node | Array | int | None = None) -> None:
        if array is not None:
            arrays[len(result)] = array if isinstance(array, Node) else as_node(array)
        spans.append(_span(shape[len(spans)], key))
        result.append(spans[-1][1])

    for position, entry in enumerate(entries):
        if entry is None:
            result.append(1)
        elif entry is ... or isinstance(entry, slice):
            for each in [slice(None)] * spare if entry is ... else [entry]:
                keep(each)
        elif _is_mask(entry):
            positions.append(position)
            if not require_same(entry.shape, shape[len(spans) : len(spans) + entry.ndim]):
                raise _misfit(entry, shape)
            if entry.ndim == 0:
                arrays[len(result)] = (
                    ops.flat_nonzero(as_node(entry))
                    if isinstance(entry, Node)
                    else ops.const(np.zeros(int(entry), np.intp))
                )
                result.append(1)
            for found in (
                () if not entry.ndim else true_positions(entry) if isinstance(entry, Node) else entry.nonzero()
            ):
                keep(slice(None), found)
        elif advanced:
            positions.append(position)
            keep(slice(None), entry if isinstance(entry, Node | np.ndarray) else _integer(entry))
        else:
            index, size = _integer(entry), shape[len(spans)]
            if not (require(index < size) and require(index >= -size)):
                raise bounds_error(index, size)
            spans.append((index + size if index < 0 else index, 1, 1))
    region = {name: tuple(span[i] for span in spans) for i, name in enumerate(("starts", "sizes", "steps"))}
    return _Plan(region, result, arrays, _are_adjacent(positions))


def _span(size: Dim, key: slice) -> tuple[Dim, Dim, int]:
    """The start, the count and the step. Bounds that are traced make the first two depend on values."""
    start, stop = map(_bound, (key.start, key.stop))
    if not isinstance(start, Node) and not isinstance(stop, Node):
        region = ops.region_of((size,), [slice(start, stop, key.step)])
        return region["starts"][0], region["sizes"][0], region["steps"][0]
    made, step = current_assumptions().sizes_from, range(0)[:: key.step].step
    if (size, start, stop, step) not in made:
        backwards = int(step < 0)

        def place(bound: Node | Dim | None, default: Dim) -> Node:
            if bound is None:
                return as_node(default)
            node = ops.astype(as_node(bound), INT64)
            return ops.where(node < 0, ops.maximum(node + size, -backwards), ops.minimum(node, size - backwards))

        first, last = place(start, size - 1 if backwards else 0), place(stop, -1 if backwards else size)
        count = (ops.maximum(first - last if backwards else last - first, 0) + (abs(step) - 1)) // abs(step)
        offset = 0 if start is None and not backwards else ops.size_from(first + backwards, size) - backwards
        made[size, start, stop, step] = offset, ops.size_from(count, size), step
    return made[size, start, stop, step]


def _bound(value: Any) -> Node | Dim | None:
    if not (hasattr(type(value), "_operand") or is_tensor(value)):
        return value
    if (size := size_in(operand := recorder().operand(value))) is not None and current_assumptions().can_guess(size):
        return size
    if size is not None and (proved(size >= 0) or proved(size < 0)):
        return size
    node = as_node(operand)
    if node.ndim or node.dtype.kind not in "iu":
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    known = try_concrete(node)
    return node if known is None else int(known)


def true_positions(mask: Node) -> list[Node]:
    """`np.nonzero`. Masks that are surely equal select one number of elements."""
    made, whole = current_assumptions().sizes_from, mask
    while whole.op is ops.reshape:
        (whole,) = whole.operands
    flat = next((found for key, found in made.items() if type(key) is _Mask and surely_equal(key.node, whole)), None)
    if flat is None:
        flat = made[_Mask(whole)] = ops.flat_nonzero(whole)
    quotients = (
        flat // math.prod(mask.shape[axis + 1 :]) if axis < mask.ndim - 1 else flat for axis in range(mask.ndim)
    )
    return [each % size if axis else each for axis, (each, size) in enumerate(zip(quotients, mask.shape))]


class _Mask(NamedTuple):
    node: Node


def _are_adjacent(positions: list[int]) -> bool:
    return not positions or positions[-1] - positions[0] == len(positions) - 1


def _integer(entry: Any) -> int:
    try:
        return as_dim(entry)
    except TypeError:
        raise BoundsError(
            f"only integers, slices, ..., None and integer or bool arrays are indices, not {entry!r}"
        ) from None


def _sliced(x: Node, plan: _Plan) -> Node:
    whole = same(plan.region["sizes"], x.shape) and min(plan.region["steps"], default=1) > 0
    return ops.reshape_to(x if whole else ops.slice(x, **plan.region), plan.shape)


def _permuted(x: Node, order: Sequence[int]) -> Node:
    return x if list(order) == sorted(order) else ops.transpose(x, axes=order)


def read(x: Node, key: object) -> Node:
    """`x[key]`. A basic index gives a chain of view ops."""
    plan = _planned(x.shape, key)
    part = _sliced(x, plan)
    if not plan.arrays:
        return part
    return ops.gather(_permuted(part, plan.order), *plan.arrays.values(), axis=plan.axis)


def write(x: Node, key: object, value: Node, mode: str = "set") -> Node:
    """`x` after `x[key] = value`. Other modes, as in `ops.scatter`, combine as `np.add.at` does."""
    if mode == "set" and (masked := masked_index(x.shape, key)) and masked.is_uniform(value):
        return masked.write(x, value)
    plan = _planned(x.shape, _with_fixed_steps(x.shape, key))
    part = _sliced(x, plan)
    if plan.arrays:
        part, indices = _permuted(part, plan.order), plan.arrays.values()
        updates = fitted(value, ops.gather(part, *indices, axis=plan.axis))
        part = ops.scatter(part, updates, *indices, axis=plan.axis, mode=mode)
        part = _permuted(part, inverse_permutation(plan.order))
    elif mode == "set":
        part = fitted(value, part)
    else:
        part = {"add": ops.add, "mul": ops.mul, "max": ops.maximum, "min": ops.minimum}[mode](part, fitted(value, part))
    starts, sizes, steps = (plan.region[name] for name in ("starts", "sizes", "steps"))
    if same(sizes, x.shape) and min(steps, default=1) > 0:
        return ops.reshape_to(part, sizes)
    return ops.update_slice(x, ops.reshape_to(part, sizes), starts=starts, steps=steps)


def _with_fixed_steps(shape: Shape, key: Any) -> object:
    """A first slice whose step only a call can tell, as in a sieve, becomes the positions that it selects."""
    first, *rest = key if isinstance(key, tuple) and key else (key,)
    if type(first) is not slice or not shape or not all(type(entry) is slice or entry is ... for entry in rest):
        return key
    step = _bound(first.step)
    if isinstance(step, Node):
        step = recorder().speculated(ops.astype(step, INT64), step > 0)
    elif type(step) is not Size or current_assumptions().can_guess(step) or not proved(step > 0):
        return key
    start, length, _ = _span(shape[0], slice(first.start, first.stop))
    count = ops.size_from((as_node(length) + (step - 1)) // step, shape[0])
    return ops.iota(size=count) * step + start, *rest


def _is_basic(entry: Entry) -> bool:
    """Whether it is a slice, an ellipsis, None or one integer."""
    if isinstance(entry, Node | np.ndarray):
        return entry.ndim == 0 and entry.dtype.kind in "iu"
    return entry is None or entry is ... or isinstance(entry, slice | int | np.integer | Size)


def axis_after(shape: Shape, key: object, axis: int) -> int | None:
    """Where an axis is in `x[key]`. None unless the index is basic, and leaves that axis as it is."""
    entries = _entries(key)
    if not all(map(_is_basic, entries)):
        return None
    spare = _spare_axes(entries, shape)
    entries = [each for entry in entries for each in ([slice(None)] * spare if entry is ... else [entry])]
    at = [position for position, entry in enumerate(entries) if entry is not None][axis]
    whole = isinstance(key := entries[at], slice) and key.start is key.stop is key.step is None
    return _axes_given(entries[:at], spare) if whole else None


def _axes_given(basic: list[Entry], spare: int) -> int:
    return sum(spare if entry is ... else entry is None or isinstance(entry, slice) for entry in basic)


class MaskedIndex(NamedTuple):
    """An index with one traced mask among basic entries. It is applied as if the mask selected everything."""

    mask: Node
    basic: tuple[Entry, ...]
    """The index, with whole slices for the mask."""
    before: int
    after: int
    """How many axes of `x[basic]` lie before those of the mask, and after them."""
    axis: int
    """The axis of the result that the mask gives."""

    @property
    def rank(self) -> int:
        return self.before + 1 + self.after

    def read(self, x: Node) -> Node:
        part = read(x, self.basic)
        shape = (*part.shape[: self.before], self.mask.size, *part.shape[part.ndim - self.after :])
        return ops.move_axis(ops.reshape_to(part, shape), self.before, self.axis)

    def is_uniform(self, value: Node) -> bool:
        """Whether assigning it gives the same to all that the mask selects."""
        return broadcasts_along(value.shape, self.axis - self.rank)

    def write(self, x: Node, value: Node) -> Node:
        """`value` is uniform, or has an entry for each element of the mask."""
        part, value = read(x, self.basic), _with_rank(value, self.rank)
        value = ops.move_axis(value, self.axis, self.before)
        spread = (1,) * self.mask.ndim if same(value.shape[self.before], 1) else self.mask.shape
        value = reshaped_early(value, (*value.shape[: self.before], *spread, *value.shape[self.before + 1 :]))
        chosen = ops.reshape_to(self.mask, self.mask.shape + (1,) * self.after)
        return write(x, self.basic, ops.where(chosen, fitted(value, part), part))


def masked_index(shape: Shape, key: object) -> MaskedIndex | None:
    entries = _entries(key)
    others = [position for position, entry in enumerate(entries) if not _is_basic(entry)]
    if len(others) != 1 or not isinstance(mask := entries[at := others[0]], Node) or mask.dtype != BOOL:
        return None
    spare = _spare_axes(entries, shape)
    first = sum(spare if entry is ... else _axes_taken(entry) for entry in entries[:at])
    if not require_same(shape[first : first + mask.ndim], mask.shape):
        raise _misfit(mask, shape)
    basic = (*entries[:at], *[slice(None)] * mask.ndim, *entries[at + 1 :])
    before, after = _axes_given(entries[:at], spare), _axes_given(entries[at + 1 :], spare)
    advanced = [position for position, entry in enumerate(entries) if not _axes_given([entry], 1)]
    return MaskedIndex(mask, basic, before, after, before if _are_adjacent(advanced) else 0)


def broadcasts_along(shape: Shape, axis: int) -> bool:
    """Whether an array broadcasts along an axis, counted from the end, whatever the length of that is."""
    return len(shape) < -axis or same(shape[axis], 1)


def _with_rank(value: Node, rank: int) -> Node:
    """An assignment adds or drops leading axes of size 1."""
    extra = max(value.ndim - rank, 0)
    if not all(require(size == 1) for size in value.shape[:extra]):
        raise ShapeError(f"cannot assign {value.type} to a place with {rank} axes")
    return ops.reshape_to(value, (1,) * (rank - value.ndim) + value.shape[extra:])


def fitted(value: Node, place: Node) -> Node:
    """`value` cast and broadcast as an assignment to `place` does it."""
    value = _with_rank(value, min(value.ndim, place.ndim))
    return ops.broadcast_to(ops.astype(value, place.dtype), place.shape)
