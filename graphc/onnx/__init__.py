"""ONNX: import, export, and the standard backend interface."""

from . import backend
from .api import compile, inputs_of, load
from .compiled import CompiledModel

__all__ = ["CompiledModel", "backend", "compile", "inputs_of", "load"]
