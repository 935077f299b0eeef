"""Attention with and without its projections. Scores are float32 or wider, since masks often hold -3.4e38."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Node, Shape
from graphc.ir.sizes import Dim, same
from graphc.ops.slicing import span_of
from graphc.ops.statistics import widened

from .domain import microsoft, plus, real, refuse, shaped
from .heads import both_or_neither, merge_heads, score_scale, split_heads
from .rotary import computed_angles, rotated

_MASK_FILTER_VALUE = -10000.0


def _unmasked(mask: Node, scores: Shape) -> Node:
    """Which keys each query may see, shaped to broadcast against the scores."""
    batch, _, queries, keys = scores
    if mask.ndim == 2:
        rows = (1 if same(mask.shape[0], 1) else batch), (1 if same(mask.shape[1], 1) else keys)
        return ops.expand_dims(shaped("the mask", mask, rows) > 0, (1, 2))
    if mask.ndim == 3:
        return ops.expand_dims(shaped("the mask", mask, (batch, queries, keys)) > 0, 1)
    if mask.ndim == 4:  # a square of the greatest length, with a row for each position
        return span_of(span_of(mask, 2, keys - queries, queries), 3, 0, keys) > 0

    def bounds(start: Dim) -> Node:
        return ops.along_axis(span_of(mask, 0, start, batch), 0, 4)

    key = ops.positions(scores, 3, mask.dtype)
    if mask.size == batch or mask.size == 3 * batch + 2:  # the offsets that follow the lengths add nothing to them
        return key < bounds(0)
    if mask.size == 2 * batch:
        return (key < bounds(0)) & (key >= bounds(batch))
    raise ShapeError(f"{mask.type} holds neither the ends nor the ends and the starts of {batch} sequences")


def _attend(
    query: Node,
    key: Node,
    value: Node,
    past: Sequence[Node],
    mask: Node | None,
    attention_bias: Node | None,
    mask_filter_value: float,
    scale: float,
    unidirectional: int,
) -> list[Node]:
    """The output, and the present keys and values. The operands are split into heads."""
    dtype, queries, new_keys = query.dtype, query.shape[2], key.shape[2]
    if past:
        key, value = (ops.concat(old, new, axis=2) for old, new in zip(past, (key, value)))
    query, scores, bias = widened(query), (*query.shape[:3], key.shape[2]), None
    zero = ops.const(0, query.dtype)
    if mask is not None:
        bias = ops.where(_unmasked(mask, scores), zero, mask_filter_value)
    if unidirectional:
        is_future = ops.diagonal_offsets(scores[2:]) > key.shape[2] - new_keys
        if not same(queries, new_keys):  # in ONNX Runtime, the last query sees every key
            is_future &= ops.positions(scores[2:], 0) < queries - 1
        bias = ops.where(is_future, float(np.finfo(query.dtype).min), zero if bias is None else bias)
    if attention_bias is not None:
        added = widened(shaped("attention_bias", attention_bias, (*attention_bias.shape[:2], *scores[2:])))
        bias = added if bias is None else bias + added
    operands = query, widened(key), widened(value), *([] if bias is None else [bias])
    return [merge_heads(ops.astype(ops.attention(*operands, scale=score_scale(query, scale)), dtype)), key, value]


def _unstacked(x: Node, axis: int, count: int) -> list[Node]:
    if x.ndim != 5 or x.shape[axis] != count:
        raise ShapeError(f"{x.type} must have five axes, and {count} elements along axis {axis}")
    return [ops.squeeze(part, axis) for part in ops.split(x, [1] * count, axis)]


@microsoft("Attention")
def _attention(
    x: Node,
    weights: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    past: Node | None = None,
    attention_bias: Node | None = None,
    past_sequence_length: Node | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Node]:
    refuse("Attention", past_present_share_buffer=past_present_share_buffer, past_sequence_length=past_sequence_length)
    widths = qkv_hidden_sizes or [weights.shape[-1] // 3] * 3
    projected = plus(x @ shaped("weights", weights, (x.shape[-1], sum(widths))), bias)
    query, key, value = (split_heads(part, num_heads) for part in ops.split(projected, widths, -1))
    if do_rotary:
        positions = ops.iota(size=x.shape[1]) + (0 if past is None else past.shape[3])
        angles = computed_angles(positions, rotary_embedding_dim or int(query.shape[-1]))
        query, key = (rotated(each, *(ops.astype(a, widened(x).dtype) for a in angles)) for each in (query, key))
    pasts = [] if past is None else _unstacked(past, 0, 2)
    y, key, value = _attend(query, key, value, pasts, mask, attention_bias, mask_filter_value, scale, unidirectional)
    return [y, ops.stack([key, value])] if same(key.shape, value.shape) else [y]


@microsoft("QAttention")
def _quantized_attention(
    x: Node,
    weights: Node,
    bias: Node,
    x_scale: Node,
    weight_scale: Node,
    mask: Node | None = None,
    x_zero: Node | None = None,
    weight_zero: Node | None = None,
    past: Node | None = None,
    **attrs: Any,
) -> list[Node]:
    return _attention(real(x, x_scale, x_zero), real(weights, weight_scale, weight_zero, 1), bias, mask, past, **attrs)


def _in_heads(query: Node, key: Node | None, value: Node | None, heads: int) -> list[Node]:
    """From any of the forms that MultiHeadAttention takes."""
    if key is None:
        return [ops.swap_axes(part, 1, 2) for part in _unstacked(query, 3, 3)]
    if value is None:
        return [split_heads(query, heads), *(ops.swap_axes(part, 1, 2) for part in _unstacked(key, 3, 2))]
    return [split_heads(query, heads), *(x if x.ndim == 4 else split_heads(x, heads) for x in (key, value))]


@microsoft("MultiHeadAttention")
def _multi_head_attention(
    query: Node,
    key: Node | None = None,
    value: Node | None = None,
    bias: Node | None = None,
    mask: Node | None = None,
    attention_bias: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    past_sequence_length: Node | None = None,
    cache_indirection: Node | None = None,
    *,
    num_heads: int,
    outputs: int,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Node]:
    refuse(
        "MultiHeadAttention",
        past_sequence_length=past_sequence_length,
        cache_indirection=cache_indirection,
        qk=outputs > 3,
    )
    q, k, v = _in_heads(query, key, value, num_heads)
    if bias is not None:
        widths = [num_heads * x.shape[-1] for x in (q, k, v)]
        parts = ops.split(shaped("bias", bias, (sum(widths),)), widths, 0)
        of_q, of_k, of_v = (ops.reshape_to(part, (num_heads, 1, part.size // num_heads)) for part in parts)
        q += of_q
        if key is None or key.ndim != 4:  # those that come in heads are an earlier step's presents, and have theirs
            k, v = k + of_k, v + of_v
    past = both_or_neither(past_key, past_value)
    return _attend(q, k, v, past, mask, attention_bias, mask_filter_value, scale, unidirectional)
