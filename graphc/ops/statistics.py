"""Mean and variance."""

import math

from graphc.ir import Node, Precision, Shape, working_dtype

from . import reductions
from .arithmetic import sqrt
from .casts import astype
from .composite import composite
from .sources import canonical_axes


def _count(x: Node, axes: Shape) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def widened(x: Node) -> Node:
    return astype(x, working_dtype(x.dtype))


@composite(prepare=canonical_axes)
def mean(x: Node, *, axes: Shape = None, keepdims: bool = False) -> Node:  # type: ignore[assignment]
    return astype(reductions.sum(widened(x), axes=axes, keepdims=keepdims) / _count(x, axes), x.dtype)


@composite(prepare=canonical_axes, precision=Precision.FLOAT32)
def var(x: Node, *, axes: Shape = None, keepdims: bool = False, ddof: float = 0) -> Node:  # type: ignore[assignment]
    centred = widened(x) - mean(widened(x), axes=axes, keepdims=True)
    squares = reductions.sum(centred * centred, axes=axes, keepdims=keepdims)
    return astype(squares / max(_count(x, axes) - ddof, 0), x.dtype)


@composite(prepare=canonical_axes, precision=Precision.FLOAT32)
def std(x: Node, *, axes: Shape = None, keepdims: bool = False, ddof: float = 0) -> Node:  # type: ignore[assignment]
    return astype(sqrt(var(widened(x), axes=axes, keepdims=keepdims, ddof=ddof)), x.dtype)
