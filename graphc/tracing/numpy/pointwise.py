"""Elementwise functions that are not ufuncs."""

import math

import numpy as np

from graphc import ops
from graphc.ir import INT64, DType, Node, is_complex, is_float
from graphc.ops.complex import on_each_part

from . import reductions
from .nodes import Casting, DTypeLike, Operand, as_node, inexact, unstacked
from .registry import Aliasing, implements
from .ufuncs import apply_ufunc, converted, in_one_dtype


@implements(np.clip, keeps_order=True)
def clip(
    a: Node,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
    dtype: DTypeLike = None,
    casting: Casting = "same_kind",
) -> Node:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":
        low, high = _integer_bound(low, a.dtype, upper=False), _integer_bound(high, a.dtype, upper=True)
    x, *limits = in_one_dtype([a, *(bound for bound in (low, high) if bound is not None)], dtype, casting)
    return ops.clip(x, None if low is None else limits[0], None if high is None else limits[-1])


def _integer_bound(bound: Operand | None, dtype: DType, upper: bool) -> Operand | None:
    """A Python int that is beyond the dtype's range on its own side bounds nothing."""
    end = int(np.iinfo(dtype).max if upper else np.iinfo(dtype).min)
    if type(bound) is int:
        return None if (bound >= end if upper else bound <= end) else bound
    if type(bound) is not ops.Weak or bound.node.dtype != INT64:
        return bound
    nearest = ops.minimum(bound.node, min(end, 2**63 - 1)) if upper else ops.maximum(bound.node, end)
    return converted(ops.Weak(nearest), dtype)


@implements(np.round, np.around, keeps_order=True)
def round(a: Node, decimals: int = 0) -> Node:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    if is_complex(a.dtype):
        return on_each_part(lambda part: round(part, decimals), a)
    if decimals == 0:
        return apply_ufunc(np.rint, a)
    x, scale = inexact(a), float(f"1e{abs(decimals)}")
    return ops.astype(ops.rint(x * scale) / scale if decimals > 0 else ops.rint(x / scale) * scale, a.dtype)


@implements(np.fix, keeps_order=True)
def fix(x: Node) -> Node:
    return apply_ufunc(np.trunc, x)


@implements(np.nan_to_num, aliasing=Aliasing.SAME_IN_PLACE, keeps_order=True)
def nan_to_num(x: Node, *, nan: Operand = 0.0, posinf: Operand | None = None, neginf: Operand | None = None) -> Node:
    if is_complex(x.dtype):
        return on_each_part(lambda part: nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf), x)
    if not is_float(x.dtype):
        return x
    limits = np.finfo(x.dtype)
    high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    result = x
    for found, value in ((ops.isnan(x), nan), (isposinf(x), high), (isneginf(x), low)):
        result = ops.where(found, ops.astype(as_node(value), x.dtype), result)
    return result


@implements(np.isposinf, keeps_order=True)
def isposinf(x: Node) -> Node:
    return ops.equal(inexact(x), math.inf)


@implements(np.isneginf, keeps_order=True)
def isneginf(x: Node) -> Node:
    return ops.equal(inexact(x), -math.inf)


@implements(np.isclose, keeps_order=True)
def isclose(a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> Node:
    x, y, relative, absolute, _ = ops.promote(a, inexact(b) if isinstance(b, Node) else b, rtol, atol, 0.0)
    close = (ops.abs(x - y) <= ops.real_part(absolute) + ops.real_part(relative) * ops.abs(y)) & (
        ops.abs(y) < math.inf
    ) | ops.equal(x, y)
    return close | (ops.isnan(x) & ops.isnan(y)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> ops.Weak:
    return ops.Weak(reductions.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Node, a2: Node, equal_nan: bool = False) -> ops.Weak | bool:
    if a1.shape != a2.shape:
        return False
    same = apply_ufunc(np.equal, a1, a2)
    return ops.Weak(reductions.all(same | (ops.isnan(a1) & ops.isnan(a2)) if equal_nan else same))


@implements(np.sinc, keeps_order=True)
def sinc(x: Node) -> Node:
    angle = inexact(x) * math.pi
    is_zero = ops.equal(angle, 0)
    safe, zero = ops.where(is_zero, 1, angle), ops.where(is_zero, angle, 0)
    return ops.where(is_zero, 1 - zero * zero / 6, ops.sin(safe) / safe)  # the series keeps the second derivative


@implements(np.polyval, keeps_order=True)
def polyval(p: Node, x: Node) -> Node:
    result = ops.zeros_like(x)
    for coefficient in unstacked(p):
        result = apply_ufunc(np.add, apply_ufunc(np.multiply, result, x), coefficient)
    return result
