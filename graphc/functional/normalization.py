"""Batch, layer, RMS, group and instance norm."""

from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import GraphcError, ShapeError
from graphc.ir import FLOAT64, Node, Shape, working_dtype
from graphc.tracing.numpy.shapes import as_shape
from graphc.tracing.tensor import Tensor, on_tensors

from .operands import TensorLike, check_choice, fixed, floats, in_dtype, real
from .products import Sizes


def batch_norm(
    inp: TensorLike,
    running_mean: TensorLike = None,
    running_var: TensorLike = None,
    weight: TensorLike = None,
    bias: TensorLike = None,
    *,
    training: bool = False,
    momentum: float = 0.9,
    eps: float = 1e-5,
    inplace: bool = True,
    compute_mode: str = "default",
    axis: int = 1,
    fix_gamma: bool = False,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    unbiased_running_var: bool = True,
) -> Any:
    """Normalizes each channel, with the batch's statistics if `training and not use_global_stats`.

    Running statistics become `momentum * old + (1 - momentum) * new`. Returns y; then the new running mean and
    variance, if training with running statistics and not `inplace`; then `(mean, invstd)` if `output_mean_var`.
    """
    check_choice("compute_mode", compute_mode, ("default", "float32"))
    running = [value for value in (running_mean, running_var) if value is not None]
    from_batch, eps = training and not use_global_stats, float(eps)
    if len(running) == 1 or not (running or from_batch):
        raise GraphcError("batch_norm needs both running_mean and running_var; only training can do with neither")

    y, mean, var = _normalized(inp, running, weight, bias, from_batch, axis, eps, fix_gamma)
    results: list[Tensor] = [y]
    if training and running and not (inplace and use_global_stats):
        if from_batch and y.size:
            count = y.size // mean.size
            correction = count / max(count - 1, 1) if unbiased_running_var else 1.0
            updated = [_blended(running_mean, mean, momentum, 1.0), _blended(running_var, var, momentum, correction)]
        else:
            updated = [Tensor(value) for value in running]
        if inplace:
            running_mean[...], running_var[...] = updated
        else:
            results += updated
    if output_mean_var:
        results += on_tensors(lambda mean, var: [mean, ops.rsqrt(var + eps)])(mean, var)
    return y if len(results) == 1 else tuple(results)


def _channel_vector(name: str, value: TensorLike, channels: int) -> Node:
    vector = real(value)
    if vector.size != channels or channels not in vector.shape:
        raise ShapeError(f"{name} must hold one value for each of {channels} channels, not {vector.type}")
    return ops.reshape_to(vector, (channels,))


@on_tensors
def _normalized(
    inp: TensorLike,
    running: list[TensorLike],
    weight: TensorLike,
    bias: TensorLike,
    from_batch: bool,
    axis: int,
    eps: float,
    fix_gamma: bool,
) -> list[Node]:
    """y, and the mean and the variance that it was made with."""
    x = real(inp)
    if x.ndim < 2:
        raise ShapeError(f"batch_norm needs a batch axis and a channel axis, not {x.type}")
    channels, wide = x.shape[ops.axis_in(axis, x.ndim)], working_dtype(x.dtype)
    scale = ops.full([channels], 1, wide) if weight is None else _channel_vector("weight", weight, channels)
    shift = ops.full([channels], 0, wide) if bias is None else _channel_vector("bias", bias, channels)
    if fix_gamma:
        scale = ops.where(False, scale, 1)  # the weight stays an operand, so its gradient is 0 and not None
    statistics = [_channel_vector(f"running_{name}", v, channels) for name, v in zip(("mean", "var"), running)]
    if from_batch:
        y, *statistics = ops.unpack(ops.batch_norm_training(x, scale, shift, axis=axis, eps=eps))
    else:
        y = ops.batch_norm(x, *statistics, scale, shift, axis=axis, eps=eps)
    return [y, *(ops.stop_gradient(ops.astype(vector, wide)) for vector in statistics)]


@on_tensors
def _blended(running: TensorLike, new: Node, momentum: float, correction: float) -> Node:
    old, keep = real(running), in_dtype(momentum, FLOAT64)
    before, now = ops.promote(old, ops.reshape_to(new, old.shape))
    blend = before * ops.astype(keep, now.dtype) + now * ops.astype((1 - keep) * correction, now.dtype)
    return ops.stop_gradient(ops.astype(blend, old.dtype))


def _affine(y: Node, weight: TensorLike, bias: TensorLike, shape: Shape) -> Node:
    for name, op, value in (("weight", ops.mul, weight), ("bias", ops.add, bias)):
        if value is not None:
            y, operand = floats(y, value)
            if [n for n in operand.shape if n != 1] != [n for n in shape if n != 1]:
                raise ShapeError(f"the {name} of this norm must fit the shape {list(shape)}, not {operand.type}")
            y = op(y, ops.reshape_to(operand, shape))
    return y


@on_tensors
def layer_norm(
    inp: TensorLike,
    normalized_shape: Sizes,
    affine: bool = True,
    weight: TensorLike = None,
    bias: TensorLike = None,
    eps: float = 1e-5,
) -> Node:
    """Normalizes over the last axes, which must have `normalized_shape`."""
    x, shape = real(inp), as_shape(normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"layer_norm over {list(shape)} does not fit the last axes of {x.type}")
    y = ops.layer_norm(x, axes=range(x.ndim - len(shape), x.ndim), eps=fixed("eps", eps))
    return _affine(y, weight, bias, shape) if _is_affine(affine) else y


@on_tensors
def rms_norm(inp: TensorLike, normalized_shape: Sizes, weight: TensorLike = None, eps: float | None = None) -> Node:
    """Divides by the root mean square over the last axes. `eps` defaults to that of float32, or of float64."""
    x, shape = real(inp), as_shape(normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"rms_norm over {list(shape)} does not fit the last axes of {x.type}")
    eps = fixed("eps", np.finfo(working_dtype(x.dtype)).eps if eps is None else eps)
    return _affine(ops.rms_norm(x, axes=range(x.ndim - len(shape), x.ndim), eps=eps), weight, None, shape)


@on_tensors
def group_norm(
    inp: TensorLike,
    num_groups: int,
    affine: bool = True,
    weight: TensorLike = None,
    bias: TensorLike = None,
    eps: float = 1e-5,
) -> Node:
    """Normalizes each group of channels in each sample. The weight and the bias are per channel."""
    x = real(inp)
    y = ops.in_format(ops.reshape_to(ops.normalize_groups(x, num_groups, fixed("eps", eps)), x.shape), x.format)
    return _affine(y, weight, bias, (x.shape[1], *[1] * (x.ndim - 2))) if _is_affine(affine) else y


def instance_norm(
    inp: TensorLike,
    running_mean: TensorLike = None,
    running_var: TensorLike = None,
    weight: TensorLike = None,
    bias: TensorLike = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    affine: bool = True,
) -> Tensor:
    """Normalizes each channel of each sample. As in PyTorch, `momentum` is the share of the *new* statistics."""
    if isinstance(running_mean, bool):
        raise GraphcError("the second argument of instance_norm is running_mean; give affine= by name")
    x, (weight, bias) = on_tensors(real)(inp), (weight, bias) if affine else (None, None)
    if x.ndim < 3:
        raise ShapeError(f"instance_norm needs (N, C) and at least one more axis, not {list(x.shape)}")
    if (running_mean is None) != (running_var is None) or (running_mean is None and not use_input_stats):
        raise GraphcError("instance_norm needs both running_mean and running_var, or neither and use_input_stats")
    if not use_input_stats:
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    y: Tensor = group_norm(x, x.shape[1], weight=weight, bias=bias, eps=eps)
    if running_mean is not None and x.size:
        mean, var = _mean_statistics(x, running_mean, running_var)
        running_mean[...] = _blended(running_mean, mean, 1 - momentum, 1.0)
        running_var[...] = _blended(running_var, var, 1 - momentum, 1.0)
    return y


@on_tensors
def _mean_statistics(x: Node, *running: TensorLike) -> list[Node]:
    """Each channel's mean and unbiased variance within a sample, averaged over the batch."""
    for name, value in zip(("running_mean", "running_var"), running):
        _channel_vector(name, value, x.shape[1])
    wide, axes = ops.astype(x, working_dtype(x.dtype)), range(2, x.ndim)
    return [ops.mean(wide, axes=[0, *axes]), ops.mean(ops.var(wide, axes=axes, ddof=1), axes=0)]


def _is_affine(affine: object) -> bool:
    """PyTorch has the weight in this position."""
    if not isinstance(affine, bool):
        raise GraphcError("the third argument of this norm is `affine`, a bool; give weight= and bias= by name")
    return affine
