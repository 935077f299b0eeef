"""The ops of PyTorch's backward pass that have no decomposition, each as graphc's own gradient of the forward op."""

import math
from collections.abc import Sequence
from typing import Any

from graphc import ops
from graphc.ir import Node, Shape
from graphc.ops.statistics import widened
from graphc.transforms.vjp import backpropagate

from ..registry import converts
from . import layers, reductions, shapes

UNREAD = {
    "max_pool2d_with_indices_backward": [7],
    "max_pool3d_with_indices_backward": [7],
    "_scaled_dot_product_flash_attention_for_cpu_backward": [4, 5],
    "_embedding_bag_backward": [3, 4, 5],
}
"""The positions of arguments that a converter works out again, so that the forward pass need not save them."""


def _gradients(dy: Node, y: Node, operands: Sequence[Node]) -> list[Node]:
    found = backpropagate([y], [ops.astype(dy, y.dtype)], operands, operands)
    return [ops.zeros_like(x) if gradient is None else gradient for x, gradient in zip(operands, found)]


def _apart(x: Node) -> Node:
    """A node of its own, so that no gradient reaches it by way of another operand."""
    return ops.identity(x)


@converts("convolution_backward")
def _convolution(dy: Node, x: Node, weight: Node, bias_shape: Shape, *options: Any) -> list[Node]:
    x, weight = _apart(x), _apart(weight)
    of_x, of_weight = _gradients(dy, layers.convolution(x, weight, None, *options[:-1]), [x, weight])
    return [of_x, of_weight, ops.sum(widened(dy), axes=[0, *range(2, dy.ndim)])]


@converts("native_batch_norm_backward")
def _batch_norm(
    dy: Node,
    x: Node,
    weight: Any,
    mean: Any,
    var: Any,
    own_mean: Any,
    scale: Any,
    is_training: bool,
    eps: float,
    _: Any,
) -> list[Node]:
    weight = layers.per_channel(weight, x, 1)
    if is_training:
        return ops.unpack(ops.batch_norm_grad(dy, x, own_mean, 1 / (scale * scale), weight, eps=0.0))
    operands = _apart(x), _apart(weight), _apart(ops.zeros_like(weight))
    return _gradients(dy, ops.batch_norm(operands[0], mean, var, *operands[1:], eps=eps), operands)


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention(dy: Node, query: Node, key: Node, value: Node, y: Node, statistics: Node, *options: Any) -> list[Node]:
    operands = _apart(query), _apart(key), _apart(value)
    return _gradients(dy, layers.flash_attention(*operands, *options)[0], operands)


@converts("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def _adaptive_max_pool(dy: Node, x: Node, indices: Node, *, call: Any) -> Node:
    rank = 2 + ("3d" in str(call.target))
    planes = ops.full((*x.shape[:-rank], math.prod(x.shape[-rank:])), 0, dy.dtype)
    places, shares = (ops.reshape_to(y, (*y.shape[:-rank], math.prod(y.shape[-rank:]))) for y in (indices, dy))
    spread = ops.scatter(planes, shares, *ops.indices_along_axis(places, -1, places.shape), axis=0, mode="add")
    return ops.reshape_to(spread, x.shape)


@converts("grid_sampler_2d_backward grid_sampler_3d_backward")
def _grid_sample(dy: Node, x: Node, grid: Node, *options: Any) -> list[Node]:
    operands = _apart(x), _apart(grid)
    return _gradients(dy, layers.sampled_at(*operands, *options[:-1]), operands)


@converts("_adaptive_avg_pool2d_backward")
def _adaptive_avg_pool2d(dy: Node, x: Node) -> Node:
    return _gradients(dy, layers.adaptive_avg_pool(x, dy.shape[-2:]), [x])[0]


@converts("_adaptive_avg_pool3d_backward")
def _adaptive_avg_pool3d(dy: Node, x: Node) -> Node:
    return _gradients(dy, layers.adaptive_avg_pool(x, dy.shape[-3:]), [x])[0]


@converts("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def _replication_pad(dy: Node, x: Node, padding: Shape) -> Node:
    return _gradients(dy, shapes.replicated(x, padding), [x])[0]


@converts("_cdist_backward")
def _distances(dy: Node, a: Node, b: Node, order: float, y: Node, *, shape: Shape) -> Node:
    a = _apart(ops.broadcast_to(a, shape))
    return _gradients(dy, reductions.distances(a, b, order), [a])[0]


def _pools(rank: int) -> None:
    @converts(f"avg_pool{rank}d_backward")
    def average(dy: Node, x: Node, *options: Any) -> Node:
        return _gradients(dy, layers.avg_pool(rank, x, *options), [x])[0]

    @converts(f"max_pool{rank}d_with_indices_backward")
    def maximum(dy: Node, x: Node, *options: Any) -> Node:
        return _gradients(dy, layers.max_pool(rank, x, *options[:-1]), [x])[0]


_pools(2)
_pools(3)
