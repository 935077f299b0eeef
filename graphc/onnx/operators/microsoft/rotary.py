"""Rotary position embedding: pairs of a head's elements are turned by angles that grow with the position."""

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import FLOAT64, Node
from graphc.ir.sizes import require
from graphc.ops.statistics import widened

from ...values import scalar
from .domain import microsoft, refuse, shaped
from .heads import merge_heads, split_heads

_BASE = 10000.0


def rotated(x: Node, cos: Node, sin: Node, *, interleaved: bool = False) -> Node:
    """The leading elements of the last axis, a pair for each angle: neighbours, or else one from each half."""
    pairs, cos, sin = cos.shape[-1], widened(cos), widened(sin)
    if not require(2 * pairs <= x.shape[-1]):
        raise ShapeError(f"the heads of {x.type} are too small for {pairs} rotary angles")
    turned, rest = ops.split(widened(x), [2 * pairs, x.shape[-1] - 2 * pairs], -1)
    if interleaved:
        a, b = (ops.slice_axis(turned, -1, first, None, 2) for first in (0, 1))
        parts = [ops.reshape_to(ops.stack([a * cos - b * sin, b * cos + a * sin], -1), turned.shape)]
    else:
        a, b = ops.split(turned, [pairs, pairs], -1)
        parts = [a * cos - b * sin, b * cos + a * sin]
    return ops.astype(ops.concat(*parts, *([rest] if rest.shape[-1] else []), axis=-1), x.dtype)


def cached_angles(cos: Node, sin: Node, positions: Node) -> list[Node]:
    """The rows of both caches for (batch, length) positions, shaped to broadcast over heads."""
    positions = ops.check_index(ops.expand_dims(positions, 1), size=cos.shape[0], negative=False)
    return [ops.gather(cache, positions, axis=0) for cache in (cos, shaped("sin_cache", sin, cos.shape))]


def computed_angles(positions: Node, width: int) -> list[Node]:
    """The cosines and the sines of GPT-NeoX, for a vector of positions."""
    rates = ops.const([_BASE ** (-element / width) for element in range(0, width, 2)], FLOAT64)
    angles = ops.expand_dims(ops.astype(positions, FLOAT64), 1) * rates
    return [ops.cos(angles), ops.sin(angles)]


@microsoft("RotaryEmbedding")
def _rotary_embedding(
    x: Node,
    positions: Node,
    cos: Node,
    sin: Node,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Node:
    refuse("RotaryEmbedding", is_packed_batching=is_packed_batching, scale=scale != 1)
    heads = x if x.ndim == 4 else split_heads(x, num_heads or int(x.shape[-1] // (2 * cos.shape[-1])))
    batch, _, length, size = heads.shape
    cos = shaped("cos_cache", cos, (cos.shape[0], (rotary_embedding_dim or size) // 2))
    if positions.ndim < 2:  # only the first is given
        positions = scalar(positions) + ops.positions((1, length), 1, positions.dtype)
    else:
        positions = shaped("position_ids", positions, (batch, length))
    y = rotated(heads, *cached_angles(cos, sin, positions), interleaved=bool(interleaved))
    return y if x.ndim == 4 else merge_heads(y)
