"""NumPy's functions that rearrange and select elements."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import ops
from graphc.ir import BOOL, Node, Shape

from .registry import as_node, as_operand, implements, unsupported


def as_shape(shape: Any) -> Shape:
    if isinstance(shape, Node) and (value := ops.value_of(shape)) is not None:
        shape = value.tolist()
    return tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))


@implements(np.reshape, view=True)
def reshape(a: Any, shape: Any) -> Node:
    return ops.reshape(as_node(a), shape=as_shape(shape))


@implements(np.ravel, view=True)
def ravel(a: Any) -> Node:
    return reshape(a, as_node(a).size)


@implements(np.transpose, view=True)
def transpose(a: Any, axes: Any = None) -> Node:
    x = as_node(a)
    return ops.transpose(x, axes=range(x.ndim)[::-1] if axes is None else axes)


@implements(np.swapaxes, view=True)
def swapaxes(a: Any, axis1: int, axis2: int) -> Node:
    axes = list(range(as_node(a).ndim))
    first, second = ops.axis_in(axis1, len(axes)), ops.axis_in(axis2, len(axes))
    axes[first], axes[second] = second, first
    return transpose(a, axes)


@implements(np.expand_dims, view=True)
def expand_dims(a: Any, axis: Any) -> Node:
    return ops.expand_dims(as_node(a), axis)


@implements(np.squeeze, view=True)
def squeeze(a: Any, axis: Any = None) -> Node:
    return ops.squeeze(as_node(a), axis)


@implements(np.broadcast_to, view=True)
def broadcast_to(array: Any, shape: Any) -> Node:
    return ops.broadcast(as_node(array), shape=as_shape(shape))


@implements(np.astype, scalars=False)
def astype(x: Any, dtype: Any) -> Node:
    return ops.astype(as_node(x), dtype)


@implements(np.copy, scalars=False)
def copy(a: Any) -> Node:
    return as_node(a)


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Node:
    parts = ops.promote(*(as_node(part) if axis is not None else ravel(part) for part in arrays))
    return ops.concat(*parts, axis=axis or 0)


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0) -> Node:
    return ops.stack(ops.promote(*map(as_node, arrays)), axis)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Node:
    if mode != "constant":
        raise unsupported(f"np.pad with mode {mode!r}", "concatenate slices instead")
    x = as_node(array)
    return ops.pad(x, padding=np.broadcast_to(pad_width, (x.ndim, 2)).tolist(), value=constant_values)


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Node:
    return ops.gather(ravel(a) if axis is None else as_node(a), as_node(indices), axis=axis or 0)


@implements(np.where, scalars=False)
def where(condition: Any, *choices: Any) -> Node:
    if not choices:
        raise unsupported("np.where with one argument, whose shape depends on values,", "use np.where(mask, x, y)")
    return ops.where(ops.astype(as_node(condition), BOOL), *ops.promote(*map(as_operand, choices)))
