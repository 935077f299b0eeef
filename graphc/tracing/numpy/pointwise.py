"""Elementwise functions that are not ufuncs."""

import math
from typing import Any

import numpy as np

from graphc import ops
from graphc.ir import Node, is_float

from . import reductions
from .registry import Gives, Operand, as_node, implements, inexact, unsupported
from .ufuncs import apply_ufunc


@implements(np.clip, keeps_order=True)
def clip(a: Node, a_min: Operand = None, a_max: Operand = None, *, min: Operand = None, max: Operand = None) -> Node:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":  # a Python int beyond the dtype's range bounds nothing
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    bounds = [(op, bound) for op, bound in ((ops.maximum, low), (ops.minimum, high)) if bound is not None]
    x, *limits = ops.promote(a, *(bound for _, bound in bounds))
    for (op, _), limit in zip(bounds, limits):
        x = op(x, limit)
    return x


@implements(np.round, np.around, keeps_order=True)
def round(a: Node, decimals: int = 0) -> Node:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    if decimals == 0:
        return apply_ufunc(np.rint, a)
    x, scale = inexact(a), 10.0 ** abs(decimals)
    return ops.astype(ops.rint(x * scale) / scale if decimals > 0 else ops.rint(x / scale) * scale, a.dtype)


@implements(np.fix, keeps_order=True)
def fix(x: Node) -> Node:
    return apply_ufunc(np.trunc, x)


@implements(np.nan_to_num, keeps_order=True)
def nan_to_num(x: Node, copy: bool = True, nan: Operand = 0.0, posinf: Operand = None, neginf: Operand = None) -> Node:
    if not copy:
        raise unsupported("np.nan_to_num with copy=False", "assign its result with x[...] =")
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
    x, y, relative, absolute, _ = ops.promote(a, b if ops.is_weak(b) else inexact(b), rtol, atol, 0.0)
    close = (ops.abs(x - y) <= absolute + relative * ops.abs(y)) & (ops.abs(y) < math.inf) | ops.equal(x, y)
    return close | (ops.isnan(x) & ops.isnan(y)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> Any:
    return ops.Weak(reductions.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Node, a2: Node) -> Any:
    return a1.shape == a2.shape and ops.Weak(reductions.all(apply_ufunc(np.equal, a1, a2)))


@implements(np.isin, gives=Gives.ARRAY)
def isin(element: Node, test_elements: Node, *, invert: bool = False) -> Node:
    pairs = apply_ufunc(np.equal, ops.expand_dims(element, -1), ops.reshape_to(test_elements, (test_elements.size,)))
    return reductions.any(pairs, -1) ^ bool(invert)


@implements(np.sinc, keeps_order=True)
def sinc(x: Node) -> Node:
    angle = inexact(x) * math.pi
    safe = ops.where(ops.equal(angle, 0), 1, angle)
    return ops.where(ops.equal(angle, 0), 1, ops.sin(safe) / safe)


@implements(np.polyval, keeps_order=True)
def polyval(p: Node, x: Node) -> Node:
    result = ops.zeros_like(x)
    for coefficient in ops.split(p, [1] * p.shape[0], 0):
        result = apply_ufunc(np.add, apply_ufunc(np.multiply, result, x), ops.squeeze(coefficient, 0))
    return result
