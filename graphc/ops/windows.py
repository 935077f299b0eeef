"""The geometry of a window that slides over the spatial axes, shared by convolution and pooling."""

from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np

from graphc.errors import ShapeError
from graphc.ir import Node, Shape
from graphc.ir.sizes import greatest, is_open, least, require

from .slicing import Padding

ONES: Any = 1
UNPADDED: Any = 0
"""The defaults of a window's attributes. `canonical_window` spells them out before a rule sees them."""


class Geometry(TypedDict):
    strides: Shape
    padding: Padding
    dilations: Shape


def canonical_window(operands: Sequence[Node], attrs: dict[str, Any]) -> Sequence[Node]:
    """One number stands for every spatial axis, and one padding for both ends of its axis."""
    rank = operands[0].ndim - 2
    if rank < 1:
        raise ShapeError(f"a batch of images has shape (N, C, ...), not {list(operands[0].shape)}")
    for name in attrs.keys() & {"window", "strides", "dilations", "padding"}:
        values = attrs[name] if isinstance(attrs[name], Sequence) else [attrs[name]] * rank
        if len(values) != rank:
            raise ShapeError(f"{name} needs one value or {rank}, not {attrs[name]}")
        attrs[name] = [v if name != "padding" or isinstance(v, Sequence) else (v, v) for v in values]
    return operands


def reach(taps: int, dilation: int) -> int:
    """The number of elements from a window's first tap to its last."""
    return (taps - 1) * dilation + 1


def output_size(size: Shape, window: Shape, strides: Shape, padding: Padding, dilations: Shape) -> Shape:
    positive = *window, *strides, *dilations, *(end + 1 for pair in padding for end in pair)
    if len(window) != len(size) or not all(require(number > 0) for number in positive):
        raise ShapeError(f"no such window over {list(size)}: {window=}, {strides=}, {padding=}, {dilations=}")
    room = [n + sum(pair) - reach(k, d) for n, k, pair, d in zip(size, window, padding, dilations)]
    if not all(require(n >= 0) for n in room):
        raise ShapeError(f"a window of {list(window)} is larger than the padded image of {list(size)}")
    return tuple(n // stride + 1 for n, stride in zip(room, strides))


def same_padding(size: Shape, window: Shape, strides: Shape, dilations: Shape) -> Padding:
    """The padding that gives `ceil(size / stride)` outputs. An odd element goes at the end."""
    totals = (
        greatest((-(-n // s) - 1) * s + reach(k, d) - n, 0) for n, k, s, d in zip(size, window, strides, dilations)
    )
    return tuple((total // 2, total - total // 2) for total in totals)


def ceil_mode_padding(size: Shape, window: Shape, strides: Shape, padding: Padding, dilations: Shape) -> Padding:
    """Padding that admits a last, partial window, unless that window would start in the padding."""
    result = []
    for n, k, stride, (before, after), d in zip(size, window, strides, padding, dilations):
        last = -(-(before + n + after - reach(k, d)) // stride) * stride
        if is_open(last):
            last = least(last, (before + n - 1) // stride * stride)
        elif last >= before + n:
            last -= stride
        result.append((before, greatest(last + reach(k, d) - before - n, 0)))
    return tuple(result)


def taps(window: Shape, outputs: Shape, strides: Shape, dilations: Shape) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
    """Each position in the window, with the slices of the padded (N, C, ...) image that it sees."""
    for tap in np.ndindex(*window):
        spans = (slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in zip(tap, outputs, strides, dilations))
        yield tap, (slice(None), slice(None), *spans)


def image_padding(padding: Padding) -> Padding:
    return ((0, 0), (0, 0), *padding)
