"""The options of quantization, checked."""

from enum import StrEnum
from typing import NamedTuple

from graphc.errors import PassError
from graphc.rewrite.keeping import kept_names

FULL_RANGE = 127
_SAFE_RANGE = 64
"""Two products with uint8 then fit the int16 in which x86 without VNNI adds them. ONNX Runtime lets that saturate."""


class Mode(StrEnum):
    INT8 = "int8"
    INT4 = "int4"
    DYNAMIC = "dynamic"
    STATIC = "static"


class Settings(NamedTuple):
    mode: Mode
    keep: list[str]
    block: int
    limit: int
    """The largest magnitude of a weight that is multiplied as an integer."""


def checked_settings(mode: object, has_samples: bool, keep: object, block: object, full_range: object) -> Settings:
    if mode is None:
        mode = Mode.STATIC if has_samples else Mode.INT8
    if not isinstance(mode, str) or mode not in list(Mode):
        raise PassError(f"the mode of quantize is one of {', '.join(Mode)}, not {mode!r}")
    if mode == Mode.STATIC and not has_samples:
        raise PassError("static quantization needs samples of the inputs; give samples=, or --calibrate FILE.npz")
    if not isinstance(block, int) or block < 8 or block % 8:
        raise PassError(f"the block of quantize is a positive multiple of 8, not {block!r}")
    if not isinstance(full_range, bool):
        raise PassError(f"quantize takes full_range=true or full_range=false, not {full_range!r}")
    return Settings(Mode(mode), kept_names(keep), block, FULL_RANGE if full_range else _SAFE_RANGE)
