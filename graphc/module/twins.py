"""Modules that hold the options of one function of `graphc.functional`: activations, pooling and losses."""

import inspect
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from graphc import functional as F
from graphc.errors import DTypeError
from graphc.functional.operands import TensorLike
from graphc.tracing.tensor import Parameter, Tensor
from graphc.tracing.trees import map_leaves

from .base import Module


class _Twin(Module):
    """Its constructor takes the function's arguments after the first `inputs`, and keeps each as an attribute."""

    _function: ClassVar[Callable[..., Tensor]]
    _options: ClassVar[inspect.Signature]

    def __init_subclass__(cls, function: Callable[..., Tensor] | None = None, inputs: int = 1) -> None:
        if function is None:  # a user's subclass, which may have a constructor of its own
            return
        cls._function = staticmethod(function)
        cls._options = inspect.Signature(list(inspect.signature(function).parameters.values())[inputs:])
        cls.__doc__ = f"`graphc.functional.{function.__name__}` as a module."

    def __init__(self, *args: object, **kwargs: object) -> None:
        try:
            options = self._options.bind(*args, **kwargs)
        except TypeError as error:
            takes = ", ".join(self._options.parameters) or "no options"
            raise DTypeError(f"{type(self).__name__} takes {takes}: {error}") from None
        options.apply_defaults()
        # A trace would take a NumPy scalar for a run-time value.
        vars(self).update(map_leaves(lambda v: v.item() if isinstance(v, np.generic) else v, options.arguments))

    def forward(self, *inputs: TensorLike) -> Tensor:
        return type(self)._function(*inputs, **{name: getattr(self, name) for name in self._options.parameters})


class ReLU(_Twin, function=F.relu): ...


class ReLU6(_Twin, function=F.relu6): ...


class LeakyReLU(_Twin, function=F.leaky_relu): ...


class ELU(_Twin, function=F.elu): ...


class GELU(_Twin, function=F.gelu): ...


class SiLU(_Twin, function=F.silu): ...


class Sigmoid(_Twin, function=F.sigmoid): ...


class Tanh(_Twin, function=F.tanh): ...


class Softplus(_Twin, function=F.softplus): ...


class Softmax(_Twin, function=F.softmax): ...


class LogSoftmax(_Twin, function=F.log_softmax): ...


class MaxPool1d(_Twin, function=F.max_pool1d): ...


class MaxPool2d(_Twin, function=F.max_pool2d): ...


class AvgPool1d(_Twin, function=F.avg_pool1d): ...


class AvgPool2d(_Twin, function=F.avg_pool2d): ...


class AdaptiveAvgPool2d(_Twin, function=F.adaptive_avg_pool2d): ...


class AdaptiveMaxPool2d(_Twin, function=F.adaptive_max_pool2d): ...


class CrossEntropyLoss(_Twin, function=F.cross_entropy, inputs=2): ...


class NLLLoss(_Twin, function=F.nll_loss, inputs=2): ...


class MSELoss(_Twin, function=F.mse_loss, inputs=2): ...


class L1Loss(_Twin, function=F.l1_loss, inputs=2): ...


class SmoothL1Loss(_Twin, function=F.smooth_l1_loss, inputs=2): ...


class BCELoss(_Twin, function=F.binary_cross_entropy, inputs=2): ...


class BCEWithLogitsLoss(_Twin, function=F.binary_cross_entropy_with_logits, inputs=2): ...


class KLDivLoss(_Twin, function=F.kl_div, inputs=2): ...


class CTCLoss(_Twin, function=F.ctc_loss, inputs=4): ...


class Upsample(_Twin, function=F.interpolate): ...


class PixelShuffle(_Twin, function=F.pixel_shuffle): ...


class PixelUnshuffle(_Twin, function=F.pixel_unshuffle): ...


class Flatten(_Twin, function=F.flatten):
    def __init__(self, start_axis: int = 1, end_axis: int = -1) -> None:
        """Unlike the function, it keeps the batch axis by default."""
        super().__init__(start_axis, end_axis)


class PReLU(Module):
    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.weight = Parameter(F.full(num_parameters, float(init)))

    def forward(self, inp: TensorLike) -> Tensor:
        return F.prelu(inp, self.weight)


class Dropout(Module):
    def __init__(self, drop_prob: float = 0.5) -> None:
        self.drop_prob = float(drop_prob)

    def forward(self, inp: TensorLike) -> Tensor:
        return F.dropout(inp, self.drop_prob, self.training)
