"""Mean, variance and vector norms."""

import math

from graphc.ir import Node, Precision, Shape, real_dtype, working_dtype

from . import reductions
from .arithmetic import abs, maximum, over_length, root, sign
from .casts import astype, stop_gradient
from .complex import squared_magnitude
from .composite import composite
from .logic import equal, not_equal, where
from .sources import ALL_AXES, as_number, canonical_axes
from .transcendental import exp, log
from .views import reshape_to, squeeze


def _count(x: Node, axes: Shape) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def widened(x: Node) -> Node:
    return astype(x, working_dtype(x.dtype))


@composite(prepare=canonical_axes)
def mean(x: Node, *, axes: Shape = ALL_AXES, keepdims: bool = False) -> Node:
    """The average over the axes."""
    return astype(reductions.sum(widened(x), axes=axes, keepdims=keepdims) / _count(x, axes), x.dtype)


@composite(prepare=canonical_axes, precision=Precision.FLOAT32)
def var(x: Node, *, axes: Shape = ALL_AXES, keepdims: bool = False, ddof: float = 0) -> Node:
    """The variance over the axes."""
    centred = widened(x) - mean(widened(x), axes=axes, keepdims=True)
    squares = reductions.sum(squared_magnitude(centred), axes=axes, keepdims=keepdims)
    count = as_number(_count(x, axes), squares.dtype)
    return astype(squares / (maximum if isinstance(count, Node) else max)(count - ddof, 0), real_dtype(x.dtype))


@composite(prepare=canonical_axes, precision=Precision.FLOAT32)
def std(x: Node, *, axes: Shape = ALL_AXES, keepdims: bool = False, ddof: float = 0) -> Node:
    """The standard deviation over the axes."""
    return astype(root(var(widened(x), axes=axes, keepdims=keepdims, ddof=ddof)), real_dtype(x.dtype))


def _norm_vjp(dy: Node, node: Node) -> list[Node | None]:
    """An element that is 0 gets none, and nor does any if the norm is 0. The chain rule would give them NaN."""
    axes, order = node.attrs.axes, node.attrs.order
    if order == 0:
        return [None]
    x = widened(node.operands[0])
    dy = reshape_to(widened(dy), reductions.reduced_shape(x.shape, axes, keepdims=True))
    # In half precision the result may have overflowed.
    y = reshape_to(node, dy.shape) if x.dtype == node.dtype else norm(x, axes=axes, keepdims=True, order=order)
    if order == 1:
        found = dy * sign(x)
    elif order == 2:
        found = over_length(dy, y) * x
    elif math.isinf(order):
        found = reductions.shared_among_ties(dy, abs(x), y, axes) * sign(x)
    else:
        flat = equal(x, 0) | equal(y, 0)
        found = where(flat, 0, dy) * sign(x) * (where(flat, 1, abs(x)) / where(flat, 1, y)) ** (order - 1)
    return [astype(found, node.dtype)]


@composite(prepare=canonical_axes, precision=Precision.FLOAT32, vjp=_norm_vjp)
def norm(x: Node, *, axes: Shape = ALL_AXES, keepdims: bool = False, order: float = 2) -> Node:
    """The vector norm of that order. Its gradient at the origin is 0."""
    wide = widened(x)
    if math.isinf(order):
        return (reductions.max if order > 0 else reductions.min)(abs(x), axes=axes, keepdims=keepdims)
    if order in (0, 1):
        terms = abs(wide) if order else astype(not_equal(x, 0), wide.dtype)
        return astype(reductions.sum(terms, axes=axes, keepdims=keepdims), x.dtype)
    total = reductions.sum(wide * wide if order == 2 else abs(wide) ** order, axes=axes, keepdims=keepdims)
    return astype(root(total) if order == 2 else total ** (1 / order), x.dtype)


def logsumexp(x: Node, axes: Shape, keepdims: bool = False, peak: Node | None = None) -> Node:
    """`peak` is the maximum with its axes kept, for a caller that defines one over an empty axis."""
    peak = stop_gradient(reductions.max(x, axes=axes, keepdims=True)) if peak is None else peak
    shift = where(abs(peak) < math.inf, peak, 0)
    result = log(reductions.sum(exp(x - shift), axes=axes, keepdims=True) if axes else exp(x - shift)) + shift
    return result if keepdims else squeeze(result, axes)
