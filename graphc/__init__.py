"""graphc turns a small computation graph into one native call."""

import importlib as _importlib
import os as _os
import typing as _typing

# In a checkout, passes/, backends/ and cli.py lie beside this package. A wheel puts them inside it.
if not _os.path.isdir(_os.path.join(__path__[0], "passes")):
    __path__.append(_os.path.dirname(__path__[0]))

from . import ir, ops, rewrite
from .errors import GraphcError
from .ir import Graph
from .rewrite import optimize
from .tracing import Parameter, Tensor, tensor, trace

__version__ = "0.1.0"

_LAZY_MODULES = (
    "amp",
    "autodiff",
    "checkpoint",
    "distributed",
    "functional",
    "module",
    "onnx",
    "optimizer",
    "random",
    "testing",
)
_LAZY_NAMES = {
    "build": "deployment",
    **dict.fromkeys(["compile", "load", "parse", "save"], "api"),
    **dict.fromkeys(["grad", "subgraph_fn", "value_and_grad"], "autodiff"),
    **dict.fromkeys(["cond", "scan", "while_loop"], "tracing.control"),
}


def __getattr__(name: str) -> _typing.Any:
    if name in _LAZY_MODULES:
        return _importlib.import_module(f"graphc.{name}")
    if name in _LAZY_NAMES:
        return getattr(_importlib.import_module(f"graphc.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'graphc' has no attribute {name!r}")


__all__ = ["Graph", "GraphcError", "Parameter", "Tensor", "ir", "ops", "optimize", "rewrite", "tensor", "trace"]
