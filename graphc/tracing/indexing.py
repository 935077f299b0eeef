"""NumPy's indexing, for reading and for writing, on nodes. Tensors and traced arrays share it."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import BoundsError, ShapeError, TraceError
from graphc.ir import BOOL, Node, Shape
from graphc.ops.indexing import bounds_error
from graphc.ops.views import inverse_permutation

from .nodes import as_node, holds_nodes


@dataclass
class _Selection:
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


def _entries(key: Any) -> list[Any]:
    """Lists become arrays, and a mask that is known becomes the positions that it selects."""
    entries: list[Any] = []
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, ops.Weak):
            entry = entry.node
        if isinstance(entry, Node) and (value := ops.value_of(entry)) is not None:
            entry = value
        if isinstance(entry, list | tuple | range) and not holds_nodes(entry):
            entry = np.asarray(entry) if len(entry) else np.zeros(0, np.intp)
        elif isinstance(entry, list | tuple):
            entry = as_node(entry)
        entries.append(np.asarray(entry) if isinstance(entry, bool | np.bool_) else entry)
    return entries


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Node | np.ndarray) and entry.dtype == BOOL


def _axes_taken(entry: Any) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if _is_mask(entry) else 1


def _select(shape: Shape, key: Any) -> _Selection:
    entries = _entries(key)
    if sum(entry is ... for entry in entries) > 1:
        raise BoundsError("an index can only have a single ellipsis")
    spare = len(shape) - sum(map(_axes_taken, entries))
    if spare < 0:
        raise BoundsError(f"too many indices for an array of shape {list(shape)}")
    if not any(entry is ... for entry in entries):
        entries.append(...)
    advanced = any(isinstance(entry, Node | np.ndarray) for entry in entries)

    slices: list[slice] = []
    result: list[int] = []
    arrays: dict[int, Node] = {}
    positions = []

    def keep(key: slice, array: Any = None) -> None:
        if array is not None:
            arrays[len(result)] = array if isinstance(array, Node) else ops.const(array)
        result.append(len(range(shape[len(slices)])[key]))
        slices.append(key)

    for position, entry in enumerate(entries):
        if entry is None:
            result.append(1)
        elif entry is ... or isinstance(entry, slice):
            for key in [slice(None)] * spare if entry is ... else [entry]:
                keep(key)
        elif _is_mask(entry):
            positions.append(position)
            if isinstance(entry, Node):
                raise TraceError(
                    "indexing with a traced mask gives a shape that depends on values; "
                    "use np.where(mask, x, 0), or assign a scalar with x[mask] = value"
                )
            if entry.shape != shape[len(slices) : len(slices) + entry.ndim]:
                raise BoundsError(f"a mask of shape {list(entry.shape)} does not fit an array of shape {list(shape)}")
            if entry.ndim == 0:
                arrays[len(result)] = ops.const(np.zeros(int(entry), np.intp))
                result.append(1)
            for found in entry.nonzero() if entry.ndim else ():
                keep(slice(None), found)
        elif advanced:
            positions.append(position)
            keep(slice(None), entry if isinstance(entry, Node | np.ndarray) else _integer(entry))
        else:
            index, size = _integer(entry), shape[len(slices)]
            if not -size <= index < size:
                raise bounds_error(index, size)
            slices.append(slice(index % size, index % size + 1))
    adjacent = not positions or positions[-1] - positions[0] == len(positions) - 1
    return _Selection(ops.region_of(shape, slices), result, arrays, adjacent)


def _integer(entry: Any) -> int:
    try:
        return operator.index(entry)
    except TypeError:
        raise BoundsError(
            f"only integers, slices, ..., None and integer or bool arrays are indices, not {entry!r}"
        ) from None


def _sliced(x: Node, selection: _Selection) -> Node:
    whole = selection.region["sizes"] == x.shape and min(selection.region["steps"], default=1) > 0
    return ops.reshape_to(x if whole else ops.slice(x, **selection.region), selection.shape)


def _permuted(x: Node, order: Any) -> Node:
    return x if list(order) == sorted(order) else ops.transpose(x, axes=order)


def read(x: Node, key: Any) -> Node:
    """`x[key]`. A basic index gives a chain of view ops."""
    selection = _select(x.shape, key)
    part = _sliced(x, selection)
    if not selection.arrays:
        return part
    return ops.gather(_permuted(part, selection.order), *selection.arrays.values(), axis=selection.axis)


def write(x: Node, key: Any, value: Node, mode: str = "set") -> Node:
    """`x` after `x[key] = value`. Other modes, as in `ops.scatter`, combine as `np.add.at` does."""
    if mode == "set" and (masked := write_masked(x, key, value)) is not None:
        return masked
    selection = _select(x.shape, key)
    part = _sliced(x, selection)
    if selection.arrays:
        part, indices = _permuted(part, selection.order), selection.arrays.values()
        updates = fitted(value, ops.gather(part, *indices, axis=selection.axis))
        part = ops.scatter(part, updates, *indices, axis=selection.axis, mode=mode)
        part = _permuted(part, inverse_permutation(selection.order))
    elif mode == "set":
        part = fitted(value, part)
    else:
        part = {"add": ops.add, "mul": ops.mul, "max": ops.maximum, "min": ops.minimum}[mode](part, fitted(value, part))
    starts, sizes, steps = (selection.region[name] for name in ("starts", "sizes", "steps"))
    if sizes == x.shape and min(steps, default=1) > 0:
        return ops.reshape_to(part, sizes)
    return ops.update_slice(x, ops.reshape_to(part, sizes), starts=starts, steps=steps)


def write_masked(x: Node, key: Any, value: Node) -> Node | None:
    """With one traced mask and a value that is the same for all that it selects, a write is a `where`."""
    entries = _entries(key)
    masks = [entry for entry in entries if isinstance(entry, Node) and entry.dtype == BOOL]
    if len(masks) != 1 or not all(e is masks[0] or e is ... or isinstance(e, slice) for e in entries):
        return None
    (mask,) = masks
    at = next(position for position, entry in enumerate(entries) if entry is mask)
    basic = (*entries[:at], *[slice(None)] * mask.ndim, *entries[at + 1 :])
    part = read(x, basic)
    after = len(entries) - at - 1 if any(e is ... for e in entries[:at]) else part.ndim - at - mask.ndim
    if part.shape[part.ndim - after - mask.ndim : part.ndim - after] != mask.shape:
        raise BoundsError(f"a mask of shape {list(mask.shape)} does not fit an array of shape {list(x.shape)}")
    if any(size != 1 for size in value.shape[: max(value.ndim - after, 0)]):
        return None
    value = ops.reshape_to(value, value.shape[max(value.ndim - after, 0) :])
    return write(x, basic, ops.where(ops.reshape_to(mask, mask.shape + (1,) * after), fitted(value, part), part))


def fitted(value: Node, place: Node) -> Node:
    """`value` cast and broadcast as an assignment to `place` does it."""
    extra = max(value.ndim - place.ndim, 0)
    if any(size != 1 for size in value.shape[:extra]):
        raise ShapeError(f"cannot assign {value.type} to a place of shape {list(place.shape)}")
    return ops.broadcast_to(ops.astype(ops.reshape_to(value, value.shape[extra:]), place.dtype), place.shape)
