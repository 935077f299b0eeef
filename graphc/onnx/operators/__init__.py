"""The converters of ONNX's ops, one file per family. An op without one is imported through its function body."""

from . import (
    activations,
    control,
    convolution,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    shapes,
    signals,
    sources,
)

__all__ = [
    *("activations", "control", "convolution", "elementwise", "indexing", "normalization", "pooling", "products"),
    *("quantization", "recurrent", "reductions", "resize", "sampling", "sequences", "shapes", "signals", "sources"),
]
