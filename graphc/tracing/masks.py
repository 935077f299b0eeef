"""`x[mask]` with a traced mask. Its length is unknown, so it is kept as all of `x` together with the mask.

That is enough for elementwise work, for reductions, and for assigning through the same mask, as `x[mask] += c` does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import BoundsError
from graphc.ir import Node, Shape, building_at, value_range
from graphc.ir.origins import current_site
from graphc.ops.checks import require

from . import indexing
from .arrays import Form, TracedArray, fresh
from .memory import Buffer, View
from .recorder import Recorder

MASK_PURPOSE = "select elements, since the shape would depend on it; use np.where(mask, x, 0)"

_ELEMENTWISE = np.astype, np.clip, np.copy, np.nan_to_num, np.round, np.where
_REDUCTIONS = np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.max, np.min
_MAX_DEPTH = 6


class Selection(View):
    """It becomes an ordinary array when it is read, which needs the values of the mask."""

    def __init__(self, trace: Recorder, whole: Node, mask: Node) -> None:
        super().__init__(Buffer(whole, ordered=False))
        self.mask: Node | None = mask
        self._trace = trace
        self._origin = current_site.get()[0]

    @property
    def shape(self) -> Shape:
        return self.read().shape

    def read(self) -> Node:
        if self.mask is not None:
            with self._trace.step(), building_at(self._origin):
                self.buffer.node = indexing.read(self.buffer.node, self._trace.concrete(self.mask, MASK_PURPOSE))
            self.mask = None
        return super().read()


def select(trace: Recorder, x: Node, mask: Node) -> TracedArray:
    if mask.shape != x.shape[: mask.ndim]:
        raise BoundsError(f"a mask of shape {list(mask.shape)} does not fit an array of shape {list(x.shape)}")
    # What is left out becomes 1, so that its NaN and infinities do not reach a gradient.
    return TracedArray(trace, Selection(trace, ops.where(_over(mask, x), x, ops.const(1, x.dtype)), mask))


def mask_of(value: Any) -> Node | None:
    return value._view.mask if type(value) is TracedArray and type(value._view) is Selection else None


def assigned(x: Node, mask: Node, value: Any) -> Node | None:
    """`x` after `x[mask] = value`, if that value was selected by the same mask."""
    own = mask_of(value)
    if own is None or not _same(own, mask) or (whole := value._view.buffer.node).ndim != x.ndim:
        return None
    return ops.where(_over(mask, x), indexing.fitted(whole, x), x)


def applied(call: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`call(function, args, kwargs)` for arguments among which are selections; None if it needs their length."""
    selected = [value for value in args if mask_of(value) is not None]
    if not selected:
        return None
    trace, mask, whole = selected[0]._trace, selected[0]._view.mask, selected[0]._view.buffer.node
    if not all(_same(mask, v._view.mask) and v._view.buffer.node.ndim == whole.ndim for v in selected):
        return None
    wholes = tuple(v if mask_of(v) is None else fresh(trace, v._view.buffer.node) for v in args)

    if function in _REDUCTIONS and len(args) <= 2 and set(kwargs) <= {"axis", "dtype", "ddof"}:
        wholes, kwargs = wholes[:1], kwargs | dict(zip(["axis"], args[1:]))
        if kwargs.get("axis") not in (None, 0):
            return None
        axes = None if kwargs.get("axis") is None else tuple(range(mask.ndim))
        options = kwargs | {"axis": axes, "where": fresh(trace, _over(mask, whole))}
        if function not in (np.max, np.min):
            return call(function, wholes, options)
        found = call(function, wholes, options | {"initial": value_range(whole.dtype)[function is np.min]})
        return fresh(trace, require(found._view.read(), ops.max(mask), "empty"), found._form)

    elementwise = function in _ELEMENTWISE or (isinstance(function, np.ufunc) and not function.signature)
    (out,) = kwargs.get("out", (None,)) if getattr(function, "nout", 0) == 1 else (None,)
    fits = all(np.ndim(v) <= whole.ndim - mask.ndim for v in args if mask_of(v) is None)
    if not (elementwise and fits) or set(kwargs) - {"out"} or (kwargs and out is not selected[0]):
        return None
    if out is not None:
        trace.note_write(out._view.buffer)
        out._view.buffer.node = call(function, wholes, {"out": (fresh(trace, whole),)})._view.read()
        return out
    result = call(function, wholes, {})
    if type(result) is not TracedArray or result.ndim != whole.ndim:
        return None
    return TracedArray(trace, Selection(trace, result._view.read(), mask), Form.ARRAY)


def _over(mask: Node, x: Node) -> Node:
    return ops.reshape_to(mask, mask.shape + (1,) * (x.ndim - mask.ndim))


def _same(a: Node, b: Node, depth: int = _MAX_DEPTH) -> bool:
    """Whether two nodes are surely equal, as the masks in `x[x < 0] = -x[x < 0]` are."""
    if a is b or depth == 0 or a.op is ops.input:
        return a is b
    alike = a.op is b.op and a.attrs == b.attrs and len(a.operands) == len(b.operands)
    return alike and all(_same(x, y, depth - 1) for x, y in zip(a.operands, b.operands))
