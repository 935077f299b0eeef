"""Layer norms, alone and with the sums that come before them. Those sums are float32 or wider."""

from typing import Any

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT32, INT32, Node
from graphc.ops.slicing import span_of
from graphc.ops.statistics import widened

from ...registry import foreign_converter
from ...tensors import dtype_of
from .domain import microsoft, plus, real, shaped, standard

_EPSILON = 1e-12


@foreign_converter("", "LayerNormalization")
def _layer_normalization(*inputs: Node, outputs: int, **attrs: object) -> list[Node]:
    """ONNX Runtime has had it in the default domain since before ONNX did."""
    return list(standard("LayerNormalization", *inputs, outputs=outputs, **attrs))


@foreign_converter("", "SimplifiedLayerNormalization")
def _rms_normalization(
    x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Node]:
    axes, wide = range(ops.axis_in(axis, x.ndim), x.ndim), widened(x)
    y = ops.astype(ops.rms_norm(wide, axes=axes, eps=epsilon) * ops.astype(scale, wide.dtype), scale.dtype)
    return [y, ops.astype(ops.rsqrt(ops.mean(wide * wide, axes=axes, keepdims=True) + epsilon), dtype_of(stash_type))]


def _skip_sum(x: Node, skip: Node, bias: Node | None) -> Node:
    """The bias comes first, where the product that made x can take it."""
    return plus(widened(x), None if bias is None else widened(bias)) + widened(skip)


def _normalized(total: Node, gamma: Node, beta: Node | None, epsilon: float) -> Node:
    y = ops.layer_norm(total, axes=[-1], eps=epsilon) * widened(gamma)
    return ops.astype(y if beta is None else y + widened(beta), gamma.dtype)


@microsoft("SkipLayerNormalization")
def _skip_layer_normalization(
    x: Node, skip: Node, gamma: Node, beta: Node | None = None, bias: Node | None = None, *, epsilon: float = _EPSILON
) -> list[Node]:
    total = _skip_sum(x, skip, bias)
    mean, var = (ops.astype(statistic(total, axes=[-1], keepdims=True), FLOAT32) for statistic in (ops.mean, ops.var))
    return [_normalized(total, gamma, beta, epsilon), mean, ops.rsqrt(var + epsilon), ops.astype(total, x.dtype)]


@microsoft("SkipSimplifiedLayerNormalization")
def _skip_rms_normalization(
    x: Node, skip: Node, gamma: Node, bias: Node | None = None, *, epsilon: float = _EPSILON
) -> list[Node]:
    total = _skip_sum(x, skip, bias)
    y, inverse = _rms_normalization(total, gamma, epsilon=epsilon)
    return [y, ops.zeros_like(inverse), inverse, ops.astype(total, x.dtype)]


def _rows(table: Node, ids: Node) -> Node:
    return widened(ops.gather(table, ops.check_index(ids, size=table.shape[0], negative=False), axis=0))


@microsoft("EmbedLayerNormalization")
def _embed_layer_normalization(
    ids: Node,
    segment_ids: Node | None,
    words: Node,
    positions: Node,
    segments: Node | None,
    gamma: Node,
    beta: Node,
    mask: Node | None = None,
    position_ids: Node | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> list[Node]:
    """`mask_index_type` only tells shape inference whether the lengths, the second output, are read."""
    batch, length = ids.shape
    placed = widened(span_of(positions, 0, 0, length)) if position_ids is None else _rows(positions, position_ids)
    total = _rows(words, ids) + placed
    if segments is not None and segment_ids is not None:
        total += _rows(segments, shaped("segment_ids", segment_ids, ids.shape))
    elif segments is not segment_ids:
        raise ShapeError("segment_ids and segment_embedding come together, and only one of the two is given")
    if mask is None:
        lengths = ops.full((batch,), 0, INT32)
    else:
        lengths = ops.sum(ops.astype(ops.equal(shaped("mask", mask, ids.shape), 1), INT32), axes=[1])
    return [_normalized(total, gamma, beta, epsilon), lengths, ops.astype(total, words.dtype)]


@microsoft("QEmbedLayerNormalization")
def _quantized_embed_layer_normalization(
    ids: Node, segment_ids: Node | None, *inputs: Node, epsilon: float = _EPSILON
) -> list[Node]:
    """The inputs go on with the five tables, the mask, the tables' scales, and their zero points."""
    triples = zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    tables: list[Any] = [None if q is None else real(q, scale, zero) for q, scale, zero in triples]
    return _embed_layer_normalization(ids, segment_ids, *[*tables, inputs[5]], epsilon=epsilon)[:2]
