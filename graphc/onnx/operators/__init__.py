"""The converters of ONNX's ops, one file per family. An op without one is imported through its function body."""

from . import (  # noqa: F401  (importing a family registers it)
    activations,
    control,
    convolution,
    elementwise,
    indexing,
    normalization,
    padding,
    pooling,
    products,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    sequences,
    shapes,
    signals,
    sources,
)
