"""Linear quantization, where the integer q stands for `(q - zero) * scale`, and the products of such integers.

As in ONNX, a scale and its zero point are scalars; or vectors along `axis`; or, with a `block`, have the shape of the
values but for one entry to each `block` along that axis. The zero point has the dtype of the integers.
"""

from typing import Any

import numpy as np

from graphc.errors import DTypeError, ShapeError
from graphc.ir import (
    FLOAT32,
    INT32,
    Array,
    Format,
    Kind,
    Node,
    Op,
    Shape,
    TensorType,
    evaluate,
    is_float,
    value_range,
    working_dtype,
)
from graphc.ir.sizes import is_open, require_same

from . import reductions
from .arithmetic import clip, maximum, minimum, rint
from .casts import astype, cast
from .composite import composite
from .convolution import conv
from .indexing import gather
from .logic import equal, where
from .products import matmul
from .slicing import Padding
from .sources import axis_in, constant, iota, value_of
from .statistics import widened
from .views import along_axis, repeat, reshape_to
from .windows import ONES, UNPADDED, canonical_window

UINT8, INT8 = np.dtype(np.uint8), np.dtype(np.int8)
BYTES = UINT8, INT8


def spread(parameter: Node, x: Node, axis: int, block: int = 0) -> Node:
    """A scale or a zero point, in a shape that broadcasts against x."""
    if parameter.size == 1:
        return reshape_to(parameter, ())
    axis = axis_in(axis, x.ndim)
    if not block:
        return along_axis(parameter, axis, x.ndim)
    if block < 0 or parameter.ndim != x.ndim or not require_same([parameter.shape[axis]], [-(-x.shape[axis] // block)]):
        raise ShapeError(f"{parameter.type} does not have one entry to each {block} along axis {axis} of {x.type}")
    if not is_open(x.shape[axis]) and x.shape[axis] % block == 0:
        return repeat(parameter, block, axis)
    return gather(parameter, iota(size=x.shape[axis]) // block, axis=axis)


def saturated(steps: Node, zero: Node) -> Node:
    """A real number of steps from the zero point, as the nearest integer of its dtype."""
    rounded, known = rint(widened(steps)), value_of(zero)
    shifted = rounded if known is not None and not known.any() else rounded + astype(zero, rounded.dtype)
    return astype(clip(shifted, *value_range(zero.dtype)), zero.dtype)


def _check_parameters(name: str, scale: Node, zero: Node) -> None:
    if not is_float(scale.dtype) or zero.dtype.kind not in "iu":
        raise DTypeError(f"{name} takes a float scale and an integer zero point, not {scale.type} and {zero.type}")


@composite()
def quantize(x: Node, scale: Node, zero: Node, *, axis: int = 0, block: int = 0) -> Node:
    """`x / scale + zero`, rounded to even and clipped."""
    _check_parameters("quantize", scale, zero)
    return saturated(x / spread(scale, x, axis, block), spread(zero, x, axis, block))


@composite()
def dequantize(q: Node, scale: Node, zero: Node, *, axis: int = 0, block: int = 0) -> Node:
    """`(q - zero) * scale`, in the dtype of the scale."""
    _check_parameters("dequantize", scale, zero)
    if q.dtype != zero.dtype:
        raise DTypeError(f"the zero point of {q.type} has its dtype, and not that of {zero.type}")
    exact = FLOAT32 if q.dtype.itemsize < 4 else q.dtype
    steps = cast(q, dtype=exact, inserted=True) - spread(astype(zero, exact), q, axis, block)
    wide = working_dtype(scale.dtype)
    return astype(astype(steps, wide) * spread(astype(scale, wide), q, axis, block), scale.dtype)


@composite()
def dynamic_quantize(x: Node) -> tuple[Node, Node, Node]:
    """`x` as uint8 over its own range, which is widened to hold 0; and the scale and the zero point."""
    low, high = minimum(reductions.min(x), 0), maximum(reductions.max(x), 0)
    scale = where(equal(low, high), 1, (high - low) / 255)
    zero = astype(clip(rint(-low / scale), 0, 255), UINT8)
    return quantize(x, scale, zero), scale, zero


def _contraction(name: str, infer: Any, expand: Any, **properties: Any) -> Op:
    """One that a back end may run as it is, and that `decompose` therefore leaves whole."""

    def value(*arrays: Array, **attrs: object) -> Array:
        return evaluate([expand(*(constant(value=array) for array in arrays), **attrs)])[0]

    return Op(name, infer, value, kind=Kind.CONTRACTION, expand=expand, **properties)


def _as_totals(name: str, left: TensorType, right: TensorType) -> tuple[TensorType, TensorType]:
    if (left.dtype, right.dtype) != (UINT8, INT8):
        raise DTypeError(f"{name} multiplies uint8 by int8, not {left} by {right}")
    return left.with_dtype(INT32), right.with_dtype(INT32)


def _conv_integer_type(
    x: TensorType,
    weight: TensorType,
    *,
    strides: Shape = ONES,
    padding: Padding = UNPADDED,
    dilations: Shape = ONES,
    groups: int = 1,
) -> Any:
    geometry = {"strides": strides, "padding": padding, "dilations": dilations, "groups": groups}
    return conv.infer(*_as_totals("conv_integer", x, weight), **geometry)


matmul_integer = _contraction(
    "matmul_integer",
    lambda a, b: matmul.infer(*_as_totals("matmul_integer", a, b)),
    lambda a, b: astype(a, INT32) @ astype(b, INT32),
)
"""A product of bytes, summed exactly in int32."""
conv_integer = _contraction(
    "conv_integer",
    _conv_integer_type,
    lambda x, weight, **attrs: conv(astype(x, INT32), astype(weight, INT32), **attrs),
    prepare=canonical_window,
    prefers=(Format.NHWC,),
)
"""`matmul` and `conv` of uint8 by int8, summed in int32."""


def _blocks_expanded(a: Node, q: Node, scale: Node, zero: Node) -> Node:
    return a @ dequantize(q, scale, zero, axis=0, block=q.shape[0] // scale.shape[0])


def _blocks_type(a: TensorType, q: TensorType, scale: TensorType, zero: TensorType) -> Any:
    if q.dtype not in BYTES or (a.dtype, scale.dtype, zero.dtype) != (FLOAT32, FLOAT32, q.dtype):
        raise DTypeError(f"matmul_blocks multiplies float32 by 8-bit integers with float32 scales, not {a} by {q}")
    is_plain = q.ndim == scale.ndim == 2 and not q.is_open and scale.shape == zero.shape and q.size and scale.size
    if not is_plain or q.shape[0] % scale.shape[0] or q.shape[1] != scale.shape[1]:
        raise ShapeError(f"{scale} and {zero} are not a scale and a zero point for each block of rows of {q}")
    return matmul.infer(a, q.with_dtype(a.dtype))


matmul_blocks = _contraction("matmul_blocks", _blocks_type, _blocks_expanded)
"""`a @ dequantize(q, scale, zero)` with blocks of rows, for a matrix that is decoded only as it is read."""
