"""Multi-head attention, with PyTorch's arguments and parameters."""

import math

from graphc import functional as F
from graphc.errors import DTypeError, ShapeError
from graphc.functional.attention import weights_and_values
from graphc.functional.operands import TensorLike, as_tensor, check_probability, has_shape
from graphc.ir import BOOL, Shape, is_float
from graphc.tracing.tensor import Parameter, Tensor

from . import init
from .base import Module
from .layers import Linear


def _xavier(*shape: int) -> Parameter:
    init.xavier_uniform_(weight := Parameter(F.zeros(shape)))
    return weight


class MultiHeadAttention(Module):
    """Inputs are (L, N, E), or (N, L, E) with `batch_first`, or (L, E).

    `attn_dropout` is MegEngine's name for `dropout`, and its `out_dropout` applies to the result.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        *,
        attn_dropout: float | None = None,
        out_dropout: float = 0.0,
    ) -> None:
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ShapeError(f"an embed_dim of {embed_dim} does not split into {num_heads} heads")
        if isinstance(bias, float):
            raise DTypeError(f"the fourth argument is `bias`, a bool, not {bias}; give out_dropout= by name")
        self.embed_dim, self.num_heads = int(embed_dim), int(num_heads)
        self.kdim, self.vdim = (self.embed_dim if size is None else int(size) for size in (kdim, vdim))
        self.dropout, self.out_dropout = float(dropout if attn_dropout is None else attn_dropout), float(out_dropout)
        check_probability("dropout", self.dropout)
        check_probability("out_dropout", self.out_dropout)
        self.add_zero_attn, self.batch_first = bool(add_zero_attn), bool(batch_first)
        packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = _xavier(3 * embed_dim, embed_dim) if packed else None
        if not packed:
            self.q_proj_weight = _xavier(embed_dim, embed_dim)
            self.k_proj_weight, self.v_proj_weight = _xavier(embed_dim, self.kdim), _xavier(embed_dim, self.vdim)
        self.in_proj_bias = Parameter(F.zeros(3 * embed_dim)) if bias else None
        self.bias_k, self.bias_v = (_xavier(1, 1, embed_dim) if add_bias_kv else None for _ in "kv")
        self.out_proj = Linear(embed_dim, embed_dim, bias)

    @property
    def head_dim(self) -> int:
        return self.embed_dim // self.num_heads

    def forward(
        self,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        key_padding_mask: TensorLike = None,
        need_weights: bool = True,
        attn_mask: TensorLike = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and the weights if they are needed. A bool mask is true where a query may *not* look.

        `key_padding_mask` is (N, S), and `attn_mask` is (L, S) or (N * heads, L, S).
        """
        if not isinstance(need_weights, bool):
            raise DTypeError("the fifth argument is `need_weights`, a bool; give attn_mask= by name")
        projected = self._projected(query, key, value)
        batched = projected[0].ndim == 3
        q, k, v = (self._heads(x) for x in projected)
        if not (has_shape(v, k.shape) and has_shape(q, (*k.shape[:2], *q.shape[2:]))):
            sizes = ", ".join(f"{x.shape[0]} of length {x.shape[2]}" for x in (q, k, v))
            raise ShapeError(f"query, key and value need one batch size, and the last two one length, not {sizes}")
        mask = self._mask(q, k, key_padding_mask, attn_mask, batched)
        if self.bias_k is not None or self.add_zero_attn:
            k, v, mask, is_causal = *self._with_extra_keys(q, k, v, mask, is_causal), False
        drop_prob, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            weights, v = weights_and_values(q, k, v, mask, is_causal, if_blind=math.nan)  # as PyTorch's are
            weights = F.dropout(weights, drop_prob) if drop_prob else weights
            y = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights[0]
        else:
            y = F.scaled_dot_product_attention(q, k, v, mask, drop_prob, is_causal)
        y = y.transpose((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)).reshape(projected[0].shape)
        y = self.out_proj(y)
        return F.dropout(y, self.out_dropout, self.training) if self.out_dropout else y, weights

    def _projected(self, query: TensorLike, key: TensorLike, value: TensorLike) -> list[Tensor]:
        inputs, sizes = [as_tensor(x) for x in (query, key, value)], (self.embed_dim, self.kdim, self.vdim)
        if {x.ndim for x in inputs} not in ({2}, {3}) or any(x.shape[-1] != n for x, n in zip(inputs, sizes)):
            raise ShapeError(
                f"query, key and value must all have 3 axes or all 2, and end in the sizes {list(sizes)}, "
                f"not {', '.join(str(list(x.shape)) for x in inputs)}"
            )
        if self.in_proj_weight is None:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        elif query is key is value:
            return F.split(F.linear(inputs[0], self.in_proj_weight, self.in_proj_bias), 3, -1)
        else:
            weights = F.split(self.in_proj_weight, 3)
        biases = [None] * 3 if self.in_proj_bias is None else F.split(self.in_proj_bias, 3)
        return [F.linear(*operands) for operands in zip(inputs, weights, biases)]

    def _heads(self, x: Tensor) -> Tensor:
        """As (N, heads, length, head_dim)."""
        x = x.reshape(*x.shape[:-1], self.num_heads, self.head_dim)
        if x.ndim == 3:
            return x.transpose(1, 0, 2)[None]
        return x.transpose((0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))

    def _mask(self, q: Tensor, k: Tensor, padding: TensorLike, pairs: TensorLike, batched: bool) -> Tensor | None:
        """What both masks add to the scores."""
        (batch, heads, queries, _), keys = q.shape, k.shape[2]
        mask = None
        if pairs is not None:
            mask = _additive("attn_mask", pairs, q, (queries, keys), (batch * heads, queries, keys))
            mask = mask.reshape(batch, heads, queries, keys) if mask.ndim == 3 else mask
        if padding is not None:
            padding = _additive("key_padding_mask", padding, q, (batch, keys) if batched else (keys,))
            padding = padding.reshape(batch, 1, 1, keys)
            mask = padding if mask is None else mask + padding
        return mask

    def _with_extra_keys(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Every query sees the learned key and the key of zeros."""
        if is_causal:
            visible = F.tril(F.ones((q.shape[2], k.shape[2]), BOOL))
            mask = F.where(visible, F.zeros((), q.dtype) if mask is None else mask, -math.inf)
        extras: list[tuple[TensorLike, ...]] = [(self.bias_k, self.bias_v)] if self.bias_k is not None else []
        if self.add_zero_attn:
            extras.append((F.zeros(self.embed_dim, k.dtype),) * 2)
        shape = k.shape[0], self.num_heads, 1, self.head_dim
        k, v = (
            F.concat([x, *(F.broadcast_to(F.reshape(row, shape[1:]), shape) for row in rows)], 2)
            for x, rows in zip((k, v), zip(*extras))
        )
        return k, v, None if mask is None else F.pad(mask, [*[(0, 0)] * (mask.ndim - 1), (0, len(extras))])


def _additive(name: str, given: TensorLike, like: Tensor, *shapes: Shape) -> Tensor:
    mask = as_tensor(given)
    if not any(has_shape(mask, shape) for shape in shapes):
        raise ShapeError(f"{name} must be {' or '.join(str(list(shape)) for shape in shapes)}, not {list(mask.shape)}")
    if mask.dtype != BOOL and not is_float(mask.dtype):
        raise DTypeError(f"{name} must hold bools or floats, not {mask.dtype.name}")
    return F.where(mask, -math.inf, F.zeros((), like.dtype)) if mask.dtype == BOOL else mask


MultiheadAttention = MultiHeadAttention
