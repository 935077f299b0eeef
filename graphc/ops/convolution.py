"""Convolution over any number of spatial axes, and its two adjoints. Each one's gradients are the other two."""

import math
from collections.abc import Callable
from types import EllipsisType

import numpy as np

from graphc.errors import ShapeError
from graphc.ir import Array, Format, Kind, Node, Op, Precision, Shape, TensorType, working_dtype
from graphc.ir.sizes import require, require_same

from .elementwise import NUMBERS, shared_dtype
from .slicing import Padding, pad_array
from .windows import ONES, UNPADDED, canonical_window, image_padding, output_size, taps


def _conv_type(
    x: TensorType,
    weight: TensorType,
    *,
    strides: Shape = ONES,
    padding: Padding = UNPADDED,
    dilations: Shape = ONES,
    groups: int = 1,
) -> TensorType:
    shared_dtype("conv", (x, weight), NUMBERS)
    if (
        weight.ndim != x.ndim
        or groups < 1
        or weight.shape[0] % groups
        or not require(weight.shape[1] * groups == x.shape[1])
    ):
        raise ShapeError(f"conv cannot apply a weight of {weight} to {x} with groups={groups}")
    size = output_size(x.shape[2:], weight.shape[2:], strides, padding, dilations)
    return x.with_shape((x.shape[0], weight.shape[0], *size))


def _conv_transpose_type(
    y: TensorType,
    weight: TensorType,
    *,
    size: Shape,
    strides: Shape = ONES,
    padding: Padding = UNPADDED,
    dilations: Shape = ONES,
    groups: int = 1,
) -> TensorType:
    x = y.with_shape((y.shape[0], weight.shape[1] * groups, *size))
    forward = _conv_type(x, weight, strides=strides, padding=padding, dilations=dilations, groups=groups)
    if not require_same(forward.shape, y.shape):
        raise ShapeError(f"conv_transpose cannot make {x} from {y} with a weight of {weight}")
    return x


def _conv_weight_grad_type(
    x: TensorType,
    y: TensorType,
    *,
    window: Shape,
    strides: Shape = ONES,
    padding: Padding = UNPADDED,
    dilations: Shape = ONES,
    groups: int = 1,
) -> TensorType:
    weight = TensorType(y.dtype, (y.shape[1], x.shape[1] // max(groups, 1), *window))
    forward = _conv_type(x, weight, strides=strides, padding=padding, dilations=dilations, groups=groups)
    if not require_same(forward.shape, y.shape):
        raise ShapeError(f"no convolution with a weight of {weight} takes {x} to {y}")
    return weight


def _by_group(images: Array, groups: int) -> Array:
    """(N, C, ...) as (N, groups, C / groups, positions)."""
    batch, channels, *size = images.shape
    return images.astype(working_dtype(images.dtype), copy=False).reshape(
        batch, groups, channels // groups, math.prod(size)
    )


def _at(tap: Shape) -> tuple[int | EllipsisType, ...]:
    return (..., *tap)


def _tap_weights(weight: Array, tap: Shape, groups: int) -> Array:
    """(groups, outputs, inputs)."""
    shape = groups, weight.shape[0] // groups, weight.shape[1]
    return weight[_at(tap)].astype(working_dtype(weight.dtype)).reshape(shape)


def _conv(x: Array, weight: Array, *, strides: Shape, padding: Padding, dilations: Shape, groups: int) -> Array:
    size = output_size(x.shape[2:], weight.shape[2:], strides, padding, dilations)
    padded = pad_array(x, padding=image_padding(padding))
    total = sum(
        _tap_weights(weight, tap, groups) @ _by_group(padded[seen], groups)
        for tap, seen in taps(weight.shape[2:], size, strides, dilations)
    )
    return np.reshape(total, (len(x), len(weight), *size)).astype(x.dtype)


def _conv_transpose(
    y: Array, weight: Array, *, size: Shape, strides: Shape, padding: Padding, dilations: Shape, groups: int
) -> Array:
    shape = len(y), weight.shape[1] * groups, *size
    padded = pad_array(np.zeros(shape, working_dtype(y.dtype)), padding=image_padding(padding))
    for tap, seen in taps(weight.shape[2:], y.shape[2:], strides, dilations):
        padded[seen] += (_tap_weights(weight, tap, groups).mT @ _by_group(y, groups)).reshape(padded[seen].shape)
    return padded[:, :, *(slice(before, before + n) for n, (before, _) in zip(size, padding))].astype(y.dtype)


def _conv_weight_grad(
    x: Array, y: Array, *, window: Shape, strides: Shape, padding: Padding, dilations: Shape, groups: int
) -> Array:
    padded = pad_array(x, padding=image_padding(padding))
    weight = np.empty((y.shape[1], x.shape[1] // groups, *window), x.dtype)
    for tap, seen in taps(window, y.shape[2:], strides, dilations):
        products = _by_group(y, groups) @ _by_group(padded[seen], groups).mT
        weight[_at(tap)] = products.sum(0).reshape(weight.shape[:2])
    return weight


def _geometry(node: Node) -> dict[str, object]:
    return {name: node.attrs[name] for name in ("strides", "padding", "dilations", "groups")}


def _conv_vjp(dy: Node, node: Node) -> list[Node]:
    x, weight = node.operands
    return [
        conv_transpose(dy, weight, size=x.shape[2:], **_geometry(node)),
        conv_weight_grad(x, dy, window=weight.shape[2:], **_geometry(node)),
    ]


def _conv_transpose_vjp(dx: Node, node: Node) -> list[Node]:
    y, weight = node.operands
    return [conv(dx, weight, **_geometry(node)), conv_weight_grad(dx, y, window=weight.shape[2:], **_geometry(node))]


def _conv_weight_grad_vjp(dw: Node, node: Node) -> list[Node]:
    x, y = node.operands
    return [conv_transpose(y, dw, size=x.shape[2:], **_geometry(node)), conv(x, dw, **_geometry(node))]


def _convolution(
    name: str,
    infer: Callable[..., TensorType],
    evaluate: Callable[..., Array],
    vjp: Callable[..., list[Node]],
    images: int,
) -> Op:
    return Op(
        name,
        infer,
        evaluate,
        kind=Kind.CONTRACTION,
        prepare=canonical_window,
        vjp=vjp,
        precision=Precision.LOW,
        prefers=(Format.NHWC,) * images,
    )


conv = _convolution("conv", _conv_type, _conv, _conv_vjp, images=1)
"""x is (N, C, ...) and the weight (O, C / groups, ...)."""

conv_transpose = _convolution("conv_transpose", _conv_transpose_type, _conv_transpose, _conv_transpose_vjp, images=1)
"""The adjoint of `conv` in its input, whose spatial shape is `size`. The attributes are those of that conv."""

conv_weight_grad = _convolution(
    "conv_weight_grad", _conv_weight_grad_type, _conv_weight_grad, _conv_weight_grad_vjp, images=2
)
"""The adjoint of `conv` in its weight, whose spatial shape is `window`."""
