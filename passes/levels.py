"""What each optimization level runs, in order."""

from graphc.rewrite import Pass, register_level

from .algebra import algebra
from .autocast import autocast
from .cse import cse
from .dce import dce
from .decompose import decompose
from .finite_algebra import finite_algebra
from .fold import fold
from .fold_batch_norm import fold_batch_norm
from .fuse import fuse
from .if_convert import if_convert
from .integer_products import integer_products
from .layout import layout
from .merge_matmuls import merge_matmuls
from .merge_scans import merge_scans
from .multiply_add import multiply_add
from .narrow_searches import narrow_searches
from .overlap_add import overlap_add
from .recognize import recognize
from .reorder_products import reorder_products
from .scalar_replacement import scalar_replacement
from .split_pools import split_pools
from .stack_products import stack_products
from .stack_rows import stack_rows
from .strength import strength
from .summed_products import summed_products
from .symmetric_products import symmetric_products
from .tile import tile
from .unroll import unroll
from .vector_products import vector_products
from .vectorize import vectorize
from .winograd import winograd

SIMPLIFY = [fold, algebra, fold, cse, dce]

ON_COMPOSITES = [
    merge_scans,  # first, while a scan and its recording for the gradient still have the same operands
    integer_products,  # before fold, which would widen the weights of a product that is spelled out
    *SIMPLIFY,
    recognize,  # after CSE, since its patterns name a value twice
    reorder_products,  # after CSE and DCE, since it asks who else reads a product
    fold_batch_norm,  # needs batch norm whole, and its weights already folded
]

TRADE_PRECISION = [
    fold,  # so that autocast sees the weights as they will be stored
    finite_algebra,
    autocast,  # needs softmax, the norms and the losses whole
]

TOWARDS_KERNELS = [
    stack_products,  # after DCE, which leaves only the gradients that are read
    merge_matmuls,  # after autocast, which is told by name which layers to keep
    overlap_add,
    narrow_searches,
    fold,
    decompose,
    if_convert,
    vectorize,  # on primitives, each of which has a rule for a batch
    scalar_replacement,
    stack_rows,
    unroll,
    algebra,
    summed_products,
    *SIMPLIFY,  # the pieces of different composites have much in common
    symmetric_products,  # after CSE, which finds that the operands are one
    vector_products,
    split_pools,
    strength,
    fold,
    multiply_add,  # after CSE, since a product with two users is not contracted
    layout,
    tile,  # before Winograd, whose transforms then work on a tile too
    winograd,
    cse,
    fuse,  # last: other passes do not look inside a fused group
]

O0: list[Pass] = []
O1 = SIMPLIFY
O2 = [*ON_COMPOSITES, *TOWARDS_KERNELS]
O3 = [*ON_COMPOSITES, *TRADE_PRECISION, *TOWARDS_KERNELS]

for level, pipeline in enumerate([O0, O1, O2, O3]):
    register_level(level, pipeline)
