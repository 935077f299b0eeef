"""Gradients, eager and traced."""

from .manager import GradManager
from .subgraph import subgraph_fn
from .transforms import grad, value_and_grad

__all__ = ["GradManager", "grad", "subgraph_fn", "value_and_grad"]
