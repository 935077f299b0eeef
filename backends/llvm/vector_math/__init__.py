"""Math functions on float32 and float64 vectors, written in the loop IR."""

from collections.abc import Callable

from ...loops.ir import Value
from .libm import lane_by_lane

FUNCTIONS: dict[str, Callable[..., Value]] = {}
"""By op name: `(*operands, fused) -> result`, where `fused` says whether a multiply-add rounds only once."""

__all__ = ["FUNCTIONS", "lane_by_lane"]
