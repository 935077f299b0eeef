"""Batch, layer, RMS, group and instance norm as modules."""

from typing import ClassVar

import numpy as np

from graphc import functional as F
from graphc.distributed import world_size
from graphc.distributed.statistics import channel_statistics
from graphc.errors import GraphcError, ShapeError
from graphc.functional.operands import ShapeLike, TensorLike, as_tensor
from graphc.ir import Shape
from graphc.tracing.numpy.shapes import as_shape
from graphc.tracing.tensor import Parameter, Tensor

from .base import Module


class _Norm(Module):
    def __init__(self, shape: Shape, eps: float, affine: bool) -> None:
        self.eps = float(eps)
        self.weight = Parameter(F.ones(shape)) if affine else None
        self.bias = Parameter(F.zeros(shape)) if affine else None


class _BatchNorm(_Norm):
    """`momentum` is the share that the old running statistics keep. `freeze` uses them, and learns nothing."""

    _ranks: ClassVar[tuple[int, ...]]
    _tracks: bool | None = None
    """What was assigned to `track_running_stats`, if anything."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        track_running_stats: bool = True,
        freeze: bool = False,
    ) -> None:
        if freeze and not track_running_stats:
            raise GraphcError("a frozen batch norm uses running statistics, so it must track them")
        shape = 1, num_features, 1, 1
        super().__init__(shape, eps, affine)
        self.num_features, self.momentum, self.freeze = int(num_features), float(momentum), freeze
        self.running_mean = F.zeros(shape) if track_running_stats else None
        self.running_var = F.ones(shape) if track_running_stats else None

    @property
    def track_running_stats(self) -> bool:
        """Assign False to keep the running statistics as they are."""
        return self.running_mean is not None if self._tracks is None else self._tracks

    @track_running_stats.setter
    def track_running_stats(self, tracks: bool) -> None:
        self._tracks = bool(tracks)

    def forward(self, inp: TensorLike) -> Tensor:
        shape = inp.shape if hasattr(inp, "shape") else np.shape(inp)
        if len(shape) not in self._ranks or shape[1] != self.num_features:
            raise ShapeError(
                f"{type(self).__name__} needs an input of rank {' or '.join(map(str, self._ranks))} "
                f"with {self.num_features} channels on axis 1, not {list(shape)}"
            )
        weight, bias = (p.detach() if self.freeze and p is not None else p for p in (self.weight, self.bias))
        if self._tracks and self.running_mean is None:
            raise GraphcError("this batch norm was made without running statistics, so it cannot track them")
        training = self.running_mean is None or (self.training and not self.freeze)
        return self._normalized(inp, weight, bias, training)

    def _normalized(self, inp: TensorLike, weight: Tensor | None, bias: Tensor | None, training: bool) -> Tensor:
        statistics = (None, None) if training and self._tracks is False else (self.running_mean, self.running_var)
        return F.batch_norm(inp, *statistics, weight, bias, training=training, momentum=self.momentum, eps=self.eps)


class BatchNorm1d(_BatchNorm):
    _ranks = 2, 3


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch norm with the statistics of all processes' batches together. They may differ in size, and be empty."""

    _ranks = 2, 3, 4, 5

    def _normalized(self, inp: TensorLike, weight: Tensor | None, bias: Tensor | None, training: bool) -> Tensor:
        if not training or world_size() == 1:
            return super()._normalized(inp, weight, bias, training)
        count, mean, var = channel_statistics(inp)
        if self.track_running_stats and self.running_mean is not None and self.running_var is not None:
            share = (1 - self.momentum) * F.minimum(count, 1)
            for running, new in (self.running_mean, mean), (self.running_var, var * count / F.maximum(count - 1, 1)):
                blend = (1 - share) * running.reshape(-1) + share * new
                running[...] = blend.reshape(running.shape).detach()
        return F.batch_norm(inp, mean, var, weight, bias, eps=self.eps)


class LayerNorm(_Norm):
    def __init__(self, normalized_shape: ShapeLike, eps: float = 1e-5, affine: bool = True) -> None:
        self.normalized_shape = as_shape(normalized_shape)
        super().__init__(self.normalized_shape, eps, affine)

    def forward(self, inp: TensorLike) -> Tensor:
        return F.layer_norm(inp, self.normalized_shape, weight=self.weight, bias=self.bias, eps=self.eps)


class RMSNorm(Module):
    def __init__(self, normalized_shape: ShapeLike, eps: float | None = None, elementwise_affine: bool = True) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), None if eps is None else float(eps)
        self.weight = Parameter(F.ones(self.normalized_shape)) if elementwise_affine else None

    def forward(self, inp: TensorLike) -> Tensor:
        return F.rms_norm(inp, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ShapeError(f"{num_channels} channels do not form {num_groups} groups")
        self.num_groups = int(num_groups)
        super().__init__((num_channels,), eps, affine)

    def forward(self, inp: TensorLike) -> Tensor:
        return F.group_norm(inp, self.num_groups, weight=self.weight, bias=self.bias, eps=self.eps)


class _InstanceNorm(_Norm):
    _rank: ClassVar[int | None] = None
    """Of a batch. A single sample has one axis fewer."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
    ) -> None:
        super().__init__((num_features,), eps, affine)
        self.num_features, self.momentum = int(num_features), float(momentum)
        self.running_mean = F.zeros(num_features) if track_running_stats else None
        self.running_var = F.ones(num_features) if track_running_stats else None

    def forward(self, inp: TensorLike) -> Tensor:
        x = as_tensor(inp)
        if x.ndim + 1 == self._rank:
            return self.forward(x[None])[0]
        if self._rank not in (None, x.ndim):
            raise ShapeError(
                f"{type(self).__name__} needs a batch of rank {self._rank}, or a sample, not {list(x.shape)}"
            )
        state, from_input = (self.running_mean, self.running_var), self.training or self.running_mean is None
        return F.instance_norm(x, *state, self.weight, self.bias, from_input, self.momentum, self.eps)


class InstanceNorm1d(_InstanceNorm):
    _rank = 3


class InstanceNorm2d(_InstanceNorm):
    _rank = 4


class InstanceNorm3d(_InstanceNorm):
    _rank = 5


class InstanceNorm(_InstanceNorm):
    """MegEngine's: for a batch of any rank, and with a weight and a bias by default."""

    def __init__(self, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__(num_channels, eps, affine=affine)
