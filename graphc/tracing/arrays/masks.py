"""`x[mask]` with a traced mask. For as long as it can be, it is kept as all of `x` together with the mask.

That is enough for elementwise work, for reductions, for assigning through the same mask, as `x[mask] += c` does,
and for indexing with what `np.nonzero` gives.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from graphc import ops
from graphc.ir import BOOL, INT64, Node, Shape, building_at, is_float, is_inexact, value_range
from graphc.ir.origins import current_site
from graphc.ops.checks import require

from ..numpy import indexing
from ..numpy.nodes import flat, surely_equal
from ..numpy.registry import ALLOCATING, IMPLEMENTATIONS, Args, Keywords, NumPyFunction, try_concrete
from ..recorder import Recorder
from ..trees import leaves
from .array import Form, TracedArray, is_traced, new_array, user_size
from .views import Storage, View

_ELEMENTWISE = np.angle, np.astype, np.clip, np.copy, np.isclose, np.nan_to_num, np.round, np.sinc, np.where
_ELEMENTWISE_IN: dict[NumPyFunction, int] = {np.digitize: 0, np.interp: 0, np.polyval: 1, np.searchsorted: 1}
"""Functions that are elementwise in one of their arguments, and its position."""
_LEAST, _GREATEST = (np.min, np.amin), (np.max, np.amax)
_TAKING_WHERE = np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, *_LEAST, *_GREATEST
_IGNORED_VALUE: dict[NumPyFunction, float] = {
    **dict.fromkeys([np.count_nonzero, np.linalg.norm, np.linalg.vector_norm], False),
    **dict.fromkeys([np.nansum, np.nanmean, np.nanvar, np.nanstd, np.nanmedian, np.median], math.nan),
}
"""Reductions that have no `where`, and what stands for an element that is left out."""

_Dispatch: TypeAlias = Callable[[NumPyFunction, Args, Keywords], TracedArray]


class Selection(View):
    """It becomes an ordinary array when it is read, whose length then depends on values unless the mask is known."""

    def __init__(self, trace: Recorder, whole: View, mask: Node, axis: int) -> None:
        super().__init__(whole.storage)
        self.whole = whole
        """What it would be if the mask selected everything."""
        self.mask, self.axis = mask, axis
        self.unfilled: dict[Node, Node] = {}
        """For a value of `whole`, a simpler one that differs only in what is left out."""
        self.pending = True
        self.trace = trace
        self._origin = current_site.get()[0]
        self._base: Selection | None = None
        """The selection that this is a view of."""
        self._parts: list[tuple[Selection, Callable[[View], View]]] = []

    @property
    def shape(self) -> Shape:
        return self.read().shape

    def read(self) -> Node:
        if self.pending and self._base:
            self._base.read()
        elif self.pending:
            with self.trace.step(), building_at(self._origin):
                known = try_concrete(self.mask, self.trace)
                chosen = indexing.true_positions(flat(self.mask))[0] if known is None else known.ravel()
                whole = self.unfilled.get(self.whole.read(), self.whole.read())
                if whole.op is ops.iota and whole.dtype == INT64 and isinstance(chosen, Node):
                    node = chosen
                else:
                    node = indexing.read(whole, (*[slice(None)] * self.axis, chosen))
                self._leave_storage()
                self.storage.node, self.storage.ordered = node, node.ndim < 2
                self._renew_parts()
        return super().read()

    def part(self, index: Callable[[View], View], axis: int) -> "Selection":
        """The view that `index` gives, which takes all of the selected axis and leaves it at `axis`."""
        part = Selection(self.trace, index(self.whole), self.mask, axis)
        if part.storage is self.storage:
            part._base = self
            self._parts.append((part, index))
        return part

    def _leave_storage(self) -> None:
        """The storage is about to hold only what is selected, and a call that is under way may yet read the whole."""
        self.whole, self.pending = View(Storage(self.whole.read(), ordered=False)), False
        for part, _ in self._parts:
            part._leave_storage()

    def _renew_parts(self) -> None:
        for part, index in self._parts:
            vars(part).update(vars(index(self)))
            part._renew_parts()

    @property
    def from_end(self) -> int:
        """The selected axis, counted as broadcasting does."""
        return self.axis - len(self.whole.shape)

    def as_array(self) -> TracedArray:
        """A copy of the whole, to which one of NumPy's functions can be applied."""
        return new_array(self.trace, self.whole.read())

    def like(self, result: Node) -> TracedArray:
        """The same selection of a result that was computed elementwise from the whole."""
        return select(self.trace, result, self.mask, result.ndim + self.from_end)

    def filled(self, value: float) -> Node:
        """The whole, with `value` for what is left out."""
        return _filled(self.whole.read(), self.mask, self.axis, value)

    def lines_up(self, mask: Node, from_end: int) -> bool:
        return self.from_end == from_end and surely_equal(self.mask, mask)


def selection_of(value: object) -> Selection | None:
    view = value._view if type(value) is TracedArray else None
    return view if type(view) is Selection and view.pending else None


def of_unknown_length(value: object) -> Selection | None:
    """A selection whose mask depends on an argument."""
    selection = selection_of(value)
    return selection if selection and try_concrete(selection.mask, selection.trace) is None else None


def select(trace: Recorder, whole: Node, mask: Node, axis: int) -> TracedArray:
    # What is left out becomes 1, so that it fails no check, and its NaN and infinities do not reach a gradient.
    selection = Selection(trace, View(Storage(filled := _filled(whole, mask, axis, 1), ordered=False)), mask, axis)
    selection.unfilled[filled] = whole
    return TracedArray(trace, selection)


def _filled(whole: Node, mask: Node, axis: int, value: float) -> Node:
    return ops.where(ops.along_axis(mask, axis, whole.ndim), whole, ops.const(value, whole.dtype))


def size_of(x: TracedArray) -> TracedArray | int:
    if (selection := of_unknown_length(x)) is None:
        return user_size(x._trace, math.prod(x._view.shape))
    others = math.prod(size for axis, size in enumerate(selection.whole.shape) if axis != selection.axis)
    with x._trace.step():
        return new_array(x._trace, ops.sum(ops.astype(selection.mask, INT64)) * others, Form.PYTHON_SCALAR)


def applied(call: _Dispatch, function: NumPyFunction, args: Args, kwargs: Keywords) -> object:
    """`call(function, args, kwargs)` where that makes or takes selections; None if it needs their length."""
    if function in (np.nonzero, np.flatnonzero, np.where) and len(args) == 1 and not kwargs:
        return _positions(args[0], flattened=function is np.flatnonzero)
    if not any(map(selection_of, args)):
        return None
    if function in _TAKING_WHERE or function in _IGNORED_VALUE:
        entry = IMPLEMENTATIONS[function]
        return _reduced(call, function, args[0], entry.named((), dict(zip(entry.positional[1:], args[1:])) | kwargs)[1])
    if function in _ELEMENTWISE and IMPLEMENTATIONS[function].aliasing_of(args, kwargs) not in ALLOCATING:
        return None
    if function in _ELEMENTWISE or (isinstance(function, np.ufunc) and not function.signature and function.nout == 1):
        return _elementwise(call, function, args, kwargs)
    if function in (np.dot, np.matmul) and len(args) == 2 and not kwargs:
        return _product(call, function, *args)
    at = _ELEMENTWISE_IN.get(function)
    if at is None or at >= len(args) or "out" in kwargs or (selection := selection_of(args[at])) is None:
        return None
    return selection.like(call(function, (*args[:at], selection.as_array(), *args[at + 1 :]), kwargs)._view.read())


def _positions(x: object, flattened: bool) -> object:
    if type(x) is not TracedArray or not x.ndim or try_concrete(mask := ops.astype(x._view.read(), BOOL)) is not None:
        return None
    shape = (mask.size,) if flattened else mask.shape
    grids = [flat(ops.broadcast_to(ops.positions(shape, axis), shape)) for axis in range(len(shape))]
    found = tuple(select(x._trace, grid, mask, 0) for grid in grids)
    return found[0] if flattened else found


def _reduced(call: _Dispatch, function: NumPyFunction, x: object, options: dict[str, Any]) -> TracedArray | None:
    selection, axis = selection_of(x), options.get("axis")
    if selection is None or options.keys() - {"axis", "dtype", "ddof", "correction", "keepdims"}:
        return None
    if any(map(is_traced, leaves(options))):
        return None
    trace, whole, mask = selection.trace, selection.whole.read(), selection.mask
    axes = ops.axes_in(axis, whole.ndim)

    def on(node: Node, function: NumPyFunction = function, **more: object) -> TracedArray:
        return call(function, (new_array(trace, node),), options | more)

    if selection.axis not in axes:
        gone = 0 if options.get("keepdims") else sum(other < selection.axis for other in axes)
        return select(trace, on(whole)._view.read(), mask, selection.axis - gone)
    if function is np.median:
        numbers = whole if is_float(whole.dtype) else ops.astype(whole, float)
        found = on(_filled(numbers, mask, selection.axis, math.nan), np.nanmedian)
        spoilt = on(ops.isnan(selection.filled(0)), np.any)._view.read()
        return new_array(trace, ops.where(spoilt, math.nan, found._view.read()), found._form)
    if function in _IGNORED_VALUE:
        possible = is_inexact(whole.dtype) or not _IGNORED_VALUE[function]
        return on(selection.filled(_IGNORED_VALUE[function])) if possible else None
    chosen = new_array(trace, ops.along_axis(mask, selection.axis, whole.ndim))
    if function not in (*_LEAST, *_GREATEST):
        return on(whole, where=chosen)
    found = on(whole, where=chosen, initial=value_range(whole.dtype)[function in _LEAST])
    return new_array(trace, require(found._view.read(), ops.max(mask), "empty"), found._form)


def _product(call: _Dispatch, function: NumPyFunction, a: object, b: Any) -> TracedArray | None:
    """Of selected rows with anything, or of two selections along their selected axes."""
    left, right = selection_of(a), selection_of(b)
    if left is None or len(left.whole.shape) > 2 or (b.ndim if right else np.ndim(b)) > 2:
        return None
    if right is None:
        if left.from_end != -2:
            return None
        return select(left.trace, call(function, (left.as_array(), b), {})._view.read(), left.mask, 0)
    if right.axis or not left.lines_up(right.mask, -1):
        return None
    return call(function, (new_array(left.trace, left.filled(0)), new_array(left.trace, right.filled(0))), {})


def _elementwise(call: _Dispatch, function: NumPyFunction, args: Args, kwargs: Keywords) -> TracedArray | None:
    x, first = next((arg, found) for arg in args if is_traced(arg) and (found := selection_of(arg)))
    options = {name: value for name, value in kwargs.items() if name != "out"}
    in_place = "out" in kwargs

    def fits(value: Any) -> bool:
        if selection := selection_of(value):
            return selection.lines_up(first.mask, first.from_end)
        return not any(map(selection_of, leaves(value))) and indexing.broadcasts_along(
            value._view.shape if is_traced(value) else np.shape(value), first.from_end
        )

    def whole_of(value: object) -> object:
        return selection.as_array() if (selection := selection_of(value)) else value

    if "where" in options or (in_place and leaves(kwargs["out"])[0] is not x):
        return None
    if not all(map(fits, [*args, *options.values()])):
        return None
    options = {name: whole_of(value) for name, value in options.items()} | ({"out": whole_of(x)} if in_place else {})
    result = call(function, tuple(map(whole_of, args)), options)._view.read()
    if not in_place:
        return first.like(result)
    first.trace.note_write(first.storage)
    first.whole.write(_filled(result, first.mask, first.axis, 1))
    return x
