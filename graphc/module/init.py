"""Initializers. Each gives a Tensor a new value, drawn from `graphc.random`."""

import math

from graphc import random
from graphc.errors import ShapeError
from graphc.functional.operands import check_choice
from graphc.tracing.tensor import Tensor

__all__ = [
    "calculate_fan_in_and_fan_out",
    "calculate_gain",
    "fill_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "msra_normal_",
    "msra_uniform_",
    "normal_",
    "ones_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_UNIT_GAIN = dict.fromkeys(["linear", "conv1d", "conv2d", "conv3d", "conv_transpose2d", "sigmoid"], 1.0)


def fill_(tensor: Tensor, val: float) -> None:
    tensor[...] = val


def zeros_(tensor: Tensor) -> None:
    fill_(tensor, 0)


def ones_(tensor: Tensor) -> None:
    fill_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> None:
    tensor[...] = random.uniform(a, b, tensor.shape, tensor.dtype)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> None:
    tensor[...] = random.normal(mean, std, tensor.shape, tensor.dtype)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """`param` is the negative slope of "leaky_relu"."""
    slope = 0.01 if param is None else param
    gains = _UNIT_GAIN | {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2))}
    check_choice("nonlinearity", nonlinearity, gains)
    return gains[nonlinearity]


def calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """For a weight of (out, in, *window). One of rank 5 or 6 has its groups in front."""
    if tensor.ndim < 2:
        raise ShapeError(f"a weight needs two axes or more to have fans, not the shape {list(tensor.shape)}")
    outputs, inputs, *window = tensor.shape[1:] if tensor.ndim >= 5 else tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(calculate_fan_in_and_fan_out(tensor)), 1))


def _msra_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fans = dict(zip(("fan_in", "fan_out"), calculate_fan_in_and_fan_out(tensor)))
    check_choice("mode", mode, fans)
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fans[mode], 1))


def _uniform_with_std(tensor: Tensor, std: float) -> None:
    uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> None:
    _uniform_with_std(tensor, _xavier_std(tensor, gain))


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> None:
    normal_(tensor, std=_xavier_std(tensor, gain))


def msra_uniform_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> None:
    _uniform_with_std(tensor, _msra_std(tensor, a, mode, nonlinearity))


def msra_normal_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> None:
    normal_(tensor, std=_msra_std(tensor, a, mode, nonlinearity))


kaiming_uniform_, kaiming_normal_ = msra_uniform_, msra_normal_
