"""ONNX: import, export, and the standard backend interface."""

from . import backend
from .api import compile, inputs_of, load
from .compiled import CompiledModel
from .export import save, to_model

__all__ = ["CompiledModel", "backend", "compile", "inputs_of", "load", "save", "to_model"]
