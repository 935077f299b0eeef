"""Schedules: how a kernel's loops run. A cost model proposes one, `legality` judges one, and an emitter obeys it."""

from ...kernels.products import Product
from .canonical import CanonicalNest
from .names import kernel_name
from .schedule import (
    Axis,
    ByRows,
    DotProducts,
    Schedule,
    SplitDepth,
    SplitReduction,
    StreamSchedule,
    SweepSchedule,
    Tail,
    TileSchedule,
)

__all__ = [
    "Axis",
    "ByRows",
    "CanonicalNest",
    "DotProducts",
    "Product",
    "Schedule",
    "SplitDepth",
    "SplitReduction",
    "StreamSchedule",
    "SweepSchedule",
    "Tail",
    "TileSchedule",
    "kernel_name",
]
