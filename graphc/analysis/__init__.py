"""Facts about a whole graph, for passes and back ends: what is known before a call, and what fuses."""

from .nests import Nest, Sweep, find_nests
from .prologue import prologue_nodes
from .stages import Stage

__all__ = ["Nest", "Stage", "Sweep", "find_nests", "prologue_nodes"]
