"""Support vector machines, as LIBSVM defines them."""

from collections.abc import Callable, Sequence
from itertools import combinations, pairwise

import numpy as np

from graphc import ops
from graphc.errors import ParseError
from graphc.ir import BOOL, FLOAT32, INT32, Graph, Node, TensorType

from ...values import one_of
from .linear import linear_scores, weight_rows
from .scores import as_rows, best_label, floats, integer_labels, ml_converter, of_two_classes, transformed

_LEAST_PROBABILITY, _TOLERANCE, _MAX_SWEEPS = 1e-7, 0.005, 100


def _kernels(x: Node, support_vectors: Sequence[float], count: int, kind: str, parameters: Sequence[float]) -> Node:
    """Of each row with each support vector."""
    gamma, coef0, degree = parameters or (0.0, 0.0, 0.0)
    x = as_rows(x)
    vectors = weight_rows(x, support_vectors, count)
    # Differences, since |x|² - 2 x·v + |v|² cancels where features are far from 0.
    apart, dots = ops.expand_dims(x, 2) - floats(vectors.T), x @ floats(vectors.T)
    kernels: dict[str, Callable[[], Node]] = {
        "LINEAR": lambda: dots,
        "POLY": lambda: (gamma * dots + coef0) ** degree,
        "RBF": lambda: ops.exp(-gamma * ops.sum(apart * apart, axes=1)),
        "SIGMOID": lambda: ops.tanh(gamma * dots + coef0),
    }
    return one_of("kernel_type", kind, kernels)()


@ml_converter("SVMRegressor")
def _svm_regressor(
    x: Node,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    n_supports: int = 0,
    support_vectors: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Node:
    """Its lone score is never transformed."""
    if n_supports:
        x = _kernels(x, support_vectors, n_supports, kernel_type, kernel_params)
    scores = linear_scores(x, coefficients, 1, rho[:1])
    return ops.where(scores > 0, floats(1), -1) if one_class else scores


@ml_converter("SVMClassifier")
def _svm_classifier(
    x: Node,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    vectors_per_class: Sequence[int] = (),
    support_vectors: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> tuple[Node, Node]:
    """Each pair of classes has a decision and a vote. Without support vectors, each class has a linear score."""
    labels = integer_labels(classlabels_ints, classlabels_strings)
    classes = labels.size
    if not sum(vectors_per_class):
        scores = linear_scores(x, coefficients, classes, rho[:1])
        label = best_label(labels, scores)
        if classes == 2 and not prob_a:
            best = ops.max(scores, axes=1)
            label = ops.where(best >= 0.5 if min(coefficients) >= 0 else best > 0, classlabels_ints[1], label)
        return label, transformed(scores, post_transform)
    if classes < 2 or len(vectors_per_class) != classes:
        raise ParseError(f"vectors_per_class has {len(vectors_per_class)} entries, for {classes} classes")

    kernels = _kernels(x, support_vectors, sum(vectors_per_class), kernel_type, kernel_params)
    decisions = kernels @ floats(_pair_weights(coefficients, vectors_per_class)) + floats(rho)
    firsts, seconds = np.eye(classes)[np.transpose(list(combinations(range(classes), 2)))]
    votes = ops.astype(decisions > 0, FLOAT32) @ floats(firsts - seconds) + floats(seconds.sum(0))
    if prob_a:
        wins = ops.sigmoid(-(decisions * floats(prob_a) + floats(prob_b)))
        scores = transformed(_coupled(wins, classes), post_transform)
    elif classes == 2:
        scores = of_two_classes(decisions, post_transform, is_probability=post_transform != "NONE")
    else:
        scores = transformed(decisions, post_transform)
    return best_label(labels, votes), scores


def _pair_weights(coefficients: Sequence[float], vectors_per_class: Sequence[int]) -> np.ndarray:
    """[vectors,pairs]. The attribute has a row for each class but a vector's own."""
    own = [slice(*ends) for ends in pairwise(np.cumsum([0, *vectors_per_class]))]
    stored, pairs = np.reshape(coefficients, (len(own) - 1, own[-1].stop)), list(combinations(range(len(own)), 2))
    weights = np.zeros((own[-1].stop, len(pairs)), FLOAT32)
    for pair, (i, j) in enumerate(pairs):
        weights[own[i], pair], weights[own[j], pair] = stored[j - 1, own[i]], stored[i, own[j]]
    return weights


def _coupled(wins: Node, classes: int) -> Node:
    """The probability p of each class, from that of the first of each pair: Wu, Lin and Weng's second method.

    It minimises p·Qp on the simplex by coordinate descent. A row is left alone once it is within the tolerance.
    """
    pair, above = np.zeros((classes, classes), INT32), np.triu(np.ones((classes, classes), BOOL), 1)
    pair[above] = range(wins.shape[1])
    wins = ops.clip(wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    wins = ops.gather(wins, ops.constant(value=pair + pair.T), axis=1)
    diagonal = floats(np.eye(classes))
    beats = ops.where(ops.constant(value=above), wins, 1 - wins) * (1 - diagonal)
    q = diagonal * ops.sum(beats * beats, axes=1, keepdims=True) - beats * ops.swap_axes(beats, 1, 2)

    operands = ops.const(0, INT32), ops.full((wins.shape[0], classes), 1 / classes, FLOAT32), q
    sweeps, p, q = inputs = [ops.input(type=x.type) for x in operands]
    gradient = ops.sum(q * ops.expand_dims(p, 1), axes=2)
    is_far = ops.max(ops.abs(gradient - _dot(p, gradient)), axes=1, keepdims=True) >= _TOLERANCE / classes
    condition = Graph(inputs, [(sweeps < _MAX_SWEEPS) & (ops.sum(ops.astype(is_far, INT32)) > 0)], name="unsettled")
    rows, step = ops.swap_axes(q, 0, 1), _coordinate_step(p.tensor_type)
    swept = ops.scan(p, gradient, diagonal, rows, body=step, length=classes, carries=2, sequences=2)
    body = Graph(inputs, [sweeps + 1, ops.where(is_far, ops.unpack(swept)[0], p)], name="sweep")
    return ops.unpack(ops.while_loop(*operands, condition=condition, body=body))[1]


def _coordinate_step(type: TensorType) -> Graph:
    """Moves p, and Qp with it, along the axis `unit`, whose row of Q is `row`."""
    p, gradient, row = (ops.input(type=type) for _ in range(3))
    unit = ops.input(type=type.with_shape(type.shape[1:]))
    step = (_dot(p, gradient) - _dot(unit, gradient)) / _dot(unit, row)
    moved = (p + step * unit) / (1 + step), (gradient + step * row) / (1 + step)
    return Graph([p, gradient, unit, row], moved, name="coordinate")


def _dot(a: Node, b: Node) -> Node:
    return ops.sum(a * b, axes=1, keepdims=True)
