"""`x[key]` and `x[key] = value` on a traced array: which results are views, and what a traced mask allows."""

from collections.abc import Iterator
from typing import NoReturn, TypeAlias

import numpy as np

from graphc import ops
from graphc.errors import TraceError
from graphc.ir import BOOL, INT64, Array, Node

from ..numpy import indexing
from ..numpy.creation import asarray
from ..numpy.nodes import DTypeLike, as_node
from ..numpy.registry import try_concrete
from ..recorder import current_recorder, is_tensor
from ..trees import leaves, map_leaves
from . import masks
from .array import Form, TracedArray, as_form, is_constant, is_traced, new_array, untraced
from .dispatch import call_numpy
from .masks import Selection
from .views import View

Entries: TypeAlias = tuple[object, ...]
"""An index as the user wrote it, always as a tuple."""


def get_item(x: TracedArray, key: object) -> object:
    if x._foreign:
        key, active = map_leaves(untraced, key), current_recorder.get()
        if active and any(map(is_traced, leaves(key))):
            return new_array(active, active.operand(x))[key]
        return untraced(x)[key]
    if x._form is not Form.ARRAY:  # a scalar has no memory to share
        x = as_form(x, Form.ARRAY)
    trace, entries = x._trace, _entries(key)
    with trace.step():
        if part := _part_of_selection(x, entries):
            return TracedArray(trace, part)
        if positions := _leading_selections(entries):
            whole = indexing.read(x._view.read(), _with_positions(x, positions, entries))
            return masks.select(trace, whole, positions[0].mask, 0)
        key = _on_nodes(x, entries)
        if masked := indexing.masked_index(x._view.shape, key):
            return masks.select(trace, masked.read(x._view.read()), masked.mask, masked.axis)
        result = indexing.read(x._view.read(), _with_concrete_masks(x, key))
        if result.ndim == 0 and not any(entry is ... for entry in entries):
            moving = _moving_part(x, entries, result)
            return new_array(trace, moving.read() if moving else result, Form.NUMPY_SCALAR)
        return TracedArray(trace, x._view.through(result, gathers=_gives_a_view(entries, result)))


def set_item(x: TracedArray, key: object, value: object) -> None:
    if x._foreign:
        untraced(x)[map_leaves(untraced, key)] = untraced(value)
        return
    entries = _entries(key)
    with x._trace.step():
        part = _part_of_selection(x, entries)
        if part and (node := _along(x, value, part.mask, part.from_end)) is not None:
            x._trace.note_write(part.storage)
            part.whole.write(indexing.fitted(node, part.whole.read()))
        elif moving := _moving_part(x, entries):
            TracedArray(x._trace, moving)._write(indexing.fitted(_value_for(x, value), moving.read()))
        else:
            x._write(_assigned(x, entries, value))


def _moving_part(x: TracedArray, entries: Entries, result: Node | None = None) -> View | None:
    """The view for a basic index, if it is to be addressed straight in the storage."""
    is_traced_index = any(map(is_traced, leaves([[e.start, e.stop] if type(e) is slice else e for e in entries])))
    if x._view.pending or not (x._view.chain or (is_traced_index and x.ndim > 1)) or not _is_basic(entries):
        return None
    if any(is_traced(entry) and (entry.ndim or entry.dtype == BOOL) for entry in entries) or any(
        map(is_tensor, entries)
    ):
        return None
    if any(type(entry) is slice and is_traced(entry.step) for entry in entries):
        return None
    result = indexing.read(x._view.read(), _on_nodes(x, entries)) if result is None else result
    view = x._view.through(result, gathers=_gives_a_view(entries, result))
    return view if view.storage is x._view.storage and view.moves else None


def _assigned(x: TracedArray, entries: Entries, value: object) -> Node:
    old = x._view.read()
    if positions := _leading_selections(entries):
        key, mask = _with_positions(x, positions, entries), positions[0].mask
        if (node := _along(x, value, mask, -indexing.read(old, key).ndim)) is not None:
            # What the mask leaves out goes to a spare row.
            size = old.shape[0]
            rows = ops.astype(ops.check_index(key[0], size=size), INT64) % size
            rows = ops.where(ops.reshape_to(mask, rows.shape), rows, size)
            longer = ops.pad(old, padding=[(0, 1), *[(0, 0)] * (old.ndim - 1)])
            return ops.slice_axis(indexing.write(longer, (rows, *key[1:]), node), 0, 0, size)
    key = _on_nodes(x, entries)
    masked = indexing.masked_index(old.shape, key)
    if masked and (node := _along(x, value, masked.mask, masked.axis - masked.rank)) is not None:
        return masked.write(old, node)
    return indexing.write(old, _with_concrete_masks(x, key), _value_for(x, value))


def _entries(key: object) -> Entries:
    return map_leaves(untraced, key if isinstance(key, tuple) else (key,))


def _on_nodes(x: TracedArray, entries: Entries) -> Entries:
    def entry(value: object) -> object:
        return value._value("") if type(value) is TracedArray and is_constant(value) else x._trace.operand(value)

    return map_leaves(entry, entries)


def _with_concrete_masks(x: TracedArray, key: Entries) -> Entries:
    """Puts in the values of traced masks that can be known, so that the shape that they decide is fixed."""

    def entry(value: object) -> object:
        is_mask = isinstance(value, Node | ops.Weak) and as_node(value).dtype == BOOL
        return known if is_mask and (known := try_concrete(as_node(value))) is not None else value

    return map_leaves(entry, key)


def _value_for(x: TracedArray, value: object) -> Node:
    return asarray(map_leaves(x._trace.operand, value), x.dtype)


def _is_basic(entries: Entries) -> bool:
    return not any(isinstance(entry, np.ndarray | list | tuple | range | bool | np.bool_) for entry in entries)


def _gives_a_view(entries: Entries, result: Node) -> bool:
    """Whether a gather comes from traced integers alone, which are basic indices to NumPy."""
    return _is_basic(entries) and result.op is ops.gather and all(index.ndim == 0 for index in result.operands[1:])


def _along(x: TracedArray, value: object, mask: Node, from_end: int) -> Node | None:
    """What to assign along the axis that `mask` selects from; None if that needs its length."""
    if (selection := masks.selection_of(value)) and selection.lines_up(mask, from_end):
        return selection.whole.read()
    node = _value_for(x, value)
    return node if indexing.broadcasts_along(node.shape, from_end) else None


def _part_of_selection(x: TracedArray, entries: Entries) -> Selection | None:
    """The view that an index gives if it leaves the selected axis alone, as in `points[inside][:, 0]`."""
    if (selection := masks.of_unknown_length(x)) is None or not _is_basic(entries):
        return None
    key = _on_nodes(x, entries)
    if not selection.pending or (axis := indexing.axis_after(selection.whole.shape, key, selection.axis)) is None:
        return None

    def index(view: View) -> View:
        result = indexing.read(view.read(), key)
        return view.through(result, gathers=_gives_a_view(entries, result))

    return selection.part(index, axis)


def _leading_selections(entries: Entries) -> list[Selection]:
    """The positions, selected by one mask, with which an index begins if the rest of it is basic."""
    found: list[Selection] = []
    for entry in entries:
        if (selection := masks.of_unknown_length(entry)) is None:
            break
        found.append(selection)
        if selection.storage.node.dtype.kind not in "iu" or selection.axis or not selection.lines_up(found[0].mask, -1):
            return []
    return found if _is_basic(entries[len(found) :]) else []


def _with_positions(x: TracedArray, positions: list[Selection], entries: Entries) -> Entries:
    return *(selection.filled(0) for selection in positions), *_on_nodes(x, entries[len(positions) :])


class Flat:
    """`x.flat`."""

    def __init__(self, array: TracedArray) -> None:
        self._array = array if array._form is Form.ARRAY else as_form(array, Form.ARRAY)
        self._rest = (self[position] for position in range(len(self)))

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[TracedArray]:
        return self

    def __next__(self) -> TracedArray:
        return next(self._rest)

    def __getitem__(self, key: object) -> TracedArray:
        return self.copy()[key]

    def __setitem__(self, key: object, value: object) -> None:
        positions = call_numpy(np.arange, (len(self),), {})[key]
        call_numpy(np.put, (self._array, positions, value.copy() if type(value) is Flat else value), {})

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> Array:
        return np.array(self.copy()._value("be used as an array through .flat; use .ravel()"), dtype, copy=copy)

    def __getattr__(self, name: str) -> NoReturn:
        if name not in ("base", "coords", "index"):
            raise AttributeError(f"'numpy.flatiter' object has no attribute {name!r}")
        with self._array._trace.step():
            raise TraceError(f".flat.{name} cannot be traced; count with enumerate")

    def copy(self) -> TracedArray:
        return as_form(self._array, Form.ARRAY).ravel()


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(Flat, _name, lambda self, other, name=_name: getattr(self.copy(), name)(other))
