"""Max, average and adaptive pooling."""

from collections.abc import Callable
from typing import Any

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Node, Op, Shape
from graphc.ir.sizes import is_open, require
from graphc.tracing.tensor import Tensor, data, on_tensors

from .operands import TensorLike, check_choice, named, real
from .products import Sizes, check_images, per_axis

_AVERAGE_MODES = "average", "average_count_exclude_padding"


def _geometry(
    name: str, x: Node, rank: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes
) -> dict[str, Any]:
    check_images(name, x, rank)
    window = per_axis("kernel_size", kernel_size, rank)
    strides = window if stride is None else per_axis("stride", stride, rank)
    pads = per_axis("padding", padding, rank)
    if min(*window, *strides) < 1 or any(pad >= size for pad, size in zip(pads, window)):
        raise ShapeError(f"{name} cannot take kernel_size={kernel_size}, stride={stride} and padding={padding}")
    return {"window": window, "strides": strides, "padding": tuple((pad, pad) for pad in pads)}


def _max_pool(name: str, rank: int) -> Callable[..., Tensor]:
    def max_pool(
        inp: TensorLike,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> Node:
        """The stride defaults to the kernel's size."""
        x = data(inp)
        geometry = _geometry(name, x, rank, kernel_size, stride, padding)
        geometry["dilations"] = per_axis("dilation", dilation, rank)
        if ceil_mode:
            geometry["padding"] = ops.ceil_mode_padding(x.shape[2:], **geometry)
        return ops.max_pool(x, **geometry)

    return named(name, max_pool)


def _avg_pool(name: str, rank: int) -> Callable[..., Tensor]:
    def avg_pool(
        inp: TensorLike,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        mode: str = "average_count_exclude_padding",
        ceil_mode: bool = False,
    ) -> Node:
        """The stride defaults to the kernel's size. With `mode="average"`, padding counts in the divisor."""
        check_choice("mode", mode, _AVERAGE_MODES)
        x = real(inp)
        geometry = _geometry(name, x, rank, kernel_size, stride, padding)
        return ops.avg_pool(x, count_padding=mode == "average", ceil_mode=ceil_mode, **geometry)

    return named(name, avg_pool)


max_pool1d, max_pool2d = _max_pool("max_pool1d", 1), _max_pool("max_pool2d", 2)
avg_pool1d, avg_pool2d = _avg_pool("avg_pool1d", 1), _avg_pool("avg_pool2d", 2)


def _adaptive(name: str, pool: Op, x: Node, oshp: Sizes) -> Node:
    """Output `i` of `m` covers the inputs from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`."""
    check_images(name, x, 2)
    size = per_axis("oshp", oshp, 2)
    if not all(require(n > 0) for n in (*size, *x.shape[2:])):
        raise ShapeError(f"{name} cannot pool {x.type} to {list(size)}")
    if size == (1, 1) and (pool is ops.avg_pool or is_open(*x.shape[2:])):
        return (ops.mean if pool is ops.avg_pool else ops.max)(x, axes=(2, 3), keepdims=True)
    if not is_open(*x.shape[2:]) and all(n % m == 0 for n, m in zip(x.shape[2:], size)):
        window = [n // m for n, m in zip(x.shape[2:], size)]
        return pool(x, window=window, strides=window)
    for axis in (3, 2):
        n, m = x.shape[axis], size[axis - 2]
        bins = [ops.slice_axis(x, axis, i * n // m, -(-(i + 1) * n // m)) for i in range(m)]
        x = ops.concat(*(pool(part, window=_whole_axis(part, axis)) for part in bins), axis=axis)
    return x


def _whole_axis(x: Node, axis: int) -> Shape:
    return tuple(x.shape[a] if a == axis else 1 for a in range(2, x.ndim))


@on_tensors
def adaptive_avg_pool2d(inp: TensorLike, oshp: Sizes) -> Node:
    return _adaptive("adaptive_avg_pool2d", ops.avg_pool, real(inp), oshp)


@on_tensors
def adaptive_max_pool2d(inp: TensorLike, oshp: Sizes) -> Node:
    return _adaptive("adaptive_max_pool2d", ops.max_pool, data(inp), oshp)
