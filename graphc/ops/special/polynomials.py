"""What the special functions share."""

import functools
from collections.abc import Callable, Sequence

from graphc.ir import FLOAT64, Node

from ..arithmetic import fma
from ..casts import astype
from ..logic import where


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """The highest power comes first."""
    return functools.reduce(lambda total, c: fma(total, x, c), coefficients[2:], fma(x, *coefficients[:2]))


def magnitude(x: Node) -> Node:
    """Unlike `abs`, it has a slope at 0."""
    return where(x < 0, -x, x)


def in_double(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    return functools.wraps(function)(lambda x: astype(function(astype(x, FLOAT64)), x.dtype))
