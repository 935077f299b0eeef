"""The normalizations. Statistics are float32 or wider, whatever `stash_type` asks for."""

import math

from graphc import ops
from graphc.ir import Node
from graphc.ops.statistics import widened

from ..registry import converter
from ..tensors import dtype_of
from .pooling import p_norm


@converter("BatchNormalization", whole=False)
def _batch_normalization(
    x: Node,
    scale: Node,
    bias: Node,
    mean: Node,
    var: Node,
    *,
    epsilon: float,
    momentum: float,
    outputs: int,
    spatial: int = 1,
    training_mode: int | None = None,
) -> list[Node]:
    # Without `spatial`, each position of a sample has statistics of its own.
    samples = x if spatial and x.ndim > 1 else ops.reshape_to(x, (x.shape[0], math.prod(x.shape[1:])))
    scale, bias, mean, var = (ops.reshape_to(vector, (vector.size,)) for vector in (scale, bias, mean, var))
    if not (outputs > 1 if training_mode is None else training_mode):
        return [ops.reshape_to(ops.batch_norm(samples, mean, var, scale, bias, eps=epsilon), x.shape)]
    y, *statistics = ops.unpack(ops.batch_norm_training(samples, scale, bias, eps=epsilon))
    current = [ops.astype(new, old.dtype) for new, old in zip(statistics, (mean, var))]
    running = [old * momentum + new * (1 - momentum) for new, old in zip(current, (mean, var))]
    return [ops.reshape_to(y, x.shape), *running, *current]


@converter("LayerNormalization", whole=False)
def _layer_normalization(
    x: Node, scale: Node, bias: Node | None = None, *, axis: int, epsilon: float, stash_type: int, outputs: int
) -> list[Node]:
    axes = range(ops.axis_in(axis, x.ndim), x.ndim)
    y = ops.layer_norm(x, axes=axes, eps=epsilon) * scale
    y = y if bias is None else y + bias
    if outputs == 1:
        return [y]
    mean, var = (statistic(widened(x), axes=axes, keepdims=True) for statistic in (ops.mean, ops.var))
    return [y, *(ops.astype(value, dtype_of(stash_type)) for value in (mean, ops.rsqrt(var + epsilon)))]


def _per_channel(x: Node, scale: Node, bias: Node) -> Node:
    return x * ops.along_axis(scale, 1, x.ndim) + ops.along_axis(bias, 1, x.ndim)


def _normalized_groups(x: Node, groups: int, epsilon: float) -> Node:
    return ops.normalize_groups(ops.reshape_to(x, (x.shape[0], math.prod(x.shape[1:]))), groups, epsilon)


@converter("InstanceNormalization")
def _instance_normalization(x: Node, scale: Node, bias: Node, *, epsilon: float) -> Node:
    return _per_channel(ops.layer_norm(x, axes=range(2, x.ndim), eps=epsilon), scale, bias)


@converter("GroupNormalization")
def _group_normalization_scaled_by_group(x: Node, scale: Node, bias: Node, *, num_groups: int, epsilon: float) -> Node:
    return ops.reshape_to(_per_channel(_normalized_groups(x, num_groups, epsilon), scale, bias), x.shape)


@converter("GroupNormalization", since=21)
def _group_normalization(x: Node, scale: Node, bias: Node, *, num_groups: int, epsilon: float, stash_type: int) -> Node:
    return _per_channel(ops.reshape_to(_normalized_groups(x, num_groups, epsilon), x.shape), scale, bias)


@converter("MeanVarianceNormalization")
def _mean_variance_normalization(x: Node, *, axes: list[int], epsilon: float = 1e-9) -> Node:
    mean, std = (statistic(widened(x), axes=axes or None, keepdims=True) for statistic in (ops.mean, ops.std))
    return ops.astype((widened(x) - mean) / (std + epsilon), x.dtype)


@converter("LpNormalization")
def _lp_normalization(x: Node, *, axis: int, p: int) -> Node:
    norm = p_norm(widened(x), p, lambda powers: ops.sum(powers, axes=axis, keepdims=True))
    return ops.astype(ops.where(ops.equal(norm, 0), 0, widened(x) / norm), x.dtype)


@converter("LRN")
def _local_response_normalization(x: Node, *, alpha: float, beta: float, bias: float, size: int) -> Node:
    wide = widened(x)
    squares = ops.reshape_to(wide * wide, (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    totals = ops.sum_pool(squares, window=(size, 1), padding=(((size - 1) // 2, size // 2), (0, 0)))
    return ops.astype(wide / (ops.reshape_to(totals, x.shape) * (alpha / size) + bias) ** beta, x.dtype)
