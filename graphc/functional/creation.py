"""New Tensors. Floats default to float32."""

import numpy as np
from numpy.typing import DTypeLike

from graphc import ops, random
from graphc.errors import ShapeError
from graphc.ir import FLOAT32, INT32, Array, Node, Shape, as_dtype
from graphc.tracing.arrays.array import is_traced
from graphc.tracing.arrays.dispatch import call_numpy
from graphc.tracing.numpy.shapes import as_shape
from graphc.tracing.tensor import Tensor, check_device, data, on_tensors

from .operands import ShapeLike, TensorLike, in_dtype


@on_tensors
def _filled(shape: Shape, value: TensorLike, dtype: DTypeLike | None) -> Node:
    return ops.broadcast_to(data(value) if dtype is None else in_dtype(value, as_dtype(dtype)), shape)


def full(shape: ShapeLike, value: TensorLike, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    check_device(device)
    return _filled(as_shape(shape), value, dtype)


def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return full(shape, 0.0, dtype, device)


def ones(shape: ShapeLike, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return full(shape, 1.0, dtype, device)


@on_tensors
def full_like(inp: TensorLike, value: TensorLike) -> Node:
    like = data(inp)
    return ops.in_format(ops.broadcast_to(in_dtype(value, like.dtype), like.shape), like.format)


def zeros_like(inp: TensorLike) -> Tensor:
    return full_like(inp, 0)


def ones_like(inp: TensorLike) -> Tensor:
    return full_like(inp, 1)


def _range(*bounds: float | None) -> Array:
    """In a trace, the bounds may be open sizes."""
    return call_numpy(np.arange, bounds, {}) if any(map(is_traced, bounds)) else np.arange(*bounds)  # type: ignore[arg-type]


def eye(N: int, M: int | None = None, *, dtype: DTypeLike = FLOAT32, device: str | None = None) -> Tensor:
    return Tensor(_range(N)[:, None] == _range(N if M is None else M), dtype, device)


def arange(
    start: float = 0, stop: float | None = None, step: float = 1, dtype: DTypeLike = FLOAT32, device: str | None = None
) -> Tensor:
    if step == 0:
        raise ShapeError("the step of arange cannot be 0")
    return Tensor(_range(start, stop, step), dtype, device)


def linspace(start: float, stop: float, num: int, dtype: DTypeLike = FLOAT32, device: str | None = None) -> Tensor:
    return Tensor(np.linspace(float(start), float(stop), num), dtype, device)


def multinomial(
    inp: TensorLike, num_samples: int, replacement: bool = False, *, generator: random.RNG | None = None
) -> Tensor:
    """int64 classes, drawn in proportion to their weights in the vector `inp`, or in each of its rows."""
    return (random.default_rng if generator is None else generator).multinomial(inp, num_samples, replacement)


@on_tensors
def one_hot(inp: TensorLike, num_classes: int) -> Node:
    """int32, with the classes on a new last axis."""
    classes = ops.astype(ops.check_index(data(inp), size=num_classes, negative=False), INT32)
    return ops.astype(ops.one_hot(classes, num_classes, -1), INT32)
