"""Batch, layer and RMS norm, as composites. Statistics are float32 or wider; y has the dtype of x."""

import math
from collections.abc import Sequence

from graphc.errors import ShapeError
from graphc.ir import Node, Precision, Shape
from graphc.ir.sizes import require_same

from . import reductions, statistics
from .arithmetic import rsqrt
from .casts import astype
from .composite import composite
from .nested import unpack
from .sources import canonical_axes, canonical_axis
from .statistics import widened
from .views import along_axis, or_zeros, reshape_to


def _other_axes(x: Node, axis: int) -> list[int]:
    return [a for a in range(x.ndim) if a != axis]


def _count_per_channel(x: Node, axis: int) -> int:
    return math.prod(x.shape[a] for a in _other_axes(x, axis))


def _per_channel(x: Node, axis: int, *vectors: Node) -> list[Node]:
    """Each `(C,)` vector, in the dtype of the statistics and shaped to broadcast against x."""
    for vector in vectors:
        if not require_same(vector.shape, (x.shape[axis],)):
            raise ShapeError(f"batch norm over axis {axis} of {x.type} needs {x.shape[axis]} values, not {vector.type}")
    return [along_axis(astype(vector, widened(x).dtype), axis, x.ndim) for vector in vectors]


@composite(prepare=canonical_axis)
def batch_norm(x: Node, mean: Node, var: Node, weight: Node, bias: Node, *, axis: int = 1, eps: float = 1e-5) -> Node:
    """Normalizes with the statistics given."""
    mean, var, weight, bias = _per_channel(x, axis, mean, var, weight, bias)
    return astype((widened(x) - mean) * (weight * rsqrt(var + eps)) + bias, x.dtype)


@composite(prepare=canonical_axis)
def batch_norm_grad(
    dy: Node, x: Node, mean: Node, var: Node, weight: Node, *, axis: int = 1, eps: float = 1e-5
) -> tuple[Node, Node, Node]:
    """The gradients of x, weight and bias, where `mean` and `var` are the statistics of x itself."""
    others, count = _other_axes(x, axis), _count_per_channel(x, axis)
    inv_std = rsqrt(astype(var, widened(x).dtype) + eps)
    centred = widened(x) - _per_channel(x, axis, mean)[0]
    of_bias = reductions.sum(widened(dy), axes=others)
    of_weight = reductions.sum(widened(dy) * centred, axes=others) * inv_std
    scale, offset, slope = _per_channel(
        x, axis, astype(weight, inv_std.dtype) * inv_std, of_bias / count, of_weight * inv_std / count
    )
    of_x = (widened(dy) - offset - centred * slope) * scale
    return astype(of_x, x.dtype), astype(of_weight, weight.dtype), of_bias


def _batch_norm_training_vjp(gradients: Sequence[Node | None], node: Node) -> list[Node]:
    (x, weight, bias), (y, mean, var), axis = node.operands, unpack(node), node.attrs.axis
    dy, of_mean, of_var = gradients
    of_x, of_weight, of_bias = unpack(batch_norm_grad(or_zeros(dy, y), x, mean, var, weight, **node.attrs))
    if of_mean is not None or of_var is not None:
        mean, of_mean, of_var = _per_channel(x, axis, mean, or_zeros(of_mean, mean), or_zeros(of_var, var))
        of_x += astype((of_mean + 2 * of_var * (widened(x) - mean)) / _count_per_channel(x, axis), x.dtype)
    return [of_x, of_weight, astype(of_bias, bias.dtype)]


@composite(prepare=canonical_axis, vjp=_batch_norm_training_vjp)
def batch_norm_training(
    x: Node, weight: Node, bias: Node, *, axis: int = 1, eps: float = 1e-5
) -> tuple[Node, Node, Node]:
    """Normalizes with the batch's own statistics. Gives y, the mean and the biased variance."""
    mean = statistics.mean(widened(x), axes=_other_axes(x, axis))
    centred = widened(x) - _per_channel(x, axis, mean)[0]
    var = statistics.mean(centred * centred, axes=_other_axes(x, axis))
    return batch_norm(x, mean, var, weight, bias, axis=axis, eps=eps), mean, var


def _layer_norm_vjp(dy: Node, y: Node) -> list[Node]:
    def mean(x: Node) -> Node:
        return statistics.mean(x, axes=y.attrs.axes, keepdims=True)

    inv_std = rsqrt(statistics.var(widened(y.operands[0]), axes=y.attrs.axes, keepdims=True) + y.attrs.eps)
    dy, unit = widened(dy), widened(y)
    return [astype((dy - mean(dy) - unit * mean(dy * unit)) * inv_std, y.dtype)]


@composite(prepare=canonical_axes, vjp=_layer_norm_vjp, precision=Precision.FLOAT32)
def layer_norm(x: Node, *, axes: Shape, eps: float = 1e-5) -> Node:
    """Zero mean and unit variance over `axes`. A weight and a bias are ordinary ops after it."""
    centred = widened(x) - statistics.mean(widened(x), axes=axes, keepdims=True)
    return astype(centred * rsqrt(statistics.mean(centred * centred, axes=axes, keepdims=True) + eps), x.dtype)


def _inverse_rms(x: Node, axes: Shape, eps: float) -> Node:
    return rsqrt(statistics.mean(x * x, axes=axes, keepdims=True) + eps)


def _rms_norm_vjp(dy: Node, y: Node) -> list[Node]:
    dy, unit = widened(dy), widened(y)
    along = statistics.mean(dy * unit, axes=y.attrs.axes, keepdims=True)
    return [astype((dy - unit * along) * _inverse_rms(widened(y.operands[0]), y.attrs.axes, y.attrs.eps), y.dtype)]


@composite(prepare=canonical_axes, vjp=_rms_norm_vjp, precision=Precision.FLOAT32)
def rms_norm(x: Node, *, axes: Shape, eps: float = 1e-5) -> Node:
    """A mean square of one over `axes`."""
    return astype(widened(x) * _inverse_rms(widened(x), axes, eps), x.dtype)


def normalize_groups(x: Node, groups: int, eps: float) -> Node:
    """Group norm without its weight and bias. (N, C, ...) gives (N, groups, C / groups, ...)."""
    if x.ndim < 2 or groups < 1 or x.shape[1] % groups:
        raise ShapeError(f"the channels of {x.type} do not form {groups} groups")
    grouped = reshape_to(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return layer_norm(grouped, axes=range(2, grouped.ndim), eps=eps)
