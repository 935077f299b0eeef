"""Non-maximum suppression: of boxes that overlap, only the best is kept."""

import numpy as np

from graphc.errors import DTypeError, ShapeError
from graphc.ir import FLOAT32, INT32, Array, Op, TensorType
from graphc.ir.sizes import Dim, require, require_same


def _suppression_type(
    boxes: TensorType, scores: TensorType, overlap: TensorType, least: TensorType, *, count: Dim
) -> TensorType:
    if any(x.dtype != FLOAT32 for x in (boxes, scores, overlap, least)) or overlap.ndim or least.ndim:
        raise DTypeError(
            f"suppression takes boxes, scores and two scalars in float32, not {boxes}, {scores}, {overlap} and {least}"
        )
    if scores.ndim != 3 or not require_same(boxes.shape, (scores.shape[0], scores.shape[2], 4)):
        raise ShapeError(f"boxes are [images,n,4] and their scores [images,classes,n], not {boxes} and {scores}")
    if not require(scores.shape[2] < 2**31):
        raise ShapeError(f"{boxes} holds too many boxes for an int32 to number")
    return TensorType(INT32, (*scores.shape[:2], count))


def _overlaps(box: Array, others: Array, overlap: Array) -> Array:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared, areas = sides.prod(1), (others[:, 2:] - others[:, :2]).prod(1)
    return (sides > 0).all(1) & (shared / ((box[2:] - box[:2]).prod() + areas - shared) > overlap)


def _suppress(boxes: Array, scores: Array, overlap: Array, least: Array, *, count: int) -> Array:
    kept = np.full((*scores.shape[:2], count), -1, INT32)
    for image, kind in np.ndindex(scores.shape[:2]):
        left = np.flatnonzero(scores[image, kind] >= least)
        left = left[np.argsort(-scores[image, kind, left], stable=True)]
        for place in range(count):
            if not left.size:
                break
            kept[image, kind, place], rest = left[0], left[1:]
            left = rest[~_overlaps(boxes[image, left[0]], boxes[image, rest], overlap)]
    return kept


non_max_suppression = Op("non_max_suppression", _suppression_type, _suppress)
"""For each image and class, the numbers of up to `count` boxes, best first, and then -1s.

A box is its two low coordinates and its two high ones. Those that score `least` or more are taken in order, the earlier
first among equals. One is dropped if its intersection over union with one that was kept exceeds `overlap`.
"""
