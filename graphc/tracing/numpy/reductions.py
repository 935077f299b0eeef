"""Reductions."""

import math
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, INT64, Node, Op, Shape, is_float, value_range, working_dtype
from graphc.ops.checks import require

from .nodes import Operand, along, as_node, inexact
from .registry import implements


def widened(x: Node, dtype: Any) -> Node:
    """Small integers are summed as 64-bit ones."""
    if dtype is None:
        dtype = x.dtype if is_float(x.dtype) else np.uint64 if x.dtype.kind == "u" else INT64
    return ops.astype(x, dtype)


def start(initial: Any, x: Node) -> Node:
    return ops.astype(as_node(initial), x.dtype)


def _axes(x: Node, axis: Any) -> Shape:
    return ops.axes_in(None if x.ndim == 0 and axis in (0, -1) else axis, x.ndim)


def _masked(x: Node, where: Node | None, neutral: Any) -> Node:
    return x if where is None else ops.where(ops.broadcast_to(where, x.shape), x, ops.const(neutral, x.dtype))


@implements(np.sum)
def sum(
    a: Node,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Node | None = None,
) -> Node:
    x = _masked(widened(a, dtype), where, 0)
    total = ops.astype(ops.sum(widened(x, INT64 if x.dtype == BOOL else x.dtype), **_over(x, axis, keepdims)), x.dtype)
    return total if initial is None else total + start(initial, x)


@implements(np.prod)
def prod(
    a: Node,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Node | None = None,
) -> Node:
    x = _masked(widened(a, dtype), where, 1)
    total = all(x, axis, keepdims=keepdims) if x.dtype == BOOL else ops.prod(x, **_over(x, axis, keepdims))
    return total if initial is None else total * start(initial, x)


def _over(x: Node, axis: Any, keepdims: bool) -> dict[str, Any]:
    return {"axes": _axes(x, axis), "keepdims": bool(keepdims)}


def _extreme(op: Op, x: Node, axis: Any, keepdims: bool, initial: Any, where: Node | None) -> Node:
    if initial is None:
        if where is not None and (where.ndim or not ops.value_of(where)):
            raise ShapeError(f"{op.name} with `where` needs an `initial` value")
        return op(x, **_over(x, axis, keepdims))
    neutral = value_range(x.dtype)[op is ops.min]
    x = _masked(x, where, neutral)
    if x.size == 0:
        return ops.broadcast_to(start(initial, x), sum(x, axis, keepdims=keepdims).shape)
    return (ops.maximum if op is ops.max else ops.minimum)(op(x, **_over(x, axis, keepdims)), start(initial, x))


@implements(np.max, np.amax)
def max(
    a: Node, axis: Any = None, *, keepdims: bool = False, initial: Operand = None, where: Node | None = None
) -> Node:
    return _extreme(ops.max, a, axis, keepdims, initial, where)


@implements(np.min, np.amin)
def min(
    a: Node, axis: Any = None, *, keepdims: bool = False, initial: Operand = None, where: Node | None = None
) -> Node:
    return _extreme(ops.min, a, axis, keepdims, initial, where)


@implements(np.ptp)
def ptp(a: Node, axis: Any = None, *, keepdims: bool = False) -> Node:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@implements(np.any)
def any(a: Node, axis: Any = None, *, keepdims: bool = False, where: Node | None = None) -> Node:
    x = _masked(ops.astype(a, BOOL), where, False)
    return max(x, axis, keepdims=keepdims, initial=None if x.size else False)


@implements(np.all)
def all(a: Node, axis: Any = None, *, keepdims: bool = False, where: Node | None = None) -> Node:
    return ~any(~ops.astype(a, BOOL), axis, keepdims=keepdims, where=where)


@implements(np.count_nonzero)
def count_nonzero(a: Node, axis: Any = None, *, keepdims: bool = False) -> Node:
    return sum(ops.astype(a, BOOL), axis, keepdims=keepdims)


def _averaged(x: Node, dtype: Any) -> Node:
    return inexact(x) if dtype is None else ops.astype(x, dtype)


def _count(x: Node, axis: Any, keepdims: bool, where: Node) -> Node:
    return ops.astype(sum(ops.broadcast_to(where, x.shape), axis, keepdims=keepdims), x.dtype)


@implements(np.mean)
def mean(a: Node, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Node | None = None) -> Node:
    x = _averaged(a, dtype)
    if where is None and is_float(x.dtype):
        return ops.mean(x, **_over(x, axis, keepdims))
    where = ops.const(True) if where is None else where
    wide = ops.astype(x, working_dtype(x.dtype)) if is_float(x.dtype) else x
    total = inexact(sum(wide, axis, wide.dtype, keepdims=keepdims, where=where))
    return ops.astype(total / _count(inexact(wide), axis, keepdims, where), x.dtype)


def _lost(ddof: float, correction: float | None) -> float:
    """The degrees of freedom, which have two names."""
    if correction is not None and ddof:
        raise ShapeError("ddof and correction can't be provided simultaneously")
    return ddof if correction is None else correction


def _spread(x: Node, axis: Any, keepdims: bool, ddof: float, where: Node | None, centre: Node | None) -> Node:
    wide, where = ops.astype(x, working_dtype(x.dtype)), ops.const(True) if where is None else where
    centre = mean(wide, axis, keepdims=True, where=where) if centre is None else ops.astype(centre, wide.dtype)
    centred = _masked(wide - centre, where, 0)
    freedom = ops.maximum(_count(wide, axis, keepdims, where) - ddof, 0)
    return ops.astype(sum(centred * centred, axis, keepdims=keepdims) / freedom, x.dtype)


@implements(np.var)
def var(
    a: Node,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Node | None = None,
    mean: Operand = None,
    correction: float | None = None,
) -> Node:
    x, ddof = _averaged(a, dtype), _lost(ddof, correction)
    if where is None and mean is None:
        return ops.var(x, **_over(x, axis, keepdims), ddof=ddof)
    if mean is not None:
        x, mean = ops.promote(x, mean)
    spread = _spread(x, axis, keepdims, ddof, where, mean)
    return spread if dtype is None else ops.astype(spread, dtype)


@implements(np.std)
def std(
    a: Node,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Node | None = None,
    mean: Operand = None,
    correction: float | None = None,
) -> Node:
    if where is None and mean is None:
        return ops.std(_averaged(a, dtype), **_over(a, axis, keepdims), ddof=_lost(ddof, correction))
    return ops.root(var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where, mean=mean, correction=correction))


def _position(op: Op, a: Node, axis: int | None, keepdims: bool) -> Node:
    if axis is not None and a.ndim:
        return op(a, axis=axis, keepdims=bool(keepdims))
    return ops.reshape_to(op(along(a, None)[0], axis=0), (1,) * a.ndim * keepdims)


@implements(np.argmax)
def argmax(a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return _position(ops.argmax, a, axis, keepdims)


@implements(np.argmin)
def argmin(a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return _position(ops.argmin, a, axis, keepdims)


def without_nan(x: Node, replacement: float) -> Node:
    return ops.where(ops.isnan(x), replacement, x) if is_float(x.dtype) else x


@implements(np.nansum)
def nansum(
    a: Node,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Node | None = None,
) -> Node:
    return sum(without_nan(a, 0), axis, dtype, keepdims=keepdims, initial=initial, where=where)


@implements(np.nanprod)
def nanprod(
    a: Node,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Node | None = None,
) -> Node:
    return prod(without_nan(a, 1), axis, dtype, keepdims=keepdims, initial=initial, where=where)


def _nan_unless(valid: Node, x: Node) -> Node:
    return ops.where(valid, x, math.nan) if is_float(x.dtype) else x


def _present(x: Node, where: Node | None) -> Node:
    return _masked(~ops.isnan(x), where, False)


def _nan_extreme(op: Op, x: Node, axis: Any, keepdims: bool, initial: Operand, where: Node | None) -> Node:
    neutral, valid = math.inf if op is ops.min else -math.inf, any(_present(x, where), axis, keepdims=keepdims)
    if initial is not None:
        initial, valid = without_nan(start(initial, x), neutral), valid | ~ops.isnan(start(initial, x))
    return _nan_unless(valid, _extreme(op, without_nan(x, neutral), axis, keepdims, initial, where))


@implements(np.nanmax)
def nanmax(
    a: Node, axis: Any = None, *, keepdims: bool = False, initial: Operand = None, where: Node | None = None
) -> Node:
    return _nan_extreme(ops.max, a, axis, keepdims, initial, where)


@implements(np.nanmin)
def nanmin(
    a: Node, axis: Any = None, *, keepdims: bool = False, initial: Operand = None, where: Node | None = None
) -> Node:
    return _nan_extreme(ops.min, a, axis, keepdims, initial, where)


@implements(np.nanargmax)
def nanargmax(a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return require(argmax(without_nan(a, -math.inf), axis, keepdims=keepdims), any(~ops.isnan(a), axis), "empty")


@implements(np.nanargmin)
def nanargmin(a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return require(argmin(without_nan(a, math.inf), axis, keepdims=keepdims), any(~ops.isnan(a), axis), "empty")


@implements(np.nanmean)
def nanmean(a: Node, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Node | None = None) -> Node:
    return mean(a, axis, dtype, keepdims=keepdims, where=_present(a, where))


@implements(np.nanvar)
def nanvar(
    a: Node,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Node | None = None,
    mean: Operand = None,
    correction: float | None = None,
) -> Node:
    if not is_float(a.dtype):
        return var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where, mean=mean, correction=correction)
    present, ddof = _present(a, where), _lost(ddof, correction)
    spread = _spread(_averaged(a, dtype), axis, keepdims, ddof, present, None if mean is None else as_node(mean))
    return _nan_unless(sum(present, axis, keepdims=keepdims) > math.floor(ddof), spread)


@implements(np.nanstd)
def nanstd(
    a: Node,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Node | None = None,
    mean: Operand = None,
    correction: float | None = None,
) -> Node:
    return ops.root(nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where, mean=mean, correction=correction))
