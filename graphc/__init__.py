"""graphc turns a small computation graph into one native call."""

import importlib as _importlib
import os as _os
import typing as _typing

# In a checkout, passes/, backends/ and cli.py lie beside this package. A wheel puts them inside it.
if not _os.path.isdir(_os.path.join(__path__[0], "passes")):
    __path__.append(_os.path.dirname(__path__[0]))

from graphc import ir, ops, rewrite
from graphc.errors import GraphcError
from graphc.ir import Graph
from graphc.rewrite import optimize
from graphc.tracing import Parameter, Tensor, tensor, trace

if _typing.TYPE_CHECKING:
    from graphc import (
        amp,
        autodiff,
        checkpoint,
        distributed,
        functional,
        jit,
        lab,
        module,
        onnx,
        optimizer,
        random,
        testing,
    )
    from graphc.api import compile, load, parse, save
    from graphc.autodiff import (
        custom_jvp,
        custom_vjp,
        grad,
        hessian,
        jacfwd,
        jacrev,
        jvp,
        remat,
        subgraph_fn,
        value_and_grad,
        vjp,
        vmap,
    )
    from graphc.deployment import build
    from graphc.quantization import quantize
    from graphc.tracing.callbacks import ShapeDtypeStruct, pure_callback
    from graphc.tracing.control.primitives import cond, scan, while_loop

__version__ = "0.1.0"

__all__ = [
    "Graph",
    "GraphcError",
    "Parameter",
    "ShapeDtypeStruct",
    "Tensor",
    "amp",
    "autodiff",
    "build",
    "checkpoint",
    "compile",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "distributed",
    "functional",
    "grad",
    "hessian",
    "ir",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "lab",
    "load",
    "module",
    "onnx",
    "ops",
    "optimize",
    "optimizer",
    "parse",
    "pure_callback",
    "quantize",
    "random",
    "remat",
    "rewrite",
    "save",
    "scan",
    "subgraph_fn",
    "tensor",
    "testing",
    "trace",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

_HOMES = {
    "build": "deployment",
    "quantize": "quantization",
    **dict.fromkeys(["compile", "load", "parse", "save"], "api"),
    **dict.fromkeys(["grad", "subgraph_fn", "value_and_grad", "vmap", "remat"], "autodiff"),
    **dict.fromkeys(["jvp", "vjp", "jacfwd", "jacrev", "hessian", "custom_jvp", "custom_vjp"], "autodiff"),
    **dict.fromkeys(["cond", "scan", "while_loop"], "tracing.control"),
    **dict.fromkeys(["pure_callback", "ShapeDtypeStruct"], "tracing.callbacks"),
}


def __getattr__(name: str) -> _typing.Any:
    """The rest of `__all__` loads at its first use."""
    if name not in __all__:
        raise AttributeError(f"module 'graphc' has no attribute {name!r}")
    home = _importlib.import_module(f"graphc.{_HOMES.get(name, name)}")
    return globals().setdefault(name, getattr(home, name) if name in _HOMES else home)


def __dir__() -> list[str]:
    return __all__
