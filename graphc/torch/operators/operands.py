"""What the converters do to their arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import ops
from graphc.ir import DType, Node
from graphc.ir.sizes import Condition, Size


def as_node(value: Any, dtype: DType) -> Node:
    """A tensor, a number or a size, in this dtype. An int that does not fit wraps around, as in PyTorch."""
    if type(value) is Size:
        value = ops.size(value=value)
    if isinstance(value, Node):
        return ops.astype(value, dtype)
    with np.errstate(all="ignore"):
        return ops.const(np.array(bool(value) if type(value) is Condition else value).astype(dtype))


def axis_of(x: Node, dim: int) -> tuple[Node, int]:
    """PyTorch gives a scalar one axis."""
    x = x if x.ndim else ops.reshape_to(x, (1,))
    return x, ops.axis_in(dim, x.ndim)


def axes_of(x: Node, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """An empty list means all of them."""
    return ops.axes_in(dims if dims == 0 or dims else None, x.ndim) if x.ndim else ()


def per_axis(values: Sequence[int], rank: int) -> tuple[int, ...]:
    return tuple(values) * rank if len(values) == 1 else tuple(values)
