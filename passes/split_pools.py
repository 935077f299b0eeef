"""Turns a pool with a large window into pools whose work is shared between windows, and that test for no border."""

import math
from collections.abc import Sequence

from graphc import ops
from graphc.analysis.stages import UNROLLED_WINDOW
from graphc.ir import Node, value_range, working_dtype
from graphc.ir.sizes import hint, is_open
from graphc.ops.pooling import along_one_axis
from graphc.ops.slicing import span_of
from graphc.ops.windows import image_padding, reach
from graphc.rewrite import EXACT, ROUNDING, Outcome, rule, rule_pass

_STORING = 4
"""What it costs to store an element, in taps."""


def _is_large(node: Node) -> bool:
    window = node.attrs.window
    is_fixed = not is_open(*window, *node.attrs.strides, *node.attrs.dilations)
    return is_fixed and bool(node.size) and math.prod(window) > UNROLLED_WINDOW


def _may_split(node: Node) -> bool:
    """Partial sums in half precision would be rounded."""
    return _is_large(node) and (node.op is ops.max_pool or node.dtype == working_dtype(node.dtype))


def _pays(node: Node, parts: Sequence[Node]) -> bool:
    def cost(pool: Node) -> int:
        return hint(pool.size) * (math.prod(pool.attrs.window) + _STORING)

    return sum(map(cost, parts)) < 0.8 * cost(node)


@rule(ops.max_pool, ops.sum_pool, numerics=ROUNDING)
def pool_by_axes(node: Node) -> Outcome:
    """Overlapping windows are pooled along one axis, and then along the next."""
    if not _may_split(node):
        return None
    parts = [node.operands[0]]
    for axis in range(2, node.ndim):
        parts.append(node.op(parts[-1], **along_one_axis(node.attrs, axis)))
    # An axis that is not pooled may still be padded or strided.
    is_plain = all(k > 1 or n == m for k, n, m in zip(node.attrs.window, node.shape[2:], parts[0].shape[2:]))
    return parts[-1] if is_plain and _pays(node, parts[1:]) else None


@rule(ops.max_pool, ops.sum_pool, numerics=EXACT)
def pad_before_pool(node: Node) -> Outcome:
    """A window that is a loop would test each tap for the border."""
    if not _is_large(node) or not any(map(any, node.attrs.padding)):
        return None
    fill = value_range(node.dtype)[0] if node.op is ops.max_pool else 0
    padded = ops.pad(node.operands[0], padding=image_padding(node.attrs.padding), value=fill)
    return node.op(padded, **{**node.attrs, "padding": 0})


@rule(ops.max_pool, ops.sum_pool, numerics=ROUNDING)
def pool_of_pools(node: Node) -> Outcome:
    """A long window is a few short ones side by side, and each of those serves many."""
    (x,), attrs = node.operands, node.attrs
    if not _may_split(node) or any(map(any, attrs.padding)) or (taps := max(attrs.window)) != math.prod(attrs.window):
        return None
    axis = attrs.window.index(taps)
    dilation, short = attrs.dilations[axis], math.isqrt(taps)
    count, rest = divmod(taps, short)

    def pool(source: Node, start: int, length: int, step: int) -> Node:
        span = (node.shape[2 + axis] - 1) * attrs.strides[axis] + reach(length, step)
        window, dilations = ([n if a == axis else 1 for a in range(x.ndim - 2)] for n in (length, step))
        seen = span_of(source, 2 + axis, start, span)
        return node.op(seen, window=window, strides=attrs.strides, dilations=dilations)

    shorts = node.op(x, window=[min(k, short) for k in attrs.window], dilations=attrs.dilations)
    parts = [pool(shorts, 0, count, short * dilation)]
    parts += [pool(x, count * short * dilation, rest, dilation)] if rest else []
    if not _pays(node, [shorts, *parts]):
        return None
    assert node.op.combiner
    return node.op.combiner(*parts) if rest else parts[0]


split_pools = rule_pass(
    "split_pools", "Splits pools with large windows into smaller ones.", [pool_by_axes, pad_before_pool, pool_of_pools]
)
