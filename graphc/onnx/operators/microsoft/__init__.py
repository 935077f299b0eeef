"""The ops that ONNX Runtime's optimizers and quantizers write. The onnx package has no schemas for them."""

from . import (  # noqa: F401  (importing a family registers it)
    attention,
    blocks,
    fused,
    grouped_attention,
    normalization,
    quantized,
    rotary,
)
