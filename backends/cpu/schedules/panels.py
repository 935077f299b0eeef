"""When a right that is stored in a few bits is decoded a panel at a time, and not again in every tile."""

from graphc.ir import FLOAT32
from graphc.ir.sizes import proved
from graphc.target import Target

from ...kernels.products import ProductLoops
from ...loops.index import extent_of


def shares_decoding(loops: ProductLoops, rows: int, width: int, target: Target) -> bool:
    """For tiles of this shape: whether several read a panel, and its floats fit the stack."""
    has_several = rows > 1 and not proved(extent_of(loops.rows) <= rows)
    return has_several and loops.terms * width * FLOAT32.itemsize <= target.caches.stack
