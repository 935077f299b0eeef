"""Scaled dot-product attention."""

import math

from graphc import ops
from graphc.errors import DTypeError, ShapeError
from graphc.ir import BOOL, Node, is_float
from graphc.ir.sizes import require, same
from graphc.ops.attention import attention_weights
from graphc.ops.views import diagonal_offsets
from graphc.tracing.tensor import Tensor, data, on_tensors

from .activations import dropout
from .operands import TensorLike, check_probability, fixed, floats
from .products import matmul


def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query @ key.mT * scale + attn_mask) @ value, for (..., L, E), (..., S, E) and (..., S, Ev).

    A bool mask is true where a query may look. With `is_causal`, query i sees keys 0 to i. A query that sees no key
    gives zeros. With `enable_gqa`, each head of the keys and values (axis -3) serves a group of the query's heads.
    """
    check_probability("dropout_p", dropout_p)
    operands = query, key, value, attn_mask, is_causal, scale, enable_gqa
    if type(dropout_p) in (int, float) and not dropout_p:
        return _attended(*operands)
    weights, values = weights_and_values(*operands)
    return matmul(dropout(weights, dropout_p), values)


@on_tensors
def _attended(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    mask: TensorLike,
    causal: bool,
    scale: float | None,
    gqa: bool,
) -> Node:
    q, k, v = _operands(query, key, value, gqa)
    bias, blind = _bias(q, k, mask, causal)
    y = ops.attention(q, k, v, *bias, scale=_scale(q, scale))
    return y if blind is None else ops.where(blind, 0, y)


@on_tensors
def weights_and_values(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    mask: TensorLike,
    causal: bool = False,
    scale: float | None = None,
    gqa: bool = False,
    if_blind: float = 0.0,
) -> list[Node]:
    """The two factors of attention. `if_blind` is each weight of a query that sees no key."""
    q, k, v = _operands(query, key, value, gqa)
    bias, blind = _bias(q, k, mask, causal)
    weights = attention_weights(q, k, *bias, scale=_scale(q, scale))
    return [weights if blind is None else ops.where(blind, if_blind, weights), v]


def _operands(query: TensorLike, key: TensorLike, value: TensorLike, gqa: bool) -> list[Node]:
    q, k, v = floats(query, key, value)
    given = f"{q.type}, {k.type} and {v.type}"
    if min(q.ndim, k.ndim, v.ndim) < 2 + gqa or not (
        require(q.shape[-1] == k.shape[-1]) and require(k.shape[-2] == v.shape[-2])
    ):
        front = "..., heads" if gqa else "..."
        raise ShapeError(f"attention needs ({front}, L, E), ({front}, S, E) and ({front}, S, Ev), not {given}")
    if gqa:
        heads = int(q.shape[-3])
        if any(not x.shape[-3] or heads % x.shape[-3] for x in (k, v)):
            raise ShapeError(f"the heads of the keys and of the values must divide those of the query in {given}")
        k, v = (x if x.shape[-3] == heads else ops.repeat(x, heads // int(x.shape[-3]), -3) for x in (k, v))
    if not all(_broadcast(a, b) for x in (k, v) for a, b in zip(q.shape[-3::-1], x.shape[-3::-1])):
        raise ShapeError(f"the leading axes of {given} do not broadcast; for groups of heads, pass enable_gqa=True")
    return [q, k, v]


def _broadcast(a: int, b: int) -> bool:
    return same(a, 1) or same(b, 1) or require(a == b) or require(a == 1) or require(b == 1)


def _scale(query: Node, scale: float | None) -> float:
    return max(int(query.shape[-1]), 1) ** -0.5 if scale is None else fixed("scale", scale)


def _bias(query: Node, key: Node, mask: TensorLike, causal: bool) -> tuple[list[Node], Node | None]:
    """What is added to the scores, if anything, and the queries that see no key. Those are left a finite softmax."""
    lengths, zero = (query.shape[-2], key.shape[-2]), ops.const(0, query.dtype)
    if mask is None:
        return [ops.where(diagonal_offsets(lengths) <= 0, zero, -math.inf)] if causal else [], None
    given, scores = data(mask), (*max(query.shape[:-2], key.shape[:-2], key=len), *lengths)
    if given.dtype != BOOL and not is_float(given.dtype):
        raise DTypeError(f"attn_mask must hold bools or floats, not {given.type}")
    pairs = zip(given.shape[::-1], scores[::-1])
    if given.ndim > len(scores) or not all(
        _broadcast(a, b) if axis > 1 else same(a, 1) or require(a == b) or require(a == 1)
        for axis, (a, b) in enumerate(pairs)
    ):
        raise ShapeError(f"an attn_mask of {given.type} does not broadcast to the scores, which are {list(scores)}")
    bias = ops.where(given, zero, -math.inf) if given.dtype == BOOL else ops.astype(given, query.dtype)
    if causal:
        bias = ops.where(diagonal_offsets(lengths) <= 0, bias, -math.inf)
    bias = ops.expand_dims(bias, range(2 - bias.ndim))
    seen = ops.sum(ops.astype(ops.not_equal(bias, -math.inf), "int32"), axes=-1, keepdims=True)
    return [ops.where(blind := ops.equal(seen, 0), 0, bias)], blind
