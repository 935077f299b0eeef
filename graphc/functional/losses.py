"""Losses. `reduction` is "mean", "sum" or "none"."""

from graphc import ops
from graphc.errors import GraphcError, ShapeError
from graphc.ir import Node, Op
from graphc.tracing.tensor import data, on_tensors

from .operands import TensorLike, check_choice, fixed, floats, real


def _reduced(losses: Node, reduction: str) -> Node:
    check_choice("reduction", reduction, ("mean", "sum", "none"))
    return losses if reduction == "none" else ops.mean(losses) if reduction == "mean" else ops.sum(losses)


def _against_labels(op: Op, pred: TensorLike, label: TensorLike, axis: int, reduction: str, **attrs: object) -> Node:
    scores = real(pred)
    # The gradient reads the checked labels too, so a bad one fails a step that never uses the loss itself.
    checked = ops.check_index(data(label), size=scores.shape[ops.axis_in(axis, scores.ndim)], negative=False)
    return _reduced(op(scores, checked, axis=axis, **attrs), reduction)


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
) -> Node:
    """`label` holds class indices, with the other axes of `pred`. One out of range raises IndexError."""
    if not 0 <= (smoothing := fixed("label_smooth", label_smooth)) <= 1:
        raise GraphcError(f"label_smooth must lie between 0 and 1, not {label_smooth}")
    op = ops.losses.softmax_cross_entropy if with_logits else ops.losses.cross_entropy
    return _against_labels(op, pred, label, axis, reduction, smoothing=smoothing)


@on_tensors
def nll_loss(pred: TensorLike, label: TensorLike, axis: int = 1, reduction: str = "mean") -> Node:
    """As `cross_entropy`, where `pred` holds log-probabilities."""
    return _against_labels(ops.losses.negative_log_likelihood, pred, label, axis, reduction)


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
def binary_cross_entropy(pred: TensorLike, target: TensorLike, reduction: str = "mean") -> Node:
    """`pred` holds probabilities."""
    return _against_targets(ops.losses.binary_cross_entropy, pred, target, reduction)


@on_tensors
def binary_cross_entropy_with_logits(pred: TensorLike, target: TensorLike, reduction: str = "mean") -> Node:
    return _against_targets(ops.losses.binary_cross_entropy_with_logits, pred, target, reduction)
