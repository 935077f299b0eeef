"""PyTorch's modules and functions: `graphc.trace` for inference, and a back end for `torch.compile`."""

from .backend import backend
from .state import is_pytorch_code
from .traced import TracedModule

__all__ = ["TracedModule", "backend", "is_pytorch_code"]
