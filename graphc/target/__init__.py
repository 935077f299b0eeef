"""The machine that code is made for."""

from .cpus import current_target, current_tuning, host_target, named_target, select_target, targeting
from .description import Caches, Costs, Target, Tuning

__all__ = [
    "Caches",
    "Costs",
    "Target",
    "Tuning",
    "current_target",
    "current_tuning",
    "host_target",
    "named_target",
    "select_target",
    "targeting",
]
