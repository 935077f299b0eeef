"""Gradients, eager and traced."""

from .batching import vmap
from .custom import custom_jvp, custom_vjp, remat
from .derivatives import hessian, jacfwd, jacrev, jvp, vjp
from .function import Function
from .manager import GradManager
from .subgraph import subgraph_fn
from .transforms import grad, value_and_grad

__all__ = [
    "Function",
    "GradManager",
    "custom_jvp",
    "custom_vjp",
    "grad",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "remat",
    "subgraph_fn",
    "value_and_grad",
    "vjp",
    "vmap",
]
