"""Pad, which also crops."""

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, Array, Node

from ..registry import converter
from ..values import Integers, numbers, one_of, scalar


@converter("Pad")
def _pad(x: Node, pads: Integers, value: Node | float | None = None, axes: Integers = None, *, mode: str) -> Node:
    one_of("mode", mode, dict.fromkeys(["constant", "reflect", "edge", "wrap"]))
    amounts, padded = numbers(pads), ops.axes_in(numbers(axes) or None, x.ndim)
    changes = np.zeros((x.ndim, 2), np.int64)
    changes[list(padded)] = np.reshape(amounts, (2, len(padded))).T
    if (x.shape + changes.sum(1) < 0).any():
        raise ShapeError(f"the pads {amounts} take more from {x.type} than there is")
    padding = np.maximum(changes, 0).tolist()
    if mode == "constant":
        return _cropped(_pad_with(x, padding, value) if changes.max(initial=0) else x, changes)
    return ops.pad_by_copying(_cropped(x, changes), padding, mode)


def _cropped(x: Node, changes: Array) -> Node:
    """Negative pads take elements away."""
    keys = [slice(-before, size + after) for size, (before, after) in zip(x.shape, np.minimum(changes, 0))]
    return ops.slice(x, **ops.region_of(x.shape, keys)) if changes.min(initial=0) else x


def _pad_with(x: Node, padding: list[list[int]], value: Node | float | None) -> Node:
    if not isinstance(value, Node):
        return ops.pad(x, padding=padding, value=value or 0)
    if (fixed := ops.value_of(value)) is not None:
        return ops.pad(x, padding=padding, value=fixed.item() if fixed.size else 0)
    inside = ops.pad(ops.full(x.shape, True, BOOL), padding=padding)
    return ops.where(inside, ops.pad(x, padding=padding), scalar(value))
