"""Methods of ufuncs."""

import functools
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, Graph, Node, TensorType

from .. import indexing
from . import reductions, sequences
from .registry import Gives, Nested, Operand, implements, merged_in_front, unsupported
from .ufuncs import UFUNCS, apply_ufunc, converted

_REDUCTIONS: dict[np.ufunc, Any] = {
    np.add: reductions.sum,
    np.multiply: reductions.prod,
    np.maximum: reductions.max,
    np.minimum: reductions.min,
    np.logical_or: reductions.any,
    np.logical_and: reductions.all,
}
_ACCUMULATIONS: dict[np.ufunc, Any] = {
    np.add: sequences.cumsum,
    np.multiply: sequences.cumprod,
    np.maximum: lambda x, axis, dtype: ops.cummax(x, axis=axis),
    np.minimum: lambda x, axis, dtype: ops.cummin(x, axis=axis),
}
_SCATTER_MODES: dict[np.ufunc, str] = {np.add: "add", np.multiply: "mul", np.maximum: "max", np.minimum: "min"}


def _in_result_dtype(ufunc: np.ufunc, x: Node, dtype: Any) -> Node:
    return ops.astype(x, ufunc.reduce(np.ones(1, x.dtype), dtype=dtype).dtype)


def _running(ufunc: np.ufunc, x: Node) -> Node:
    """Each partial result down the first axis."""
    if x.shape[0] < 2:
        return x
    first, rest = ops.split(x, [1, x.shape[0] - 1], 0)
    inputs = [ops.input(type=TensorType(x.dtype, x.shape[1:])) for _ in range(2)]
    step = Graph(inputs, [ops.astype(apply_ufunc(ufunc, *inputs), x.dtype)] * 2, name=ufunc.__name__)
    found = ops.scan(ops.squeeze(first, 0), rest, body=step, length=rest.shape[0], carries=1, sequences=1)
    return ops.concat(first, ops.item(found, index=1), axis=0)


def _reduce(
    ufunc: np.ufunc,
    array: Node,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Node | None = None,
) -> Node:
    x = _in_result_dtype(ufunc, array, dtype)
    axes = ops.axes_in(axis if x.ndim else None, x.ndim)
    if ufunc in _REDUCTIONS:
        options = {"dtype": x.dtype} if ufunc in (np.add, np.multiply) else {}
        total = _REDUCTIONS[ufunc]
        if initial is not None and ufunc in (np.logical_or, np.logical_and):
            return apply_ufunc(ufunc, total(x, axes, keepdims=keepdims, where=where), initial)
        options |= {} if initial is None else {"initial": initial}
        return total(x, axes, keepdims=keepdims, where=where, **options)
    if where is not None:
        raise unsupported(f"np.{ufunc.__name__}.reduce with `where`", "use np.where first")
    rows = merged_in_front(x, axes)
    shape = rows.shape[1:]
    initial = ufunc.reduce(np.ones(0, x.dtype)) if initial is None and rows.shape[0] == 0 else initial
    if initial is not None:
        rows = ops.concat(ops.broadcast_to(reductions.start(initial, x), [1, *shape]), rows, axis=0)
    last = ops.reshape_to(ops.slice_axis(_running(ufunc, rows), 0, -1, None), shape)
    return ops.expand_dims(last, axes) if keepdims else last


def _accumulate(ufunc: np.ufunc, array: Node, axis: int = 0, dtype: Any = None) -> Node:
    if array.ndim == 0:
        raise ShapeError("cannot accumulate on a scalar")
    x = _in_result_dtype(ufunc, array, dtype)
    if ufunc in _ACCUMULATIONS:
        return _ACCUMULATIONS[ufunc](x, axis, x.dtype)
    return ops.move_axis(_running(ufunc, ops.move_axis(x, axis, 0)), 0, axis)


def _outer(ufunc: np.ufunc, a: Node, b: Node, *, dtype: Any = None) -> Any:
    return apply_ufunc(ufunc, ops.reshape_to(a, a.shape + (1,) * b.ndim), b, dtype=dtype)


def _at(ufunc: np.ufunc, a: Node, indices: Nested, b: Node) -> Node:
    if not np.can_cast(b.dtype, a.dtype, "same_kind") and not {a.dtype.kind, b.dtype.kind} <= {"i", "u"}:
        raise unsupported(f"np.{ufunc.__name__}.at of {b.dtype.name} into {a.dtype.name}", "cast the values first")
    if ufunc is np.subtract:
        return indexing.write(a, indices, -ops.astype(b, a.dtype), "add")
    mode = _SCATTER_MODES[ufunc]
    if mode in ("max", "min"):  # unlike a sum, these would differ if the values wrapped first
        b = converted(ops.Weak(b), a.dtype)
    return indexing.write(a, indices, b, {"add": "max", "mul": "min"}.get(mode, mode) if a.dtype == BOOL else mode)


for _ufunc in UFUNCS:
    if _ufunc.nin == 2 and _ufunc.nout == 1 and _ufunc.signature is None:
        implements(_ufunc.reduce)(functools.partial(_reduce, _ufunc))
        implements(_ufunc.accumulate)(functools.partial(_accumulate, _ufunc))
        implements(_ufunc.outer)(functools.partial(_outer, _ufunc))
for _ufunc in (*_SCATTER_MODES, np.subtract):
    implements(_ufunc.at, gives=Gives.NOTHING)(functools.partial(_at, _ufunc))
