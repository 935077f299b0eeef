"""Reductions, and running sums and products."""

import functools
import math
from collections.abc import Callable, Sequence

from graphc import ops
from graphc.ir import FLOAT64, Node, Op, Shape, is_float, value_range, working_dtype
from graphc.ir.sizes import current_assumptions, greatest, proved

from ..registry import converter
from ..values import Integers, number, numbers
from .elementwise import divide, wide_integer

_Reduction = Callable[[Node, Shape, bool], Node]


def _real(x: Node) -> Node:
    return ops.astype(x, working_dtype(x.dtype) if is_float(x.dtype) else FLOAT64)


def _sum(x: Node, axes: Shape, keepdims: bool) -> Node:
    return ops.sum(x, axes=axes, keepdims=keepdims) if axes else x


def at_least_one(x: Node, axes: Sequence[int], value: float) -> Node:
    """With an element of that value along those of the axes that are empty."""
    short = [axis for axis in axes if not proved(x.shape[axis] > 0)]
    padding = [(0, greatest(1 - size, 0) if axis in short else 0) for axis, size in enumerate(x.shape)]
    return ops.pad(x, padding=padding, value=value) if short else x


def _extreme(op: Op, x: Node, axes: Shape, keepdims: bool) -> Node:
    """Over no elements at all, the result is the op's identity."""
    assumptions = current_assumptions()
    # An input's axis is seldom empty, so where there is an example, that case gets a variant of its own.
    guarded = [a for a in axes if assumptions.examples and assumptions.can_guess(x.shape[a]) and x.shape[a] > 0]
    x = at_least_one(x, [axis for axis in axes if axis not in guarded], value_range(x.dtype)[op is ops.min])
    return op(x, axes=axes, keepdims=keepdims) if axes else x


def _mean(x: Node, axes: Shape, keepdims: bool) -> Node:
    if is_float(x.dtype):
        return ops.mean(x, axes=axes, keepdims=keepdims) if axes else x
    wide = ops.astype(x, wide_integer(x.dtype))
    return divide(_sum(wide, axes, keepdims), ops.weak_as(math.prod(x.shape[axis] for axis in axes), wide.dtype))


def _log_sum_exp(x: Node, axes: Shape, keepdims: bool) -> Node:
    return ops.logsumexp(_real(x), axes, keepdims, peak=_extreme(ops.max, _real(x), axes, True))


_REDUCTIONS: dict[str, _Reduction] = {
    "Sum": _sum,
    "Mean": _mean,
    "Max": functools.partial(_extreme, ops.max),
    "Min": functools.partial(_extreme, ops.min),
    "Prod": lambda x, axes, keepdims: ops.prod(x, axes=axes, keepdims=keepdims) if axes else x,
    "L1": lambda x, axes, keepdims: _sum(ops.abs(x), axes, keepdims),
    "L2": lambda x, axes, keepdims: ops.sqrt(_sum(_real(x) * _real(x), axes, keepdims)),
    "SumSquare": lambda x, axes, keepdims: _sum(x * x, axes, keepdims),
    "LogSum": lambda x, axes, keepdims: ops.log(_sum(_real(x), axes, keepdims)),
    "LogSumExp": _log_sum_exp,
}


def _reduce(how: _Reduction, x: Node, axes: Integers = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Node:
    reduced = ops.axes_in(numbers(axes) or ([] if noop_with_empty_axes else None), x.ndim)
    return ops.astype(how(x, reduced, bool(keepdims)), x.dtype)


def _position_of(op: Op, x: Node, *, axis: int, keepdims: int, select_last_index: int = 0) -> Node:
    if select_last_index:
        return x.shape[axis] - 1 - op(ops.flip(x, axis), axis=axis, keepdims=bool(keepdims))
    return op(x, axis=axis, keepdims=bool(keepdims))


def _running(op: Op, identity: int, x: Node, axis: Node, *, exclusive: int, reverse: int) -> Node:
    along = ops.axis_in(number(axis), x.ndim)
    x = ops.flip(x, along) if reverse else x
    if exclusive:
        shifted = ops.pad(x, padding=[(int(a == along), 0) for a in range(x.ndim)], value=identity)
        x = ops.slice_axis(shifted, along, 0, x.shape[along])
    return ops.flip(op(x, axis=along), along) if reverse else op(x, axis=along)


for _name, _how in _REDUCTIONS.items():
    converter(f"Reduce{_name}")(functools.partial(_reduce, _how))
converter("ArgMax")(functools.partial(_position_of, ops.argmax))
converter("ArgMin")(functools.partial(_position_of, ops.argmin))
converter("CumSum")(functools.partial(_running, ops.cumsum, 0))
converter("CumProd", whole=True)(functools.partial(_running, ops.cumprod, 1))
