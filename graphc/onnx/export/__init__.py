"""From a graph to an ONNX model: ops that ONNX lacks are lowered, and the rest are written."""

from .saving import save, to_model

__all__ = ["save", "to_model"]
