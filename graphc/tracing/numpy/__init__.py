"""NumPy's functions, written on nodes. Importing a family registers its functions."""

from . import reductions, shapes, ufuncs
from .registry import IMPLEMENTATIONS

__all__ = ["IMPLEMENTATIONS", "reductions", "shapes", "ufuncs"]
