"""Ops that draw random numbers."""

from graphc import ops
from graphc.errors import DTypeError, ShapeError
from graphc.ir import FLOAT64, DType, Node, Shape, is_float, working_dtype
from graphc.ops.random import normal, uniform, unit_uniform

from ..randomness import random_words
from ..registry import converter
from ..tensors import dtype_of


def _float_dtype(code: int | None, like: Node | None = None) -> DType:
    dtype = like.dtype if code is None and like is not None else dtype_of(code or 0, "the result of a random op")
    if not is_float(dtype):
        raise DTypeError(f"random values are floats, not {dtype.name}; give the op a dtype")
    return dtype


@converter("RandomUniform", "RandomUniformLike", whole=False)
def _uniform(
    like: Node | None = None,
    *,
    low: float,
    high: float,
    shape: Shape = (),
    dtype: int | None = None,
    seed: float | None = None,
) -> Node:
    a, b = random_words(tuple(shape) if like is None else like.shape, seed)
    return uniform(a, b, ops.const(low, FLOAT64), ops.const(high, FLOAT64), _float_dtype(dtype, like))


@converter("RandomNormal", "RandomNormalLike", whole=False)
def _normal(
    like: Node | None = None,
    *,
    mean: float,
    scale: float,
    shape: Shape = (),
    dtype: int | None = None,
    seed: float | None = None,
) -> Node:
    a, b = random_words(tuple(shape) if like is None else like.shape, seed)
    return normal(a, b, ops.const(mean, FLOAT64), ops.const(scale, FLOAT64), _float_dtype(dtype, like))


@converter("Bernoulli", whole=False)
def _bernoulli(p: Node, *, dtype: int | None = None, seed: float | None = None) -> Node:
    """1 with probability p, as the op's text and PyTorch have it. ONNX's function body gives the opposite."""
    a, b = random_words(p.shape, seed)
    hit = unit_uniform(a, b, p.dtype) < ops.astype(p, working_dtype(p.dtype))
    return ops.astype(hit, p.dtype if dtype is None else dtype_of(dtype, "the result of Bernoulli"))


@converter("Multinomial", whole=False)
def _multinomial(logits: Node, *, dtype: int, sample_size: int, seed: float | None = None) -> Node:
    """Each sample is the number of running totals that a uniform draw reaches, so it is never a class of weight 0."""
    if logits.ndim != 2 or sample_size < 1:
        raise ShapeError(f"Multinomial takes a matrix and a positive sample_size, not {logits.type} and {sample_size}")
    wide = ops.astype(logits, FLOAT64)
    totals = ops.expand_dims(ops.cumsum(ops.exp(wide - ops.max(wide, axes=1, keepdims=True)), axis=1), 1)
    a, b = random_words((logits.shape[0], sample_size, 1), seed)
    reached = totals <= unit_uniform(a, b, FLOAT64) * ops.max(totals, axes=2, keepdims=True)
    return ops.sum(ops.astype(reached, dtype_of(dtype, "the result of Multinomial")), axes=2)
