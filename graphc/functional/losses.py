"""Losses. `reduction` is "mean", "sum" or "none"."""

import math

from graphc import ops
from graphc.errors import DTypeError, GraphcError, ShapeError
from graphc.ir import INT64, Node, Op
from graphc.ir.sizes import least, require, require_same
from graphc.ops import checks
from graphc.ops.ctc import ctc_log_likelihood
from graphc.ops.statistics import widened
from graphc.tracing.tensor import data, on_tensors

from .operands import TensorLike, check_choice, fixed, floats, in_dtype, real


def _reduced(losses: Node, reduction: str) -> Node:
    check_choice("reduction", reduction, ("mean", "sum", "none"))
    return losses if reduction == "none" else ops.mean(losses) if reduction == "mean" else ops.sum(losses)


def _against_labels(
    op: Op,
    pred: TensorLike,
    label: TensorLike,
    axis: int,
    reduction: str,
    weight: TensorLike,
    ignore_index: int | None,
    **attrs: float,
) -> Node:
    scores, labels = real(pred), data(label)
    classes = scores.shape[axis := ops.axis_in(axis, scores.ndim)]
    if ignore_index is not None:
        counted = ops.not_equal(_integers("labels", labels), ignore_index)
        labels = ops.where(counted, labels, 0)
    # The gradient reads the checked labels too, so a bad one fails a step that never uses the loss itself.
    labels = ops.check_index(labels, size=classes, negative=False)
    losses = op(scores, labels, axis=axis, **attrs)  # which also checks the labels' shape
    if weight is None and ignore_index is None:
        return _reduced(losses, reduction)
    dtype, scores = scores.dtype, widened(scores)
    if ignore_index is not None:  # whatever an ignored sample holds, its gradient is 0
        scores = ops.where(ops.expand_dims(counted, axis), scores, 1)
    if weight is None:
        losses, shares = op(scores, labels, axis=axis, **attrs), ops.const(1, scores.dtype)
    else:
        losses, shares = _weighted(op, scores, labels, axis, in_dtype(weight, scores.dtype), attrs.get("smoothing", 0))
    if ignore_index is not None:
        losses, shares = ops.where(counted, losses, 0), ops.where(counted, shares, 0)
    return ops.astype(ops.sum(losses) / ops.sum(shares) if reduction == "mean" else _reduced(losses, reduction), dtype)


def _weighted(op: Op, scores: Node, labels: Node, axis: int, weight: Node, smoothing: float) -> tuple[Node, Node]:
    """The losses, and the weight of each label. What smoothing spreads over a class has the weight of that class."""
    if not require_same(weight.shape, scores.shape[axis : axis + 1]):
        raise ShapeError(f"{scores.shape[axis]} classes need as many weights, not {weight.type}")
    shares = ops.gather(weight, labels, axis=0)
    losses = op(scores, labels, axis=axis) * shares
    if smoothing:
        logs = ops.log_softmax(scores, axis=axis) if op is ops.losses.softmax_cross_entropy else ops.log(scores)
        spread = ops.mean(logs * ops.along_axis(weight, axis, scores.ndim), axes=axis)
        losses = losses * (1 - smoothing) - spread * smoothing
    return losses, shares


def _integers(name: str, value: TensorLike) -> Node:
    if (node := data(value)).dtype.kind not in "iu":
        raise DTypeError(f"{name} must be integers, not {node.type}")
    return ops.astype(node, INT64)


def _against_targets(op: Op, pred: TensorLike, target: TensorLike, reduction: str, **attrs: object) -> Node:
    prediction, wanted = floats(pred, target)
    losses = op(prediction, wanted, **attrs)
    if losses.shape != prediction.shape:
        raise ShapeError(f"a target of {wanted.type} does not fit a prediction of {prediction.type}")
    return _reduced(losses, reduction)


@on_tensors
def cross_entropy(
    pred: TensorLike,
    label: TensorLike,
    axis: int = 1,
    with_logits: bool = True,
    label_smooth: float = 0,
    reduction: str = "mean",
    *,
    weight: TensorLike = None,
    ignore_index: int | None = None,
) -> Node:
    """`label` holds class indices, with the other axes of `pred`. One out of range raises IndexError.

    A sample counts with the `weight` of its class, in the divisor of the mean too, and not at all if its label is
    `ignore_index`.
    """
    if not 0 <= (smoothing := fixed("label_smooth", label_smooth)) <= 1:
        raise GraphcError(f"label_smooth must lie between 0 and 1, not {label_smooth}")
    op = ops.losses.softmax_cross_entropy if with_logits else ops.losses.cross_entropy
    return _against_labels(op, pred, label, axis, reduction, weight, ignore_index, smoothing=smoothing)


@on_tensors
def nll_loss(
    pred: TensorLike,
    label: TensorLike,
    axis: int = 1,
    reduction: str = "mean",
    *,
    weight: TensorLike = None,
    ignore_index: int | None = None,
) -> Node:
    """As `cross_entropy`, where `pred` holds log-probabilities."""
    return _against_labels(ops.losses.negative_log_likelihood, pred, label, axis, reduction, weight, ignore_index)


@on_tensors
def mse_loss(pred: TensorLike, target: TensorLike, reduction: str = "mean") -> Node:
    return _against_targets(ops.losses.squared_error, pred, target, reduction)


square_loss = mse_loss


@on_tensors
def l1_loss(pred: TensorLike, target: TensorLike, reduction: str = "mean") -> Node:
    return _against_targets(ops.losses.absolute_error, pred, target, reduction)


@on_tensors
def smooth_l1_loss(pred: TensorLike, target: TensorLike, reduction: str = "mean", beta: float = 1.0) -> Node:
    return _against_targets(ops.losses.absolute_error, pred, target, reduction, beta=fixed("beta", beta))


@on_tensors
def binary_cross_entropy(
    pred: TensorLike, target: TensorLike, reduction: str = "mean", *, with_logits: bool = False
) -> Node:
    """`pred` holds probabilities, unless `with_logits` is set."""
    op = ops.losses.binary_cross_entropy_with_logits if with_logits else ops.losses.binary_cross_entropy
    return _against_targets(op, pred, target, reduction)


@on_tensors
def binary_cross_entropy_with_logits(pred: TensorLike, target: TensorLike, reduction: str = "mean") -> Node:
    return _against_targets(ops.losses.binary_cross_entropy_with_logits, pred, target, reduction)


@on_tensors
def kl_div(pred: TensorLike, target: TensorLike, reduction: str = "mean", log_target: bool = False) -> Node:
    """`pred` holds log-probabilities. The divergence proper is "batchmean": the sum, over the size of the batch."""
    check_choice("reduction", reduction, ("mean", "batchmean", "sum", "none"))
    given = floats(pred, target)
    logs, wanted = map(widened, given)
    if log_target:
        chance, own = ops.exp(wanted), wanted
    else:
        chance, own = wanted, ops.log(ops.where(ops.equal(wanted, 0), 1, wanted))
    losses = chance * ops.where(ops.equal(chance, 0), 0, own - logs)
    if not require_same(losses.shape, logs.shape):
        raise ShapeError(f"a target of {given[1].type} does not fit a prediction of {given[0].type}")
    total = ops.sum(losses) / (logs.shape or (1,))[0] if reduction == "batchmean" else _reduced(losses, reduction)
    return ops.astype(total, given[0].dtype)


@on_tensors
def ctc_loss(
    log_probs: TensorLike,
    targets: TensorLike,
    input_lengths: TensorLike,
    target_lengths: TensorLike,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Node:
    """`log_probs` is (T, N, C) or (T, C). `targets` is (N, S) with any padding, or all of them end to end.

    "mean" first divides each loss by its target's length. A target that no alignment fits has an infinite loss, or
    0 with `zero_infinity`, and no gradient.
    """
    given, labels = real(log_probs), _integers("targets", targets)
    if given.ndim not in (2, 3) or labels.ndim not in (1, 2):
        raise ShapeError(
            f"ctc_loss needs log_probs of (T, N, C) and targets of (N, S), not {given.type} and {labels.type}"
        )
    logs = widened(given if given.ndim == 3 else ops.expand_dims(given, 1))
    time, batch, classes = logs.shape
    if not 0 <= blank < classes:
        raise ShapeError(f"blank must be one of {classes} classes, not {blank}")
    steps = _lengths("input_lengths", input_lengths, batch, time)
    lengths = _lengths("target_lengths", target_lengths, batch, labels.shape[-1])
    labels = ops.check_index(_padded(labels, lengths, time, blank), size=classes, negative=False)
    losses = -ctc_log_likelihood(logs, labels, steps, lengths, blank)
    if zero_infinity:
        losses = ops.where(ops.equal(losses, math.inf), 0, losses)
    if reduction == "mean":
        losses /= ops.astype(ops.maximum(lengths, 1), losses.dtype)
    return ops.astype(_reduced(ops.reshape_to(losses, given.shape[1:-1]), reduction), given.dtype)


def _lengths(name: str, value: TensorLike, batch: int, longest: int) -> Node:
    lengths = _integers(name, value)
    if not require(lengths.size == batch):
        raise ShapeError(f"{name} must hold one length for each of {batch} samples, not {lengths.type}")
    lengths = ops.reshape_to(lengths, (batch,))
    return checks.require(lengths, (lengths >= 0) & (lengths <= longest), f"one of the {name} is out of range")


def _padded(labels: Node, lengths: Node, time: int, blank: int) -> Node:
    """A row for each target, filled up with blanks. Of targets laid end to end, none longer than `time` can fit."""
    if labels.ndim == 1:
        ends = ops.cumsum(lengths, axis=0)
        places = ops.expand_dims(ends - lengths, 1) + ops.iota(size=least(labels.size, time))
        places = checks.require(places, ends <= labels.size, "the target_lengths add up to more than the targets hold")
        labels = ops.gather(labels, ops.minimum(places, labels.size - 1), axis=0)
    elif not require(labels.shape[0] == lengths.size):
        raise ShapeError(f"{lengths.size} samples need as many rows of targets, not {labels.type}")
    return ops.where(ops.positions(labels.shape, 1) < ops.expand_dims(lengths, 1), labels, blank)
