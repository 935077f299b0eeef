"""Products, convolutions, pools, norms and attention. They stay whole, for the passes that know them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import BOOL, Node, Shape
from graphc.ir.sizes import Dim, exact_quotient, same
from graphc.ops.pooling import first_maxima
from graphc.ops.sampling import grid_sample
from graphc.ops.slicing import span_of
from graphc.ops.statistics import widened
from graphc.ops.windows import image_padding

from ..registry import converts
from .operands import per_axis

converts("mm bmm")(lambda a, b: a @ b)


@converts("linear")
def _linear(x: Node, weight: Node, bias: Node | None) -> Node:
    y = ops.matmul_any_rank(x, ops.matrix_transpose(weight) if weight.ndim > 1 else weight)
    return y if bias is None else ops.bias_add(y, bias)


@converts("addmm")
def _addmm(bias: Node, a: Node, b: Node, beta: float, alpha: float) -> Node:
    product = a @ b if alpha == 1 else (a @ b) * alpha
    return product if beta == 0 else ops.bias_add(product, bias if beta == 1 else bias * beta)


@converts("convolution")
def convolution(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    is_transposed: bool,
    extra: Shape,
    groups: int,
) -> Node:
    strides, padding, dilations, extra = (per_axis(each, x.ndim - 2) for each in (stride, padding, dilation, extra))
    geometry = {"strides": strides, "dilations": dilations, "groups": groups}
    if is_transposed:
        axes = list(zip(x.shape[2:], weight.shape[2:], strides, dilations, padding, extra))
        # What lies a whole stride beyond the last window is no part of the convolution that this is the adjoint of.
        beyond = tuple((0, max(more - pad - (step - 1), 0)) for *_, step, _, pad, more in axes)
        size = [(n - 1) * s + d * (k - 1) + 1 - 2 * p + e - b for (n, k, s, d, p, e), (_, b) in zip(axes, beyond)]
        pairs = [(pad, max(pad - more, 0)) for *_, pad, more in axes]
        y = ops.conv_transpose(x, weight, size=size, padding=pairs, **geometry)
        y = ops.pad(y, padding=image_padding(beyond)) if any(map(any, beyond)) else y
    else:
        y = ops.conv(x, weight, padding=[(pad, pad) for pad in padding], **geometry)
    return y if bias is None else ops.bias_add(y, ops.along_axis(bias, 1, y.ndim))


def _on_images(x: Node, rank: int, pool: Callable[[Node], Node]) -> Node:
    """The axis of the batch may be left out."""
    return pool(x) if x.ndim == rank + 2 else ops.squeeze(pool(ops.expand_dims(x, 0)), 0)


def _geometry(rank: int, window: Shape, stride: Shape, padding: Shape) -> dict[str, Any]:
    pairs = [(pad, pad) for pad in per_axis(padding, rank)]
    return {"window": per_axis(window, rank), "strides": per_axis(stride or window, rank), "padding": pairs}


def max_pool(rank: int, x: Node, window: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil: bool) -> Node:
    geometry = _geometry(rank, window, stride, padding)
    geometry["dilations"] = per_axis(dilation, rank)
    if ceil:
        geometry["padding"] = ops.ceil_mode_padding(x.shape[-rank:], **geometry)
    return _on_images(x, rank, lambda images: ops.max_pool(images, **geometry))


def avg_pool(
    rank: int, x: Node, window: Shape, stride: Shape, padding: Shape, ceil: bool, counts_padding: bool, divisor: Any
) -> Node:
    geometry = _geometry(rank, window, stride, padding)
    if not divisor:
        options = {"count_padding": counts_padding, "ceil_mode": ceil}
        return _on_images(x, rank, lambda images: ops.avg_pool(images, **geometry, **options))
    if ceil:
        geometry["padding"] = ops.ceil_mode_padding(x.shape[-rank:], dilations=(1,) * rank, **geometry)
    return _on_images(x, rank, lambda images: ops.sum_pool(widened(images), **geometry) / divisor)


def _bins(length: Dim, count: int) -> list[tuple[Dim, Dim]]:
    """The start and the length of each. They overlap where `count` does not divide `length`."""
    ends = ((i * length // count, ((i + 1) * length + count - 1) // count) for i in range(count))
    return [(start, stop - start) for start, stop in ends]


def _adaptive(x: Node, size: Shape, reduction: Callable[..., Node]) -> Node:
    for axis, count in reversed(list(enumerate(size, x.ndim - len(size)))):
        if (width := exact_quotient(length := x.shape[axis], count)) is not None:
            x = reduction(ops.reshape_to(x, (*x.shape[:axis], count, width, *x.shape[axis + 1 :])), axes=axis + 1)
            continue
        bins = (reduction(span_of(x, axis, *span), axes=axis, keepdims=True) for span in _bins(length, count))
        x = ops.concat(*bins, axis=axis)
    return x


@converts("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_avg_pool(x: Node, size: Shape) -> Node:
    return _adaptive(widened(x), size, ops.mean)


@converts("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(x: Node, size: Shape) -> list[Any]:
    def indices() -> Node:
        """The first of each bin's maxima is the first in the first row that has one."""
        values, image = x, x.shape[-len(size) :]
        places = ops.broadcast_to(ops.reshape_to(ops.iota(size=math.prod(image)), image), x.shape)
        for axis, count in reversed(list(enumerate(size, x.ndim - len(size)))):
            starts, lengths = zip(*_bins(values.shape[axis], count))
            firsts = (
                ops.argmax(span_of(values, axis, *span), axis=axis, keepdims=True) for span in zip(starts, lengths)
            )
            at = ops.concat(*(first + start for first, start in zip(firsts, starts)), axis=axis)
            values, places = ops.take_along_axis(values, at, axis), ops.take_along_axis(places, at, axis)
        return places

    return [_adaptive(x, size, ops.max), indices]


def _pools(rank: int) -> None:
    converts(f"avg_pool{rank}d")(lambda *arguments: avg_pool(rank, *arguments))

    @converts(f"max_pool{rank}d_with_indices")
    def with_indices(x: Node, *geometry: Any) -> list[Any]:
        def indices(images: Node) -> Node:
            places = ops.reshape_to(ops.iota(size=math.prod(images.shape[2:])), images.shape[2:])
            return first_maxima(max_pool(rank, images, *geometry), ops.broadcast_to(places, images.shape))

        return [max_pool(rank, x, *geometry), lambda: _on_images(x, rank, indices)]


_pools(2)
_pools(3)


def _affine(y: Node, weight: Node | None, bias: Node | None) -> Node:
    y = y if weight is None else y * ops.astype(weight, y.dtype)
    return y if bias is None else y + ops.astype(bias, y.dtype)


def _statistics(x: Node, axes: Sequence[int], eps: float, shape: Shape) -> list[Callable[[], Node]]:
    return [
        lambda: ops.reshape_to(ops.mean(widened(x), axes=axes), shape),
        lambda: ops.reshape_to(ops.rsqrt(ops.var(widened(x), axes=axes) + eps), shape),
    ]


@converts("native_layer_norm")
def _layer_norm(x: Node, normalized: Shape, weight: Node | None, bias: Node | None, eps: float) -> list[Any]:
    axes = range(x.ndim - len(normalized), x.ndim)
    kept = *x.shape[: axes.start], *[1] * len(axes)
    return [_affine(ops.layer_norm(widened(x), axes=axes, eps=eps), weight, bias), *_statistics(x, axes, eps, kept)]


@converts("native_group_norm")
def _group_norm(
    x: Node, weight: Node | None, bias: Node | None, batch: Dim, channels: Dim, pixels: Dim, groups: int, eps: float
) -> list[Any]:
    grouped = ops.normalize_groups(widened(x), groups, eps)
    vectors = (None if vector is None else ops.along_axis(vector, 1, x.ndim) for vector in (weight, bias))
    statistics = _statistics(grouped.operands[0], range(2, grouped.ndim), eps, (batch, groups))
    return [_affine(ops.reshape_to(grouped, x.shape), *vectors), *statistics]


def per_channel(vector: Node | None, x: Node, default: float) -> Node:
    return ops.full((x.shape[1],), default, widened(x).dtype) if vector is None else vector


@converts("_native_batch_norm_legit_functional native_batch_norm")
def _batch_norm(
    x: Node, weight: Any, bias: Any, mean: Any, var: Any, is_training: bool, momentum: float, eps: float
) -> list[Any]:
    weight, bias = per_channel(weight, x, 1), per_channel(bias, x, 0)
    if not is_training:
        return [ops.batch_norm(x, mean, var, weight, bias, eps=eps), *[ops.full((0,), 0, x.dtype)] * 2, mean, var]
    y, own_mean, own_var = ops.unpack(ops.batch_norm_training(x, weight, bias, eps=eps))
    count = ops.weak_as(math.prod((x.shape[0], *x.shape[2:])), own_var.dtype)

    def running(old: Node, new: Node) -> Callable[[], Node]:
        return lambda: ops.astype(old, new.dtype) * (1 - momentum) + new * momentum

    unbiased = own_var * (count / (count - 1))
    return [y, own_mean, ops.rsqrt(own_var + eps), running(mean, own_mean), running(var, unbiased)]


converts("_native_batch_norm_legit_no_training")(
    lambda x, w, b, mean, var, *rest: _batch_norm(x, w, b, mean, var, False, *rest)
)
converts("_native_batch_norm_legit.no_stats")(lambda x, w, b, *rest: _batch_norm(x, w, b, None, None, *rest))


@converts("scaled_dot_product_attention")
def attention(
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None,
    dropout: float,
    is_causal: bool,
    scale: Any,
    is_grouped: bool,
) -> Node:
    if dropout:
        raise UnsupportedError("graphc.trace cannot compile attention with dropout; call eval(), or use torch.compile")
    if is_grouped:
        key, value = (ops.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    bias = mask if mask is None or mask.dtype != BOOL else ops.where(mask, ops.const(0, query.dtype), -math.inf)
    bias = bias if bias is None else ops.astype(bias, query.dtype)
    if is_causal:
        is_later = ops.diagonal_offsets((query.shape[-2], key.shape[-2])) > 0
        bias = ops.where(is_later, -math.inf, ops.const(0, query.dtype) if bias is None else bias)
    if isinstance(scale, Node):
        query, scale = query * ops.astype(scale, query.dtype), 1
    scale = int(query.shape[-1]) ** -0.5 if scale is None else scale
    if mask is None or bias is None or not bias.ndim:
        return ops.attention(query, key, value, *[] if bias is None else [bias], scale=float(scale))
    sees_nothing = ops.equal(ops.max(bias, axes=-1, keepdims=True), -math.inf)  # such a row gives zeros, not NaN
    bias = ops.where(sees_nothing, 0, bias)
    return ops.where(sees_nothing, 0, ops.attention(query, key, value, bias, scale=float(scale)))


@converts("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Node, key: Node, value: Node, dropout: float, is_causal: bool, mask: Any, scale: Any
) -> list[Any]:
    def statistics() -> Node:
        raise UnsupportedError("graphc cannot compile the log-sum-exp of flash attention")

    is_grouped = not same(query.shape[-3], key.shape[-3])
    return [attention(query, key, value, mask, dropout, is_causal, scale, is_grouped), statistics]


@converts("grid_sampler_2d grid_sampler_3d")
def sampled_at(x: Node, grid: Node, mode: int, padding: int, aligns_corners: bool) -> Node:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return grid_sample(x, grid, modes[mode], paddings[padding], aligns_corners)
