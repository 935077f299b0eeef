"""GroupQueryAttention: heads share keys and values, which are kept in a cache with a length for each sequence."""

import math

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import INT64, Node, Shape
from graphc.ir.sizes import Dim, larger, require
from graphc.ops import checks
from graphc.ops.slicing import span_of
from graphc.ops.statistics import widened

from ...values import size
from .domain import microsoft, refuse, shaped
from .heads import both_or_neither, merge_heads, score_scale, split_heads
from .rotary import cached_angles, rotated


def _written(cache: Node, new: Node, positions: Node, capacity: Dim) -> Node:
    """The cache up to the first position of each sequence, then the new rows, then zeros."""
    cache = shaped("a past", cache, (*new.shape[:2], cache.shape[2], new.shape[3]))
    starts = ops.expand_dims(span_of(positions, 1, 0, 1), (2, 3))
    # What lies beyond was never written, and a NaN there would survive its weight of 0.
    kept = ops.where(ops.positions(cache.shape, 2) < starts, cache, 0)
    room = ops.pad(kept, padding=((0, 0), (0, 0), (0, capacity - cache.shape[2]), (0, 0)))
    return ops.scatter(room, new, *ops.indices_along_axis(ops.expand_dims(positions, 1), 2, new.shape[:3]), axis=0)


def _given_positions(ids: Node, shape: Shape, total: Dim) -> Node:
    """A first prompt counts on from the very first of them."""
    ids = shaped("position_ids", ids, shape)
    counted = span_of(ops.reshape_to(ids, (ids.size,)), 0, 0, 1) + ops.positions(shape, 1, ids.dtype)
    return ops.where(ops.weak_as(total - shape[1], INT64) > 0, ids, counted)


def _attend(query: Node, key: Node, value: Node, bias: Node, sinks: Node | None, scale: float, softcap: float) -> Node:
    """A sink is one more score for each head, which has no value to go with it."""
    groups = key.shape[1]

    def grouped(x: Node) -> Node:
        heads = (1, 1) if x.shape[1] == 1 else (groups, x.shape[1] // groups)
        return ops.reshape_to(widened(x), (x.shape[0], *heads, *x.shape[2:]))

    q, k, v, bias = map(grouped, (query, key, value, bias))
    if not softcap and sinks is None:
        y = ops.attention(q, k, v, bias, scale=scale)
    else:
        scores = (q @ ops.matrix_transpose(k)) * scale
        scores = (ops.tanh(scores / softcap) * softcap if softcap else scores) + bias
        if sinks is not None:
            column = ops.broadcast_to(grouped(ops.along_axis(sinks, 1, 4)), (*scores.shape[:-1], 1))
            scores = ops.concat(scores, column, axis=-1)
        y = span_of(ops.softmax(scores, axis=-1), -1, 0, key.shape[2]) @ v
    return ops.astype(ops.reshape_to(y, query.shape), query.dtype)


@microsoft("GroupQueryAttention")
def _group_query_attention(
    query: Node,
    key: Node | None,
    value: Node | None,
    past_key: Node | None,
    past_value: Node | None,
    seqlens_k: Node,
    total_sequence_length: Node,
    cos: Node | None = None,
    sin: Node | None = None,
    position_ids: Node | None = None,
    attention_bias: Node | None = None,
    head_sink: Node | None = None,
    k_scale: Node | None = None,
    v_scale: Node | None = None,
    q_norm_weight: Node | None = None,
    k_norm_weight: Node | None = None,
    query_seqlens: Node | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 0.0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
) -> list[Node]:
    """ONNX Runtime writes every default into a model that it saves, so even what is refused has its attributes."""
    refuse(
        "GroupQueryAttention",
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        kv_cache_bit_width=kv_cache_bit_width,
        k_scale=k_scale,
        v_scale=v_scale,
        q_norm_weight=q_norm_weight,
        k_norm_weight=k_norm_weight,
        query_seqlens=query_seqlens,
        qk_output=qk_output,
        sliding_window_cache=sliding_window_cache,
    )
    if kv_num_heads < 1 or num_heads % kv_num_heads:
        raise ShapeError(f"{num_heads} heads do not form {kv_num_heads} groups")
    if separate := both_or_neither(key, value):
        q, k, v = split_heads(query, num_heads), *(split_heads(x, kv_num_heads) for x in separate)
    else:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = ops.split(split_heads(query, sum(counts)), counts, 1)
    (batch, _, length, head_size), total = q.shape, size(total_sequence_length)
    k, v = (shaped("a key or a value, in heads,", x, (batch, kv_num_heads, length, head_size)) for x in (k, v))
    if not require(length <= total):
        raise ShapeError(f"total_sequence_length is {total}, and less than the {length} new tokens")
    pasts = both_or_neither(past_key, past_value) or [span_of(x, 2, 0, 0) for x in (k, v)]

    # A first prompt may be padded on the right, and is then longer than its length.
    lengths = ops.astype(ops.reshape_to(seqlens_k, (batch, 1)), INT64) + 1
    fits = (lengths > 0) & (lengths <= total) & (lengths - length <= pasts[0].shape[2])
    lengths = checks.require(lengths, fits, "seqlens_k must be below total_sequence_length, and within the cache")
    positions = ops.maximum(lengths - length, 0) + ops.positions((batch, length), 1)
    if do_rotary:
        if cos is None or sin is None:
            raise ShapeError("do_rotary needs cos_cache and sin_cache")
        turns = positions if position_ids is None else _given_positions(position_ids, positions.shape, total)
        angles = cached_angles(cos, sin, turns)
        q, k = (rotated(x, *angles, interleaved=bool(rotary_interleaved)) for x in (q, k))
    presents = [_written(past, new, positions, larger(total, past.shape[2])) for past, new in zip(pasts, (k, v))]

    keys, queries = ops.iota(size=total), ops.expand_dims(positions, (1, 3))
    is_seen = keys <= queries if causal else keys < ops.expand_dims(lengths, (2, 3))
    if local_window_size >= 0:
        refuse("GroupQueryAttention", local_window_size=not causal or not local_window_size)
        is_seen &= keys > queries - local_window_size
    bias = ops.const(0, q.dtype) if attention_bias is None else span_of(attention_bias, 3, 0, total)
    if head_sink is None and smooth_softmax == 1:
        head_sink = ops.full((num_heads,), 0, q.dtype)
    k, v = (span_of(x, 2, 0, total) for x in presents)
    y = _attend(q, k, v, ops.where(is_seen, bias, -math.inf), head_sink, score_scale(q, scale), softcap)
    return [merge_heads(y), *presents]
