"""Picks the convolutions for which Winograd's algorithm pays."""

import math

from graphc import ops
from graphc.ir import Node, is_float, working_dtype
from graphc.ir.sizes import hint, is_open
from graphc.ops.winograd import TILES
from graphc.rewrite import ROUNDING, Outcome, Refusal, is_weight, rule, rule_pass
from graphc.target import Tuning, current_tuning


def _time(multiply_adds: int, weight_bytes: int, tuning: Tuning) -> float:
    """One multiply-add of a register tile is the unit."""
    return multiply_adds + tuning.costs.streamed_byte * max(weight_bytes - tuning.caches.last, 0)


def _winograd_time(node: Node, batch: int, tile: int, tuning: Tuning) -> float:
    _, outputs, *size = node.shape
    inputs, points, costs = node.operands[0].shape[1], (tile + 2) ** 2, tuning.costs
    values = hint(batch * math.prod(-(-n // tile) for n in size)) * points
    products = _time(values * inputs * outputs, points * inputs * outputs * working_dtype(node.dtype).itemsize, tuning)
    return 1.1 * products + values * (inputs + outputs) * costs.winograd_transform + costs.winograd_kernels


@rule(ops.conv, numerics=ROUNDING)
def use_winograd(node: Node) -> Outcome:
    """A 3 x 3 convolution needs up to four times fewer multiplications on transformed tiles."""
    x, weight = node.operands
    plain = node.attrs.strides == node.attrs.dilations == (1, 1) and node.attrs.groups == 1
    if weight.shape[2:] != (3, 3) or not plain or not node.size or is_open(*x.shape[1:2], *sum(node.attrs.padding, ())):
        return None
    if not is_float(node.dtype):
        return None
    if not is_weight(weight):
        return Refusal("the weight would have to be transformed at every call")
    tuning = current_tuning()
    # An open batch is often 1, and then the larger weights of a larger tile cost dearly.
    batch = node.shape[0]
    tile = min(sorted(TILES), key=lambda tile: _winograd_time(node, 1 if is_open(batch) else batch, tile, tuning))
    time = _winograd_time(node, batch, tile, tuning)
    if time > 0.9 * _time(hint(node.size) * 9 * x.shape[1], weight.size * working_dtype(node.dtype).itemsize, tuning):
        return Refusal("the transforms, or the larger weights, would cost more than is saved")
    return ops.conv_winograd(x, weight, padding=node.attrs.padding, tile=tile)


winograd = rule_pass("winograd", "Marks 3 x 3 convolutions for Winograd's algorithm.", [use_winograd])
