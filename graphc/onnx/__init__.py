"""ONNX: import, export, ONNX Runtime's interface, and the standard backend interface."""

from . import backend
from .api import compile, inputs_of, load
from .compiled import CompiledModel
from .export import save, to_model
from .session import InferenceSession
from .session_metadata import ModelMetadata, NodeArg
from .session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)

__all__ = [
    "CompiledModel",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "backend",
    "compile",
    "get_available_providers",
    "get_device",
    "inputs_of",
    "load",
    "save",
    "set_default_logger_severity",
    "to_model",
]
