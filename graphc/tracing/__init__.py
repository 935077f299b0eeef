"""Tracing of NumPy code and of Tensors."""

from .arrays import methods as methods
from .function import TracedFunction, trace
from .tensor import Parameter, Tensor, on_tensors, tensor

__all__ = ["Parameter", "Tensor", "TracedFunction", "on_tensors", "tensor", "trace"]
