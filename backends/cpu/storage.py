"""Whether a narrow weight is stored narrow, which saves reading it, or wide, which saves converting it in each tile."""

from dataclasses import replace

from graphc import ops
from graphc.ir import Kind, Node
from graphc.ir.sizes import hint
from graphc.ops.casts import is_optional_cast

from ..kernels.lowering import Lowering
from ..kernels.products import Product
from ..loops.index import extent_of

_MOST_ROWS = 64


def with_best_storage(lowering: Lowering, product: Product) -> Product:
    if not (product.is_plain and isinstance(product.right, Node)):
        return product
    narrow, wide = _before_widening(lowering, product.right), product.total.dtype
    if narrow.dtype == wide:
        return product
    is_large = hint(narrow.size) * wide.itemsize > lowering.target.caches.first
    if is_large and hint(extent_of(product.loops.rows)) <= _MOST_ROWS:
        return replace(product, right=narrow)
    return replace(product, right=lowering.compute(lambda x: ops.astype(x, wide), narrow))


def _before_widening(lowering: Lowering, weight: Node) -> Node:
    if is_optional_cast(weight) and weight.dtype.itemsize > weight.operands[0].dtype.itemsize:
        return weight.operands[0]
    if weight.op.kind is Kind.VIEW or weight.op is ops.reformat:
        return lowering.in_prologue(weight, [_before_widening(lowering, weight.operands[0])])
    return weight
