"""The attributes that place a sliding window, which convolution and pooling share."""

from collections.abc import Sequence
from typing import TypedDict

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Shape
from graphc.ops.slicing import Padding
from graphc.ops.windows import Geometry, reach

from ..values import one_of


class Window(TypedDict, total=False):
    """The attributes as ONNX gives them."""

    auto_pad: str
    pads: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]


def paired(pads: Sequence[int] | None, rank: int) -> Padding:
    """ONNX lists the beginnings of all axes, and then their ends."""
    pads = pads or [0] * 2 * rank
    if len(pads) != 2 * rank:
        raise ShapeError(f"{rank} axes need {2 * rank} pads, not {list(pads)}")
    return tuple(zip(pads[:rank], pads[rank:]))


def unpaired(padding: Padding) -> list[int]:
    return [amount for side in zip(*padding) for amount in side]


def covered_by(size: Shape, window: Shape, strides: Shape, dilations: Shape) -> Shape:
    """The extent that `size` windows cover, from the first tap of the first to the last tap of the last."""
    return tuple(stride * (n - 1) + reach(k, d) for n, k, stride, d in zip(size, window, strides, dilations))


def geometry_of(
    size: Shape,
    window: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
) -> Geometry:
    ones = (1,) * len(size)
    strides, dilations = tuple(strides or ones), tuple(dilations or ones)
    same = ops.same_padding(size, tuple(window), strides, dilations)
    paddings = {
        "NOTSET": paired(pads, len(size)),
        "VALID": paired(None, len(size)),
        "SAME_UPPER": same,
        "SAME_LOWER": tuple((after, before) for before, after in same),
    }
    return {"strides": strides, "padding": one_of("auto_pad", auto_pad or "NOTSET", paddings), "dilations": dilations}
