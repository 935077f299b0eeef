"""Draws of classes, given their weights along the last axis and float64 noise that is uniform in [0, 1)."""

import math

from graphc.ir import INT64, Node

from . import reductions
from .arithmetic import minimum
from .casts import astype
from .checks import require
from .indexing import take_along_axis
from .logic import where
from .ordering import cumsum, top_k
from .transcendental import log, log1p
from .views import full


def _checked(classes: Node, weights: Node, needed: int) -> Node:
    classes = require(classes, (weights >= 0) & (weights < math.inf), "weights must be finite and not negative")
    positive = reductions.sum(astype(weights > 0, INT64), axes=-1)
    return require(classes, positive >= needed, "too few weights are positive to draw from")


def with_replacement(weights: Node, noise: Node) -> Node:
    """A class for each element of `noise`: how many running totals it reaches, by binary search."""
    totals, last = cumsum(weights, axis=-1), int(weights.shape[-1]) - 1
    drawn, reached = noise * reductions.max(totals, axes=-1, keepdims=True), full(noise.shape, 0, INT64)
    for bit in reversed(range(last.bit_length())):
        further = minimum(reached + 2**bit, last)
        reached = where(take_along_axis(totals, further - 1, -1) <= drawn, further, reached)
    return _checked(reached, weights, 1)


def without_replacement(weights: Node, noise: Node, count: int) -> Node:
    """Each class waits for an exponential time, whose rate is its weight. These are the first to arrive."""
    earliness = where(weights > 0, log(weights) - log(-log1p(-noise)), -math.inf)
    return _checked(top_k(earliness, count, -1)[1], weights, count)
