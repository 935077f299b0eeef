"""How far a right implementation of one op may stray from the interpreter, given how far its operands may.

A tolerance is an array of absolute errors. Zero demands the same bits (any NaN counts as any other). Infinity means
that rounding decides the element, as in a comparison of nearly equal values, so that nothing can be demanded.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from graphc import ops
from graphc.ir import FLOAT32, Array, DType, Kind, Node, Trait, evaluate_node, is_float, working_dtype
from graphc.ops.indexing import SCATTER_MODES
from graphc.rewrite import ROUNDING, Numerics

_SUM_ULPS = 16  # a sum's error does not grow with its length, unless it is accumulated in its own dtype
_WINOGRAD_GROWTH = 100  # the transform of a 6 x 6 tile enlarges values, and so errors, by up to this much
_ULPS_IF_REWRITTEN = {ops.mul: 1, ops.div: 3}


class Estimate(NamedTuple):
    value: Array
    tolerance: Array

    @staticmethod
    def exact(value: Array) -> "Estimate":
        return Estimate(value, np.zeros(value.shape))

    @property
    def wide(self) -> Array:
        return self.value.astype(np.float64)

    @property
    def finite_magnitude(self) -> Array:
        return np.where(np.isfinite(self.wide), np.abs(self.wide), 0)


def estimate_node(node: Node, operands: Sequence[Estimate], numerics: Numerics) -> Estimate:
    """For a primitive op without a nested graph."""
    value = evaluate_node(node, [operand.value for operand in operands])
    with np.errstate(all="ignore"):
        result = Estimate.exact(value)
        tolerance = np.broadcast_to(_tolerance(node, operands, result, numerics), value.shape)
        tolerance = np.where(np.isnan(tolerance), np.inf, tolerance)
        if is_float(node.dtype):
            undecided = result.finite_magnitude + tolerance > float(ml_dtypes.finfo(node.dtype).max)
            return Estimate(value, np.where(undecided, np.inf, tolerance * np.isfinite(result.wide)))
        return Estimate(value, np.where(tolerance > 0, np.inf, 0))


def assuming_finite(estimate: Estimate) -> Estimate:
    """A result that algebra on real numbers may have replaced: it need not round, nor keep the sign of a zero."""
    value, tolerance = estimate
    if not is_float(value.dtype):
        return estimate
    rounding = _ulps(1, value.dtype, estimate.finite_magnitude)
    return Estimate(value, np.where(np.isfinite(estimate.wide), tolerance + rounding, np.inf))


def narrowed(estimate: Estimate, low: DType) -> Estimate:
    """A float32 value that autocast may have rounded to `low`; twice if it is a sum whose addend was folded first."""
    value, tolerance = estimate
    if value.dtype != FLOAT32:
        return estimate
    with np.errstate(all="ignore"):
        reach = estimate.finite_magnitude + tolerance
        known = np.abs(value.astype(low).astype(np.float64) - estimate.wide)
        tolerance = tolerance + np.where(tolerance > 0, _ulps(1, low, reach), np.where(reach > 0, known, 0))
        return Estimate(value, np.where(reach > float(ml_dtypes.finfo(low).max), np.inf, tolerance))


def _tolerance(node: Node, operands: Sequence[Estimate], result: Estimate, numerics: Numerics) -> Array | float:
    op, indices = node.op, operands[node.op.index_operands or slice(0)]
    if op.kind is Kind.ELEMENTWISE:
        return _inherited(node, operands, result) + _own_rounding(node, operands, result, numerics)
    if any(index.tolerance.any() for index in indices):
        return np.inf
    data = operands[: len(operands) - len(indices)]
    combiner = SCATTER_MODES[node.attrs.mode] if op is ops.scatter else op.combiner

    def apply(*arrays: Array) -> Array:
        """The op on float64 stand-ins for its data."""
        attrs = {**node.attrs, "value": 0} if op is ops.pad else node.attrs
        return np.asarray(op.evaluate(*map(np.asarray, arrays), *(index.value for index in indices), **attrs))

    if op.kind in (Kind.VIEW, Kind.ASSEMBLY) or (op is ops.scatter and not combiner):
        return apply(*(x.tolerance for x in data))
    if op is ops.stockham:
        return _of_fourier(node, *data)
    if is_float(node.dtype):
        if op.kind is Kind.CONTRACTION:
            # A scale that is folded into the weights may remove an overflow.
            overflow = np.where(np.isinf(result.wide) & (numerics >= ROUNDING), np.inf, 0)
            return _of_contraction(node, apply, *data) + _of_winograd(node, data, numerics) + overflow
        if combiner is ops.add:
            return _of_sum(node, apply, data, result)
        if combiner is ops.mul:
            return _of_product(node, apply, data, result)
        if combiner in (ops.maximum, ops.minimum):
            sign = -1 if combiner is ops.minimum else 1
            worst = np.maximum(sign * apply(*(sign * x.tolerance for x in data)), 0)
            return worst + _either_zero(node.dtype, data, result)
    return np.inf if any(x.tolerance.any() for x in data) else 0


def _ulps(count: Array | int, dtype: DType, magnitude: Array) -> Array:
    info = ml_dtypes.finfo(dtype)
    return count * (float(info.eps) * magnitude + float(info.smallest_subnormal))


def _either_zero(dtype: DType, operands: Sequence[Estimate], result: Estimate) -> Array | float:
    """Which of 0 and -0 wins a maximum depends on the order."""
    negative_zero = any((np.signbit(x.wide) & (x.wide == 0)).any() for x in operands)
    return _ulps(negative_zero & (result.wide == 0), dtype, np.zeros(()))


def _inherited(node: Node, operands: Sequence[Estimate], result: Estimate) -> Array | float:
    """The spread of an elementwise op's results over the ends of its operands' ranges."""
    op, spread = node.op, np.zeros(result.value.shape)
    slack = sum(x.tolerance for x in operands)
    undecided = np.isinf(slack) | (
        slack > (0 if Trait.JUMPS in op.traits else 0.1 if Trait.PERIODIC in op.traits else np.inf)
    )
    if op is ops.where:
        condition, x, y = operands
        return condition.tolerance + np.where(condition.value, x.tolerance, y.tolerance)
    if op in (ops.bitcast, ops.copysign):  # the sign and the payload of a NaN are not promised
        undecided = undecided | np.isnan(operands[-1].wide)
    if op in (ops.equal, ops.not_equal):
        undecided = undecided | ((slack > 0) & (np.abs(operands[0].wide - operands[1].wide) <= 2 * slack))
    if op is ops.pow:  # a negative number has a power only at whole exponents, which the probes would miss
        base, exponent = operands
        holds_a_whole = np.abs(exponent.wide - np.rint(exponent.wide)) < exponent.tolerance
        undecided = undecided | ((base.wide < 0) & holds_a_whole)
    if op is ops.cast and not is_float(node.dtype):  # far apart, two floats may wrap to one integer
        undecided = undecided | (slack >= 1)
    if np.any(slack):
        for point in itertools.product(*map(_probes, operands)):
            probed = evaluate_node(node, point)
            same = (probed == result.value) | ((probed != probed) & (result.value != result.value))
            distance = np.abs(probed.astype(np.float64) - result.wide) if is_float(node.dtype) else np.inf
            spread = np.maximum(spread, np.where(same, 0, distance))
        if is_float(node.dtype):  # a range that holds zero holds both zeros
            spread = spread + _ulps((slack > 0) & (result.wide == 0), node.dtype, np.zeros(()))
    if Trait.POLES in op.traits:
        undecided = undecided | (spread > np.abs(result.wide) / 2)
    return np.where(undecided, np.inf, spread)


def _probes(x: Estimate) -> list[Array]:
    """The middle and the ends of a range, and both zeros where it holds them."""
    if not is_float(x.value.dtype) or not x.tolerance.any():
        return [x.value]
    holds_zero = np.abs(x.wide) <= x.tolerance
    zeros = [np.where(holds_zero, zero, x.wide) for zero in (0.0, -0.0)] if holds_zero.any() else []
    points = x.wide - x.tolerance, x.wide + x.tolerance, *zeros
    return [x.value, *(np.where(x.tolerance > 0, point, x.wide).astype(x.value.dtype) for point in points)]


def _own_rounding(node: Node, operands: Sequence[Estimate], result: Estimate, numerics: Numerics) -> Array | float:
    op, dtype = node.op, node.dtype
    if not is_float(dtype):
        return 0
    if op in (ops.maximum, ops.minimum):
        return _either_zero(dtype, operands, result)
    magnitude, rewritten = result.finite_magnitude, numerics >= ROUNDING and op in _ULPS_IF_REWRITTEN
    if op is ops.fma or rewritten:
        a, b = operands[0].wide, operands[1].wide
        product = np.abs(a * b) if op is ops.fma else np.abs(result.wide)
        overflow = np.isfinite(a) & np.isfinite(b) & (b != 0) & (product > float(ml_dtypes.finfo(dtype).max))
        magnitude = np.maximum(magnitude, np.where(np.isfinite(product), product, 0))
        return np.where(overflow, np.inf, _ulps(_ULPS_IF_REWRITTEN.get(op, 2), dtype, magnitude))
    if numerics >= ROUNDING and op in (ops.add, ops.sub, ops.cast):  # what follows a rounding may be reassociated
        return _ulps(2 * (sum(x.tolerance for x in operands) > 0), dtype, magnitude)
    return _accumulated(2 * op.ulps, dtype, magnitude, magnitude) if op.ulps else 0  # both sides may stray


def _accumulated(ulps: Array | int, dtype: DType, magnitude: Array, final: Array) -> Array:
    """`ulps` errors at `magnitude` in the working precision, then one rounding of `final` to a narrower dtype."""
    working = working_dtype(dtype)
    error = _ulps(ulps, working, magnitude) + _ulps(int(working != dtype), dtype, final)
    return np.where(magnitude > float(ml_dtypes.finfo(working).max), np.inf, error)


def _of_sum(node: Node, apply: Callable[..., Array], data: Sequence[Estimate], result: Estimate) -> Array:
    terms = apply(*(np.ones(x.value.shape) for x in data))
    inherited, magnitude = apply(*(x.tolerance for x in data)), apply(*(x.finite_magnitude for x in data))
    if node.op is ops.scatter:
        return inherited + _accumulated(terms - 1, node.dtype, magnitude, result.finite_magnitude + inherited)
    ulps = terms if node.dtype.itemsize == 8 else np.minimum(terms, _SUM_ULPS)
    return inherited + _accumulated(ulps, node.dtype, magnitude + inherited, result.finite_magnitude + inherited)


def _of_fourier(node: Node, x: Estimate) -> Array:
    """Each result is a sum over both parts of a whole row, with a few roundings in each pass."""
    axes, passes = (node.attrs.axis, -1), x.value.shape[node.attrs.axis].bit_length()
    inherited, magnitude = (part.sum(axes, keepdims=True) for part in (x.tolerance, np.abs(x.wide)))
    rounding = _accumulated(2 * passes, node.dtype, magnitude, magnitude)
    return (inherited + rounding) * abs(node.attrs.scale) + _ulps(1, node.dtype, np.zeros(()))


def _of_product(node: Node, apply: Callable[..., Array], data: Sequence[Estimate], result: Estimate) -> Array:
    """The order decides whether a partial product overflows or underflows."""
    dtype = working_dtype(node.dtype)
    info, sizes = ml_dtypes.finfo(dtype), [x.finite_magnitude for x in data]
    highest = apply(*(np.maximum(size + x.tolerance, 1) for size, x in zip(sizes, data)))
    lowest = apply(*(np.where(size > 0, np.minimum(size, 1), 1) for size in sizes))
    upper = apply(*(size + x.tolerance for size, x in zip(sizes, data)))
    inherited = upper - apply(*sizes)
    may_vanish = any(((size <= x.tolerance) & (x.tolerance > 0)).any() for size, x in zip(sizes, data))
    undecided = (highest > float(info.max)) | (lowest < float(info.smallest_normal)) | may_vanish
    terms = (
        sum(x.value.size for x in data)
        if node.op is ops.scatter
        else np.log(apply(np.full(sizes[0].shape, 1.01))) * 101
    )
    rounding = _ulps(terms, dtype, upper) + _ulps(1, node.dtype, result.finite_magnitude + inherited)
    return np.where(undecided, np.inf, inherited + rounding)


def _of_contraction(node: Node, apply: Callable[..., Array], a: Estimate, b: Estimate) -> Array | float:
    """A value that is not finite may spread within its tile."""
    if not all(np.isfinite(x.wide).all() and np.isfinite(x.tolerance).all() for x in (a, b)):
        return np.inf
    size_a, size_b = np.abs(a.wide), np.abs(b.wide)
    inherited = apply(a.tolerance, size_b + b.tolerance) + apply(size_a, b.tolerance)
    terms, magnitude = apply(np.ones(size_a.shape), np.ones(size_b.shape)), apply(size_a, size_b) + inherited
    # Two more roundings, and two of the narrow dtype, cover a scale that was folded into the weights.
    return inherited + _accumulated(terms + 2, node.dtype, magnitude, 2 * magnitude)


def _of_winograd(node: Node, data: Sequence[Estimate], numerics: Numerics) -> Array | float:
    """Winograd's algorithm mixes neighbours, so an element's error follows the largest values and not its own."""
    x, weight = (operand.finite_magnitude for operand in data)
    plain = node.op is ops.conv and {*node.attrs.strides, *node.attrs.dilations, node.attrs.groups} == {1}
    if node.op is not ops.conv_winograd and not (plain and weight.shape[2:] == (3, 3) and numerics >= ROUNDING):
        return 0
    magnitude = _WINOGRAD_GROWTH * (x.max((2, 3), initial=0) @ weight.sum((2, 3)).T)[..., None, None]
    return _accumulated(1, node.dtype, magnitude, np.zeros(()))
