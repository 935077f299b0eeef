"""What each optimization level runs, in order."""

from graphc.rewrite import register_level

from .algebra import algebra
from .cse import cse
from .dce import dce
from .decompose import decompose
from .fold import fold
from .fold_batch_norm import fold_batch_norm
from .fuse import fuse
from .layout import layout
from .multiply_add import multiply_add
from .strength import strength

SIMPLIFY = [fold, algebra, fold, cse, dce]

O0: list[object] = []

O1 = SIMPLIFY

O2 = [
    *SIMPLIFY,
    fold_batch_norm,  # needs batch norm whole, and its weights already folded
    decompose,
    *SIMPLIFY,  # the pieces of different composites have much in common
    strength,
    fold,
    multiply_add,  # after CSE, since a product with two users is not contracted
    layout,
    cse,
    fuse,  # last: other passes do not look inside a fused group
]

for level, pipeline in enumerate([O0, O1, O2]):
    register_level(level, pipeline)
