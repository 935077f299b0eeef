"""What the models have in common: rows of features go in, and scores and labels come out."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from graphc import ops
from graphc.errors import ParseError, ShapeError, UnsupportedError
from graphc.ir import FLOAT32, INT64, DType, Node

from ...registry import foreign_converter
from ...values import one_of

ml_converter = partial(foreign_converter, "ai.onnx.ml")

_ZERO = 1e-7
_WINITZKI, _PI = 0.147, 3.14159


def as_rows(x: Node, dtype: DType = FLOAT32) -> Node:
    if x.ndim not in (1, 2):
        raise ShapeError(f"a model takes one row of features or a matrix of rows, not {x.type}")
    return ops.astype(x if x.ndim == 2 else ops.expand_dims(x, 0), dtype)


def floats(values: ArrayLike) -> Node:
    return ops.constant(value=np.asarray(values, FLOAT32))


def column(scores: Node, number: int) -> Node:
    return ops.slice_axis(scores, 1, number, number + 1)


def integer_labels(integers: Sequence[int], strings: Sequence[str]) -> Node:
    if strings:
        raise UnsupportedError(
            "class labels that are strings can only be outputs, and only of a graphc.onnx.InferenceSession"
        )
    if not integers:
        raise ParseError("the classifier has no class labels")
    return ops.constant(value=np.array(integers, INT64))


def best_label(labels: Node, scores: Node) -> Node:
    """The first among equals."""
    return ops.gather(labels, ops.argmax(scores, axis=1), axis=0)


def either_label(labels: Node, is_second: Node) -> Node:
    """For a column of truths."""
    return ops.where(ops.squeeze(is_second, 1), ops.slice_axis(labels, 0, 1, 2), ops.slice_axis(labels, 0, 0, 1))


def _probit(p: Node) -> Node:
    """By Winitzki's approximation of erfinv, as in ONNX Runtime and in ONNX's reference. It is good to 2e-3."""
    x = 2 * p - 1
    log = ops.log((1 - x) * (1 + x))
    middle = 2 / (_PI * _WINITZKI) + 0.5 * log
    return ops.copysign(2**0.5 * ops.sqrt(ops.sqrt(middle * middle - log / _WINITZKI) - middle), x)


def _softmax_zero(scores: Node) -> Node:
    """Scores of zero stay zero, and take no share."""
    greatest, is_zero = ops.max(scores, axes=1, keepdims=True), ops.abs(scores) <= _ZERO
    shares = ops.where(is_zero, 0, ops.exp(scores - greatest))
    return ops.where(is_zero, scores * ops.exp(-greatest), shares) / ops.sum(shares, axes=1, keepdims=True)


TRANSFORMS: dict[str, Callable[[Node], Node]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": ops.softmax,
    "LOGISTIC": ops.sigmoid,
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}
"""In the order in which TreeEnsemble numbers them."""


def transformed(scores: Node, post_transform: str) -> Node:
    """A lone score is changed by PROBIT only."""
    transform = one_of("post_transform", post_transform, TRANSFORMS)
    return transform(scores) if scores.shape[1] > 1 or transform is _probit else scores


def of_two_classes(score: Node, post_transform: str, *, is_probability: bool) -> Node:
    """The scores of both, from that of the second."""
    transform = one_of("post_transform", post_transform, TRANSFORMS)
    if transform in (ops.sigmoid, _probit):  # each is symmetric
        return transform(ops.concat(1 - score if transform is _probit else -score, score, axis=1))
    return ops.concat(1 - score if is_probability else -score, score, axis=1)


@ml_converter("ZipMap")
def _zip_map(scores: Node, **labels: object) -> Node:
    """A session has taken those at its outputs away by now."""
    raise UnsupportedError(
        "ZipMap gives dicts, which can only be outputs, and only of a graphc.onnx.InferenceSession; "
        "or export the model with options={'zipmap': False}"
    )
