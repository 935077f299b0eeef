"""Linear models."""

from collections.abc import Sequence

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import INT64, Node
from graphc.ir.sizes import require

from .scores import as_rows, best_label, either_label, floats, integer_labels, ml_converter, of_two_classes, transformed


def weight_rows(x: Node, weights: Sequence[float], count: int) -> np.ndarray:
    """`count` rows, each with a weight for each feature of `x`."""
    if not require(x.shape[1] * count == len(weights)):
        raise ShapeError(
            f"the model has {len(weights)} weights in {count} rows, which do not fit the features {x.type}"
        )
    return np.reshape(weights, (count, -1))


def linear_scores(x: Node, coefficients: Sequence[float], count: int, intercepts: Sequence[float] = ()) -> Node:
    scores = as_rows(x) @ floats(weight_rows(as_rows(x), coefficients, count).T)
    return scores + floats(intercepts) if intercepts else scores


@ml_converter("LinearRegressor")
def _linear_regressor(
    x: Node,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Node:
    return transformed(linear_scores(x, coefficients, targets, intercepts), post_transform)


@ml_converter("LinearClassifier")
def _linear_classifier(
    x: Node,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Node, Node]:
    """`multi_class` says only how the model was trained."""
    labels = integer_labels(classlabels_ints, classlabels_strings)
    scores = linear_scores(x, coefficients, len(intercepts) or labels.size, intercepts)
    if scores.shape[1] > 1:
        return best_label(labels, scores), transformed(scores, post_transform)
    if labels.size == 2:
        return either_label(labels, scores > 0), of_two_classes(scores, post_transform, is_probability=True)
    return ops.astype(ops.squeeze(scores > 0, 1), INT64), transformed(scores, post_transform)
