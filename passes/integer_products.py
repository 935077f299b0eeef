"""Multiplies quantized values as the integers that they are. Scales and zero points move behind the product.

((a - za) * sa) @ ((b - zb) * sb)  =  (a @ b - za * sum(b) - zb * sum(a) + depth * za * zb) * (sa * sb)
"""

import math
from typing import Any

from graphc import ops
from graphc.ir import FLOAT32, INT32, Kind, Node, is_float, working_dtype
from graphc.ir.sizes import is_open, proved, same
from graphc.ops.quantization import BYTES, UINT8
from graphc.ops.windows import image_padding
from graphc.rewrite import EXACT, ROUNDING, Outcome, Refusal, rule, rule_pass, scalar_of, uses

from .quantized_values import Quantized, known_value, quantized

_MAX_TERMS = 2**31 // (255 * 255)


@rule(ops.item, numerics=EXACT)
def open_integer_call(node: Node) -> Outcome:
    """An imported op such as QLinearConv is a call, whose product has to be seen."""
    (call,) = node.operands
    if call.op is not ops.call or len(call.attrs.body.outputs) > 1:
        return None
    products = (x for x in call.attrs.body.walk() if x.op.kind is Kind.CONTRACTION)
    is_quantized = any(x.dtype == INT32 or quantized(x.operands[1]) for x in products)
    return call.attrs.body.inline(call.operands)[0] if is_quantized else None


@rule(ops.reshape, ops.transpose, ops.slice, ops.gather, ops.max_pool, numerics=EXACT)
def dequantize_late(node: Node) -> Outcome:
    """What only moves or picks elements can do so among the integers."""
    source, *indices = node.operands
    if source.op is not ops.dequantize:
        return None
    q, scale, zero = source.operands
    if node.op is ops.transpose:
        moved = (node.copy_onto([x]) if x.ndim == q.ndim > 1 else x for x in source.operands)
        axis = node.attrs.axes.index(source.attrs.axis % q.ndim) if max(scale.size, zero.size) > 1 else 0
        return source.with_operands(list(moved), {"axis": axis})
    if scale.size > 1 or zero.size > 1 or (node.op is ops.max_pool and not _keeps_order(node, scale)):
        return None
    return source.with_operands([node.with_operands([q, *indices]), scale, zero])


def _keeps_order(pool: Node, scale: Node) -> bool:
    """Every window has to hold an element, since padding is less than any."""
    pairs = zip(pool.attrs.padding, pool.attrs.window, pool.attrs.dilations)
    is_filled = all(proved(end < taps) and dilation == 1 for pair, taps, dilation in pairs for end in pair)
    return is_filled and 0 < (scalar_of(scale) or 0) < math.inf


@rule(ops.quantize, numerics=EXACT)
def drop_round_trip(node: Node) -> Outcome:
    """Bytes that are dequantized and quantized again on the same scale are as they were."""
    source = node.operands[0]
    if source.op is not ops.dequantize or node.dtype not in BYTES or source.operands[0].dtype != node.dtype:
        return None
    ours, theirs = ([scalar_of(x) for x in each.operands[1:]] for each in (node, source))
    is_exact = source.dtype == working_dtype(source.dtype) and 1e-30 < abs(ours[0] or 0) < 1e30
    return source.operands[0] if is_exact and None not in ours and ours == theirs else None


@rule(ops.quantize, numerics=ROUNDING)
def merge_scales(node: Node) -> Outcome:
    """The division by the new scale moves into the old scales and the bias."""
    x, scale, zero = node.operands
    divisor = scalar_of(scale)
    if x.op is ops.dequantize or x.dtype != FLOAT32 or divisor is None or divisor == 1 or not 1e-20 < divisor < 1e20:
        return None
    if known_value(x) is not None or (steps := _divided(x, divisor)) is None:
        return None
    return node.with_operands([steps, ops.const(1, x.dtype), zero])


def _divided(x: Node, divisor: float) -> Node | None:
    """`x / divisor`, if that takes no more work in a call. The divisor is positive."""
    if x.op is ops.dequantize:
        q, scale, zero = x.operands
        return None if known_value(scale) is None else x.with_operands([q, scale / divisor, zero])
    if x.op is not ops.mul and known_value(x) is not None:
        return x / divisor
    if uses(x) > 1:
        return None
    if x.op is ops.mul:
        total, factor = x.operands
        is_total = total.op is ops.cast and total.operands[0].dtype == INT32 and known_value(factor) is not None
        return total * (factor / divisor) if is_total else None
    if x.op not in (ops.add, ops.bias_add, ops.relu, ops.maximum, ops.minimum):
        return None
    parts = [part for operand in x.operands if (part := _divided(operand, divisor)) is not None]
    return x.with_operands(parts) if len(parts) == len(x.operands) else None


@rule(ops.matmul, ops.conv, numerics=ROUNDING)
def multiply_integers(node: Node) -> Outcome:
    """A product of two quantized values is one of their bytes."""
    left, right = map(quantized, node.operands)
    if left is None or right is None or not (is_float(node.dtype) or node.dtype == INT32):
        return None
    rank, is_conv = node.operands[1].ndim, node.op is ops.conv
    depth = tuple(range(1, rank)) if is_conv else (-2,)
    terms = math.prod(node.operands[1].shape[axis] for axis in depth)
    if left.varies_along(range(-rank, 0) if is_conv else (-1,)) or right.varies_along(depth):
        return Refusal("a scale or a zero point changes along the axis that is summed over")
    if is_float(node.dtype) and not proved(terms <= _MAX_TERMS):
        return Refusal("its sums may not fit 32 bits")
    left, right = left.unsigned(), right.signed()

    def for_results(x: Node) -> Node:
        """What has an entry for each column of the right side."""
        return ops.along_axis(x, 1, rank) if is_conv and x.size != 1 else ops.reshape_to(x, ()) if x.size == 1 else x

    if is_conv:
        x, geometry = _padded(node, left)
        total = ops.conv_integer(x, right.values, **geometry)
    else:
        total = ops.matmul_integer(left.values, right.values)
    if left.zero is not None:
        weights = ops.sum(ops.astype(right.values, INT32), axes=depth, keepdims=True)
        total = total - left.zero * for_results(weights if right.zero is None else weights - right.zero * terms)
    if right.zero is not None:
        seen = _window_sums(x, right.values, geometry) if is_conv else _row_sums(left.values)
        total = total - for_results(right.zero) * seen
    if not is_float(node.dtype):
        return total
    wide = working_dtype(node.dtype)
    factors = (ops.const(1, wide) if each.scale is None else ops.astype(each.scale, wide) for each in (left, right))
    return ops.astype(ops.astype(total, wide) * (next(factors) * for_results(next(factors))), node.dtype)


def _padded(conv: Node, image: Quantized) -> tuple[Node, dict[str, Any]]:
    """The image and the geometry. What stands for 0 is the zero point, and a convolution would pad with 0."""
    geometry, padding = dict(conv.attrs), image_padding(conv.attrs.padding)
    if image.zero is None or all(same(end, 0) for pair in padding for end in pair):
        return image.values, geometry
    geometry["padding"] = 0
    if (known := known_value(image.zero)) is not None:
        return ops.pad(image.values, padding=padding, value=known.item()), geometry
    zero = ops.astype(image.zero, UINT8)
    return ops.pad(image.values - zero, padding=padding) + zero, geometry


def _row_sums(a: Node) -> Node:
    return ops.sum(ops.astype(a, INT32), axes=-1, keepdims=True)


def _window_sums(x: Node, weight: Node, geometry: dict[str, Any]) -> Node:
    groups = geometry["groups"]
    sums = ops.conv_integer(x, ops.full((groups, *weight.shape[1:]), 1, weight.dtype), **geometry)
    return sums if groups in (1, weight.shape[0]) else ops.repeat(sums, weight.shape[0] // groups, 1)


@rule(Kind.CONTRACTION, numerics=ROUNDING)
def keep_weight_quantized(node: Node) -> Outcome:
    """Floats times a quantized weight: the weight is read narrow, and scaled after the sum or as it is read."""
    is_constant = [
        x.op is ops.dequantize and all(known_value(part) is not None for part in x.operands) for x in node.operands
    ]
    if not any(is_constant):
        return None
    x, weight = node.operands[:2]
    if is_constant[1] and node.dtype == FLOAT32 and weight.operands[0].dtype in BYTES:
        if node.op in (ops.conv, ops.matmul) and (scaled := _scaled_after(node, x, weight)) is not None:
            return scaled
        if node.op is ops.matmul and (blocks := _in_blocks(weight)):
            return ops.matmul_blocks(x, *blocks)
    # Any other would be dequantized at every call.
    return node.with_operands(
        [ops.const(known_value(x)) if known else x for x, known in zip(node.operands, is_constant)]
    )


def _scaled_after(node: Node, x: Node, weight: Node) -> Node | None:
    is_conv, found = node.op is ops.conv, quantized(weight)
    if found is None or found.varies_along(range(1, weight.ndim) if is_conv else (-2,)):
        return None
    values, scale, zero = found.signed()
    if zero is not None or scale is None:
        return None
    product = node.with_operands([x, ops.cast(values, dtype=node.dtype, inserted=True, optional=True)])
    return product * (ops.along_axis(scale, 1, node.ndim) if is_conv else scale)


def _in_blocks(weight: Node) -> list[Node] | None:
    """The operands of `matmul_blocks`."""
    q, *parameters = weight.operands
    if q.ndim != 2 or not q.size or is_open(*q.shape):
        return None
    block, axis = weight.attrs.block, weight.attrs.axis % 2
    if max(x.size for x in parameters) > 1 and (axis != 0 or q.shape[0] % block if block else axis != 1):
        return None
    shape = q.shape[0] // block if block and max(x.size for x in parameters) > 1 else 1, q.shape[1]
    return [q, *(ops.const(known_value(ops.broadcast_to(x, shape))) for x in parameters)]


integer_products = rule_pass(
    "integer_products",
    "Multiplies quantized values as integers, and keeps quantized weights narrow.",
    [open_integer_call, dequantize_late, drop_round_trip, merge_scales, multiply_integers, keep_weight_quantized],
)
