"""Draws from NumPy's generators. The kernels call NumPy's own C functions wherever it exports them."""

from graphc import ops

from ...kernels.registry import LOWERINGS, Standalone
from .kernels import lower_draw
from .seeding import lower_seeded_state

LOWERINGS.update({ops.draw: Standalone(lower_draw), ops.seeded_state: Standalone(lower_seeded_state)})
