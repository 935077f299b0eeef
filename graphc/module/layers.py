"""Modules that apply a weight: linear, the convolutions and embeddings."""

import math
from typing import ClassVar

from graphc import functional as F
from graphc import random
from graphc.errors import ShapeError
from graphc.functional.operands import TensorLike
from graphc.functional.products import Sizes, check_modes, per_axis
from graphc.ir import Shape
from graphc.tracing.tensor import Parameter, Tensor

from .base import Module


def _weight(shape: Shape, fan_in: int) -> Parameter:
    """Keeps the variance of its input."""
    if min(shape) < 1:
        raise ShapeError(f"the sizes of a layer must be positive, but its weight would be {list(shape)}")
    return Parameter(random.normal(std=fan_in**-0.5, size=shape))


def _compact(name: str, sizes: Sizes, rank: int) -> Sizes:
    """One integer where all axes agree, which is the cheapest to guard."""
    values = per_axis(name, sizes, rank)
    return values[0] if len(set(values)) == 1 else values


class Linear(Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True, compute_mode: str = "default") -> None:
        check_modes(compute_mode)
        self.weight = _weight((out_features, in_features), in_features)
        self.bias = Parameter(F.zeros(out_features)) if bias else None

    @property
    def in_features(self) -> int:
        return self.weight.shape[1]

    @property
    def out_features(self) -> int:
        return self.weight.shape[0]

    def forward(self, inp: TensorLike) -> Tensor:
        return F.linear(inp, self.weight, self.bias)


class _Convolution(Module):
    _rank: ClassVar[int] = 2
    _transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        conv_mode: str = "cross_correlation",
        compute_mode: str = "default",
    ) -> None:
        check_modes(compute_mode, conv_mode)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ShapeError(f"{in_channels} input and {out_channels} output channels do not form {groups} groups")
        self.stride, self.dilation = _compact("stride", stride, self._rank), _compact("dilation", dilation, self._rank)
        self.padding = padding if isinstance(padding, str) else _compact("padding", padding, self._rank)
        self.groups = int(groups)
        window = per_axis("kernel_size", kernel_size, self._rank)
        inputs, outputs = in_channels // groups, out_channels // groups
        channels = (inputs, outputs) if self._transposed else (outputs, inputs)
        self.weight = _weight((*[groups] * (groups > 1), *channels, *window), inputs * math.prod(window))
        self.bias = Parameter(F.zeros((1, out_channels, *[1] * self._rank))) if bias else None

    @property
    def kernel_size(self) -> Shape:
        return self.weight.shape[-self._rank :]

    @property
    def in_channels(self) -> int:
        return self.groups * self.weight.shape[-self._rank - (2 if self._transposed else 1)]

    @property
    def out_channels(self) -> int:
        return self.groups * self.weight.shape[-self._rank - (1 if self._transposed else 2)]

    def _geometry(self) -> dict[str, object]:
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation, "groups": self.groups}


class Conv1d(_Convolution):
    """As Conv2d, over (N, C, L)."""

    _rank = 1

    def forward(self, inp: TensorLike) -> Tensor:
        return F.conv1d(inp, self.weight, self.bias, **self._geometry())


class Conv2d(_Convolution):
    """The weight is (O, I, kh, kw), or (G, O / G, I / G, kh, kw) with groups. The bias is (1, O, 1, 1)."""

    def forward(self, inp: TensorLike) -> Tensor:
        return F.conv2d(inp, self.weight, self.bias, **self._geometry())


class Conv3d(_Convolution):
    """As Conv2d, over (N, C, D, H, W)."""

    _rank = 3

    def forward(self, inp: TensorLike) -> Tensor:
        return F.conv3d(inp, self.weight, self.bias, **self._geometry())


class ConvTranspose2d(_Convolution):
    """The weight is (I, O, kh, kw), or (G, I / G, O / G, kh, kw) with groups."""

    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        conv_mode: str = "cross_correlation",
        compute_mode: str = "default",
    ) -> None:
        check_modes(compute_mode, conv_mode)
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        self.output_padding = _compact("output_padding", output_padding, self._rank)

    def forward(self, inp: TensorLike) -> Tensor:
        return F.conv_transpose2d(inp, self.weight, self.bias, output_padding=self.output_padding, **self._geometry())


class Embedding(Module):
    """The row at `padding_idx` starts as zeros and learns nothing."""

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        self.weight = _weight((num_embeddings, embedding_dim), fan_in=1)
        self.padding_idx = None if padding_idx is None else int(padding_idx)
        if padding_idx is not None:
            self.weight[padding_idx] = 0

    def forward(self, inp: TensorLike) -> Tensor:
        return F.embedding(inp, self.weight, self.padding_idx)
