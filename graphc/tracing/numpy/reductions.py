"""Reductions."""

import builtins
import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, INT64, Node, Op, Shape, is_inexact, real_dtype, value_range, working_dtype
from graphc.ir.sizes import proved
from graphc.ops.checks import require
from graphc.ops.complex import squared_magnitude

from .nodes import Axes, DTypeLike, Operand, as_node, flat, inexact
from .registry import implements

Reduction: TypeAlias = Callable[..., Node]


def widened(x: Node, dtype: DTypeLike) -> Node:
    """Small integers are summed as 64-bit ones."""
    if dtype is None:
        dtype = x.dtype if is_inexact(x.dtype) else np.uint64 if x.dtype.kind == "u" else INT64
    return ops.astype(x, dtype)


def start(initial: Operand, x: Node) -> Node:
    return ops.astype(as_node(initial), x.dtype)


def _masked(x: Node, where: Node | None, neutral: float) -> Node:
    return x if where is None else ops.where(ops.broadcast_to(where, x.shape), x, ops.const(neutral, x.dtype))


def _total(op: Op) -> Reduction:
    """np.sum or np.prod."""

    def total(
        a: Node,
        axis: Axes = None,
        dtype: DTypeLike = None,
        *,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Node | None = None,
    ) -> Node:
        x = _masked(widened(a, dtype), where, 0 if op is ops.sum else 1)
        if op is ops.prod and x.dtype == BOOL:
            result = all(x, axis, keepdims=keepdims)
        else:
            result = ops.astype(op(ops.astype(x, INT64) if x.dtype == BOOL else x, **_over(x, axis, keepdims)), x.dtype)
        return result if initial is None else (ops.add if op is ops.sum else ops.mul)(result, start(initial, x))

    return total


sum = implements(np.sum)(_total(ops.sum))
prod = implements(np.prod)(_total(ops.prod))


def _over(x: Node, axis: Axes, keepdims: bool) -> dict[str, Shape | bool]:
    axes = ops.axes_in(None if x.ndim == 0 and axis in (0, -1) else axis, x.ndim)
    return {"axes": axes, "keepdims": bool(keepdims)}


def _extreme(op: Op, x: Node, axis: Axes, keepdims: bool, initial: Operand | None, where: Node | None) -> Node:
    if initial is None:
        if where is not None and (where.ndim or not ops.value_of(where)):
            raise ShapeError(f"{op.name} with `where` needs an `initial` value")
        return op(x, **_over(x, axis, keepdims))
    neutral = value_range(x.dtype)[op is ops.min]
    x = _masked(x, where, neutral)
    if x.tensor_type.is_open:  # it may be empty
        axes = ops.axes_in(None if x.ndim == 0 else axis, x.ndim)
        ends = [int(a in axes and not proved(size > 0)) for a, size in enumerate(x.shape)]
        x = ops.pad(x, padding=[(0, end) for end in ends], value=neutral) if builtins.any(ends) else x
    elif x.size == 0:
        return ops.broadcast_to(start(initial, x), sum(x, axis, keepdims=keepdims).shape)
    return (ops.maximum if op is ops.max else ops.minimum)(op(x, **_over(x, axis, keepdims)), start(initial, x))


def _nan_extreme(op: Op, x: Node, axis: Axes, keepdims: bool, initial: Operand | None, where: Node | None) -> Node:
    neutral, valid = math.inf if op is ops.min else -math.inf, any(_present(x, where), axis, keepdims=keepdims)
    if initial is not None:
        initial, valid = _without_nan(start(initial, x), neutral), valid | ~ops.isnan(start(initial, x))
    return _nan_unless(valid, _extreme(op, _without_nan(x, neutral), axis, keepdims, initial, where))


def _extremum(op: Op, *, skips_nan: bool = False) -> Reduction:
    def extremum(
        a: Node, axis: Axes = None, *, keepdims: bool = False, initial: Operand | None = None, where: Node | None = None
    ) -> Node:
        return (_nan_extreme if skips_nan else _extreme)(op, a, axis, keepdims, initial, where)

    return extremum


max = implements(np.max, np.amax)(_extremum(ops.max))
min = implements(np.min, np.amin)(_extremum(ops.min))
nanmax = implements(np.nanmax)(_extremum(ops.max, skips_nan=True))
nanmin = implements(np.nanmin)(_extremum(ops.min, skips_nan=True))


@implements(np.ptp)
def ptp(a: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@implements(np.any)
def any(a: Node, axis: Axes = None, *, keepdims: bool = False, where: Node | None = None) -> Node:
    x = _masked(ops.astype(a, BOOL), where, False)
    return max(x, axis, keepdims=keepdims, initial=None if proved(x.size > 0) else False)


@implements(np.all)
def all(a: Node, axis: Axes = None, *, keepdims: bool = False, where: Node | None = None) -> Node:
    return ~any(~ops.astype(a, BOOL), axis, keepdims=keepdims, where=where)


@implements(np.count_nonzero)
def count_nonzero(a: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    return sum(ops.astype(a, BOOL), axis, keepdims=keepdims)


def _averaged(x: Node, dtype: DTypeLike) -> Node:
    return inexact(x) if dtype is None else ops.astype(x, dtype)


def _count(x: Node, axis: Axes, keepdims: bool, where: Node) -> Node:
    return ops.astype(sum(ops.broadcast_to(where, x.shape), axis, keepdims=keepdims), x.dtype)


@implements(np.mean)
def mean(
    a: Node, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False, where: Node | None = None
) -> Node:
    x = _averaged(a, dtype)
    if where is None and is_inexact(x.dtype):
        return ops.mean(x, **_over(x, axis, keepdims))
    where = ops.const(True) if where is None else where
    wide = ops.astype(x, working_dtype(x.dtype)) if is_inexact(x.dtype) else x
    total = inexact(sum(wide, axis, wide.dtype, keepdims=keepdims, where=where))
    return ops.astype(total / _count(inexact(wide), axis, keepdims, where), x.dtype)


def _spread(x: Node, axis: Axes, keepdims: bool, ddof: float, where: Node | None, centre: Node | None) -> Node:
    wide, where = ops.astype(x, working_dtype(x.dtype)), ops.const(True) if where is None else where
    centre = mean(wide, axis, keepdims=True, where=where) if centre is None else ops.astype(centre, wide.dtype)
    centred = _masked(wide - centre, where, 0)
    freedom = ops.maximum(_count(ops.real_part(wide), axis, keepdims, where) - ddof, 0)
    return ops.astype(sum(squared_magnitude(centred), axis, keepdims=keepdims) / freedom, real_dtype(x.dtype))


def _variance(*, root: bool, skips_nan: bool) -> Reduction:
    def variance(
        a: Node,
        axis: Axes = None,
        dtype: DTypeLike = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Node | None = None,
        mean: Operand | None = None,
        correction: float | None = None,
    ) -> Node:
        if correction is not None and ddof:
            raise ShapeError("ddof and correction can't be provided simultaneously")
        present = _present(a, where) if skips_nan and is_inexact(a.dtype) else None
        x, ddof = _averaged(a, dtype), ddof if correction is None else correction
        if present is not None:
            spread = _spread(x, axis, keepdims, ddof, present, None if mean is None else as_node(mean))
            spread = _nan_unless(sum(present, axis, keepdims=keepdims) > math.floor(ddof), spread)
        elif where is not None or mean is not None:
            x, centre = (x, None) if mean is None else ops.promote(x, mean)
            spread = _spread(x, axis, keepdims, ddof, where, centre)
            spread = spread if dtype is None else ops.astype(spread, dtype)
        elif root and not skips_nan:
            return ops.std(x, **_over(x, axis, keepdims), ddof=ddof)
        else:
            spread = ops.var(x, **_over(x, axis, keepdims), ddof=ddof)
        return ops.root(spread) if root else spread

    return variance


var = implements(np.var)(_variance(root=False, skips_nan=False))
std = implements(np.std)(_variance(root=True, skips_nan=False))
nanvar = implements(np.nanvar)(_variance(root=False, skips_nan=True))
nanstd = implements(np.nanstd)(_variance(root=True, skips_nan=True))


def _position(op: Op) -> Reduction:
    def position(a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
        if axis is not None and a.ndim:
            return op(a, axis=axis, keepdims=bool(keepdims))
        return ops.reshape_to(op(flat(a), axis=0), (1,) * a.ndim * keepdims)

    return position


argmax = implements(np.argmax)(_position(ops.argmax))
argmin = implements(np.argmin)(_position(ops.argmin))


def _without_nan(x: Node, replacement: float) -> Node:
    return ops.where(ops.isnan(x), replacement, x) if is_inexact(x.dtype) else x


def skipping_nan(reduction: Reduction, identity: float) -> Reduction:
    """`reduction`, with its parameters, of an array in which `identity` stands for NaN."""
    return functools.wraps(reduction)(lambda a, *args, **kwargs: reduction(_without_nan(a, identity), *args, **kwargs))


nansum = implements(np.nansum)(skipping_nan(sum, 0))
nanprod = implements(np.nanprod)(skipping_nan(prod, 1))


def _nan_unless(valid: Node, x: Node) -> Node:
    return ops.where(valid, x, math.nan) if is_inexact(x.dtype) else x


def _present(x: Node, where: Node | None) -> Node:
    return _masked(~ops.isnan(x), where, False)


@implements(np.nanargmax)
def nanargmax(a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return require(argmax(_without_nan(a, -math.inf), axis, keepdims=keepdims), any(~ops.isnan(a), axis), "empty")


@implements(np.nanargmin)
def nanargmin(a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return require(argmin(_without_nan(a, math.inf), axis, keepdims=keepdims), any(~ops.isnan(a), axis), "empty")


@implements(np.nanmean)
def nanmean(
    a: Node, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False, where: Node | None = None
) -> Node:
    return mean(a, axis, dtype, keepdims=keepdims, where=_present(a, where))
