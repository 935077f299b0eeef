"""Schedules: how a kernel's loops run. A cost model proposes one, `legality` judges one, and an emitter obeys it."""

from .canonical import CanonicalNest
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
    "Schedule",
    "SplitDepth",
    "SplitReduction",
    "StreamSchedule",
    "SweepSchedule",
    "Tail",
    "TileSchedule",
]
