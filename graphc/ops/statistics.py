"""Mean, variance and vector norms."""

import math

from graphc.ir import Node, Precision, Shape, working_dtype

from . import reductions
from .arithmetic import abs, sqrt
from .casts import astype
from .composite import composite
from .logic import equal, not_equal, where
from .sources import ALL_AXES, canonical_axes


def _count(x: Node, axes: Shape) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def widened(x: Node) -> Node:
    return astype(x, working_dtype(x.dtype))


@composite(prepare=canonical_axes)
def mean(x: Node, *, axes: Shape = ALL_AXES, keepdims: bool = False) -> Node:
    return astype(reductions.sum(widened(x), axes=axes, keepdims=keepdims) / _count(x, axes), x.dtype)


@composite(prepare=canonical_axes, precision=Precision.FLOAT32)
def var(x: Node, *, axes: Shape = ALL_AXES, keepdims: bool = False, ddof: float = 0) -> Node:
    centred = widened(x) - mean(widened(x), axes=axes, keepdims=True)
    squares = reductions.sum(centred * centred, axes=axes, keepdims=keepdims)
    return astype(squares / max(_count(x, axes) - ddof, 0), x.dtype)


@composite(prepare=canonical_axes, precision=Precision.FLOAT32)
def std(x: Node, *, axes: Shape = ALL_AXES, keepdims: bool = False, ddof: float = 0) -> Node:
    return astype(sqrt(var(widened(x), axes=axes, keepdims=keepdims, ddof=ddof)), x.dtype)


@composite(prepare=canonical_axes, precision=Precision.FLOAT32)
def norm(x: Node, *, axes: Shape = ALL_AXES, keepdims: bool = False, order: float = 2) -> Node:
    """The vector norm of that order. Its gradient at the origin is 0."""
    wide = widened(x)
    if math.isinf(order):
        return (reductions.max if order > 0 else reductions.min)(abs(x), axes=axes, keepdims=keepdims)
    if order in (0, 1):
        terms = abs(wide) if order else astype(not_equal(x, 0), wide.dtype)
        return astype(reductions.sum(terms, axes=axes, keepdims=keepdims), x.dtype)
    total = reductions.sum(wide * wide if order == 2 else abs(wide) ** order, axes=axes, keepdims=keepdims)
    positive = where(equal(total, 0), 1, total)
    root = sqrt(positive) if order == 2 else positive ** (1 / order)
    return astype(where(equal(total, 0), 0, root), x.dtype)
