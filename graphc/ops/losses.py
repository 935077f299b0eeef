"""Losses, as composites. Each gives one value for each sample, computed in float32 or wider."""

from collections.abc import Sequence

from graphc.errors import ShapeError
from graphc.ir import INT32, Node, Precision
from graphc.ir.sizes import require_same

from . import reductions, statistics
from .activations import below_maximum, sigmoid, softmax, softplus, sum_along
from .arithmetic import abs, maximum
from .casts import astype
from .composite import composite
from .indexing import one_hot
from .logic import where
from .sources import as_number, canonical_axis
from .statistics import widened
from .transcendental import exp, log, log1p
from .views import expand_dims, squeeze

_LEAST_LOG = -100.0
_LEAST_VARIANCE = 1e-12


def _is_label(scores: Node, label: Node, axis: int) -> Node:
    """A comparison fuses with its neighbours, where a gather would not. The caller checks the labels' range."""
    if not require_same(label.shape, expected := reductions.reduced_shape(scores.shape, [axis], keepdims=False)):
        raise ShapeError(f"{scores.type} with classes on axis {axis} needs labels {list(expected)}, not {label.type}")
    return one_hot(astype(label, INT32), scores.shape[axis], axis)


def _at_label(scores: Node, label: Node, axis: int) -> Node:
    return sum_along(where(_is_label(scores, label, axis), scores, 0), axis)


def _smoothed(at_label: Node, everywhere: Node, axis: int, smoothing: float) -> Node:
    if not smoothing:
        return at_label
    return at_label * (1 - smoothing) + statistics.mean(everywhere, axes=axis, keepdims=True) * smoothing


def _softmax_cross_entropy_vjp(dy: Node, node: Node) -> Sequence[Node | None]:
    (logits, label), axis, smoothing = node.operands, node.attrs.axis, node.attrs.smoothing
    error = softmax(widened(logits), axis=axis)
    if smoothing:
        error -= smoothing / as_number(logits.shape[axis], error.dtype)
    error = where(_is_label(logits, label, axis), error - (1 - smoothing), error)
    return [astype(error * expand_dims(widened(dy), axis), logits.dtype), None]


@composite(prepare=canonical_axis, vjp=_softmax_cross_entropy_vjp, precision=Precision.FLOAT32)
def softmax_cross_entropy(logits: Node, label: Node, *, axis: int = 1, smoothing: float = 0) -> Node:
    """`cross_entropy` of the softmax of the logits."""
    shifted = below_maximum(logits, axis)
    wanted = _smoothed(_at_label(shifted, label, axis), shifted, axis, smoothing)
    return astype(squeeze(log(sum_along(exp(shifted), axis)) - wanted, axis), logits.dtype)


@composite(prepare=canonical_axis, precision=Precision.FLOAT32)
def cross_entropy(probabilities: Node, label: Node, *, axis: int = 1, smoothing: float = 0) -> Node:
    """The negative logarithm of the probability at each label."""
    wide = widened(probabilities)
    wanted = _smoothed(log(_at_label(wide, label, axis)), log(wide), axis, smoothing)
    return astype(-squeeze(wanted, axis), probabilities.dtype)


@composite(prepare=canonical_axis, precision=Precision.FLOAT32)
def negative_log_likelihood(log_probabilities: Node, label: Node, *, axis: int = 1) -> Node:
    """The negated element at each label."""
    return -squeeze(_at_label(log_probabilities, label, axis), axis)


@composite(precision=Precision.FLOAT32)
def squared_error(prediction: Node, target: Node) -> Node:
    """`(prediction - target) ** 2`."""
    error = widened(prediction) - widened(target)
    return astype(error * error, prediction.dtype)


@composite(precision=Precision.FLOAT32)
def absolute_error(prediction: Node, target: Node, *, beta: float = 0) -> Node:
    """Errors below `beta` count quadratically."""
    error = abs(widened(prediction) - widened(target))
    if beta:
        error = where(error < beta, error * error * (0.5 / beta), error - 0.5 * beta)
    return astype(error, prediction.dtype)


def _bounded_logs(probability: Node) -> tuple[Node, Node]:
    """log(p) and log(1 - p), kept finite as PyTorch keeps them."""
    return maximum(log(probability), _LEAST_LOG), maximum(log1p(-probability), _LEAST_LOG)


def _binary_cross_entropy_vjp(dy: Node, node: Node) -> list[Node]:
    dy, p, target = map(widened, (dy, *node.operands))
    of_yes, of_no = _bounded_logs(p)
    slopes = (p - target) / maximum(p * (1 - p), _LEAST_VARIANCE), of_no - of_yes
    return [astype(dy * slope, node.dtype) for slope in slopes]


@composite(vjp=_binary_cross_entropy_vjp, precision=Precision.FLOAT32)
def binary_cross_entropy(probability: Node, target: Node) -> Node:
    """The loss of each probability against a target from 0 to 1."""
    of_yes, of_no = _bounded_logs(widened(probability))
    return astype((widened(target) - 1) * of_no - widened(target) * of_yes, probability.dtype)


def _with_logits_vjp(dy: Node, node: Node) -> list[Node]:
    logit, target = node.operands
    return [dy * (sigmoid(logit) - target), -(dy * logit)]


@composite(vjp=_with_logits_vjp, precision=Precision.FLOAT32)
def binary_cross_entropy_with_logits(logit: Node, target: Node) -> Node:
    """As `binary_cross_entropy` of the sigmoid, without its rounding."""
    wide = widened(logit)
    # The large terms cancel before the small one is added.
    return astype(maximum(wide, 0) - wide * widened(target) + softplus(-abs(wide)), logit.dtype)
