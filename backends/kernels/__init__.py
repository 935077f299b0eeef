"""What is computed: formulas, loop nests and products, and the table from op to lowering, which a plug-in adds to."""

from . import table as table
from .registry import Contraction, Elementwise, Inline, Reduction, Standalone, libm, register_lowering

__all__ = ["Contraction", "Elementwise", "Inline", "Reduction", "Standalone", "libm", "register_lowering"]
