"""Differences and running totals."""

import math

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, Node, Op, is_float

from . import reductions
from .joining import concatenate
from .nodes import Axes, DTypeLike, Operand, along, as_node, inexact
from .registry import Aliasing, implements, unsupported
from .ufuncs import apply_ufunc


def _running(op: Op, on_bools: Op) -> reductions.Reduction:
    def running(a: Node, axis: int | None = None, dtype: DTypeLike = None) -> Node:
        x, axis = along(reductions.widened(a, dtype), axis)
        return (on_bools if x.dtype == BOOL else op)(x, axis=axis)

    return running


cumsum = implements(np.cumsum)(_running(ops.cumsum, ops.cummax))
cumprod = implements(np.cumprod)(_running(ops.cumprod, ops.cummin))
nancumsum = implements(np.nancumsum)(reductions.skipping_nan(cumsum, 0))
nancumprod = implements(np.nancumprod)(reductions.skipping_nan(cumprod, 1))


def _neighbours(x: Node, axis: int) -> tuple[Node, Node]:
    return ops.slice_axis(x, axis, 1, None), ops.slice_axis(x, axis, None, -1)


@implements(np.diff, aliasing=Aliasing.SAME, keeps_order=True)
def diff(a: Node, n: int = 1, axis: int = -1, prepend: Node | None = None, append: Node | None = None) -> Node:
    if n < 0:
        raise ShapeError(f"order must be non-negative but got {n}")
    if n and (prepend is not None or append is not None):
        edge = [1 if k == ops.axis_in(axis, a.ndim) else size for k, size in enumerate(a.shape)]
        a = concatenate(
            [x if x.ndim else ops.broadcast_to(x, edge) for x in (prepend, a, append) if x is not None], axis
        )
    for _ in range(n):
        a = (ops.not_equal if a.dtype == BOOL else ops.sub)(*_neighbours(a, axis))
    return a


@implements(np.gradient)
def gradient(f: Node, *varargs: Operand, axis: Axes = None, edge_order: int = 1) -> Node | tuple[Node, ...]:
    axes = ops.axes_in(axis, f.ndim)
    spacings = varargs * len(axes) if len(varargs) == 1 else varargs or (1.0,) * len(axes)
    found = tuple(_slope(inexact(f), a, spacing, edge_order) for a, spacing in zip(axes, spacings, strict=True))
    return found[0] if len(found) == 1 else found


def _slope(values: Node, axis: int, spacing: Operand, edge_order: int) -> Node:
    if edge_order not in (1, 2) or values.shape[axis] <= edge_order:
        raise ShapeError(f"{values.type} has no gradient with edge_order={edge_order} along axis {axis}")
    f, h = ops.promote(values, spacing if ops.is_weak(spacing) else inexact(as_node(spacing)))

    def at(start: int, stop: int | None, of: Node = f) -> Node:
        return ops.slice_axis(of, axis, start, stop)

    def weighted(start: int, stop: int, *weights: Node) -> Node:
        """Term by term as NumPy does, since infinities cancel otherwise in another form."""
        a, b, c = (weight * at(start + k, stop + k or None) for k, weight in enumerate(weights))
        return a + b + c

    if h.ndim:
        if h.shape != (f.shape[axis],):
            raise ShapeError(f"coordinates of {h.type} do not fit axis {axis} of {f.type}")
        steps = ops.along_axis(ops.astype(diff(inexact(as_node(spacing))), f.dtype), axis, f.ndim)
        h, last_step, p, q = at(0, 1, steps), at(-1, None, steps), at(0, -1, steps), at(1, None, steps)
        uneven = weighted(0, -2, -q / (p * (p + q)), (q - p) / (p * q), p / (q * (p + q)))
        # Between even steps the middle value has no weight, so it may be NaN.
        middle = ops.where(reductions.all(ops.equal(steps, h)), (at(2, None) - at(0, -2)) / (2 * h), uneven)
    else:
        middle, last_step = (at(2, None) - at(0, -2)) / (2 * h), h
    if edge_order == 1:
        first, last = (at(1, 2) - at(0, 1)) / h, (at(-1, None) - at(-2, -1)) / last_step
    else:
        second, before_last = (at(1, 2, steps), at(-2, -1, steps)) if h.ndim else (h, h)
        first = weighted(0, 1, *_one_sided(h, second))
        last = weighted(-3, -2, *(-weight for weight in _one_sided(last_step, before_last)[::-1]))
    return ops.astype(ops.concat(first, middle, last, axis=axis), values.dtype)


def _one_sided(p: Node, q: Node) -> list[Node]:
    """The weights of three values, `p` and then `q` apart, in the slope at the first."""
    return [-(2 + q / p) / (p + q), (1 + q / p) / q, -(p / q) / (p + q)]


@implements(np.trapezoid)
def trapezoid(y: Node, x: Node | None = None, dx: Operand = 1.0, axis: int = -1) -> Node:
    if x is not None:
        dx = ops.along_axis(diff(x), ops.axis_in(axis, y.ndim), y.ndim) if x.ndim == 1 else diff(x, axis=axis)
    return reductions.sum(inexact(apply_ufunc(np.multiply, dx, ops.add(*_neighbours(y, axis)))) / 2, axis)


@implements(np.unwrap)
def unwrap(p: Node, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi) -> Node:
    if not is_float(p.dtype) and isinstance(period, int):
        raise unsupported("np.unwrap of integers", "convert them to floats first")
    x, half = inexact(p), period / 2
    jump = inexact(diff(p, axis=axis))
    wrapped = (jump + half) % period - half
    wrapped = ops.where(ops.equal(wrapped, -half) & (jump > 0), half, wrapped)
    correction = ops.where(ops.abs(jump) < (half if discont is None else discont), 0, wrapped - jump)
    return ops.concat(ops.slice_axis(x, axis, 0, 1), _neighbours(x, axis)[0] + cumsum(correction, axis), axis=axis)
