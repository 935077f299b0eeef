"""Math functions on float32 and float64 vectors, written in the loop IR.

Each is within 4 ulp for every input, treats zeros, infinities and NaN as C99 does, and gives the same bits for an input
whatever its lane and its neighbours.
"""

from collections.abc import Callable

from ..ir import Value
from .exponential import erf, exp, exp2, expm1, tanh
from .libm import from_libm, lane_by_lane
from .logarithm import log, log1p, log2, log10
from .power import power
from .remainder import fmod
from .trigonometric import arctan, arctan2, cos, sin, tan

FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{f.__name__: f for f in (exp, exp2, expm1, tanh, erf, log, log2, log10, log1p, sin, cos, tan, arctan)},
    "arctan2": arctan2,
    "fmod": fmod,
    "pow": power,
}
"""By instruction: `(*operands, fused) -> result`, where `fused` says whether a multiply-add rounds only once."""

__all__ = ["FUNCTIONS", "from_libm", "lane_by_lane"]
