"""The machine that code is made for."""

from .cpus import current_target, host_target, named_target, select_target, targeting
from .description import Caches, Costs, Target

__all__ = ["Caches", "Costs", "Target", "current_target", "host_target", "named_target", "select_target", "targeting"]
