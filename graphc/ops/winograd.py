"""A convolution marked for Winograd's algorithm, which trades multiplications for additions."""

from graphc.errors import ShapeError
from graphc.ir import Array, Format, Kind, Node, Op, Precision, TensorType, evaluate, is_float

from .convolution import conv
from .slicing import Padding
from .sources import constant
from .windows import canonical_window

TILES = 2, 4


def _expand(x: Node, weight: Node, *, padding: Padding, tile: int) -> Node:
    return conv(x, weight, padding=padding)


def _infer(x: TensorType, weight: TensorType, *, padding: Padding, tile: int) -> TensorType:
    if tile not in TILES or weight.shape[2:] != (3, 3) or not is_float(x.dtype):
        raise ShapeError(f"conv_winograd needs a 3 x 3 float weight and a tile of 2 or 4, not {weight} and {tile}")
    result = conv.infer(x, weight, strides=(1, 1), padding=padding, dilations=(1, 1))
    assert isinstance(result, TensorType)
    return result


def _evaluate(x: Array, weight: Array, *, padding: Padding, tile: int) -> Array:
    return evaluate([conv(constant(value=x), constant(value=weight), padding=padding)])[0]


conv_winograd = Op(
    "conv_winograd",
    _infer,
    _evaluate,
    kind=Kind.CONTRACTION,
    prepare=canonical_window,
    expand=_expand,
    precision=Precision.LOW,
    prefers=(Format.NHWC,),
)
"""`conv` with a 3 x 3 window and stride 1. A back end may compute it in squares of `tile` x `tile` results."""
