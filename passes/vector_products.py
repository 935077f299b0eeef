"""A product with a vector reads its matrix once, so the matrix is better computed there than stored first."""

from graphc import ops
from graphc.ir import Kind, Node, ancestors, working_dtype
from graphc.ir.sizes import hint
from graphc.rewrite import ROUNDING, Outcome, Refusal, rule, rule_pass, uses
from graphc.target import current_tuning


@rule(ops.matmul, numerics=ROUNDING)
def product_as_sum(node: Node) -> Outcome:
    """`(2 * a) @ x` is a sum of elementwise products, which fusion joins with the work before it."""
    a, b = node.operands
    matrix = a if b.shape[-1] == 1 else b if a.shape[-2] == 1 else None
    if matrix is None or node.dtype != working_dtype(node.dtype) or node.shape[:-2] != matrix.shape[:-2]:
        return None
    if hint(matrix.tensor_type.nbytes) <= current_tuning().caches.second:
        return None
    source = matrix
    while source.op is ops.transpose and uses(source) == 1:
        source = source.operands[0]
    if source.op.kind is not Kind.ELEMENTWISE or not _varies(source):
        return None
    if uses(source) > 1:
        return Refusal("something else reads the matrix")
    if matrix is a:
        return ops.sum(a * ops.matrix_transpose(b), axes=-1, keepdims=True)
    return ops.sum(ops.matrix_transpose(a) * b, axes=-2, keepdims=True)


@rule(ops.matmul, numerics=ROUNDING)
def gathered_dot(node: Node) -> Outcome:
    """`values @ x[columns]` is a sum of products too, and stores nothing."""
    a, b = node.operands
    is_gathered = any(ops.beneath_views(x).op is ops.gather and uses(ops.beneath_views(x)) == 1 for x in (a, b))
    if node.size != 1 or not is_gathered or node.dtype != working_dtype(node.dtype):
        return None
    return ops.reshape_to(ops.sum(ops.reshape_to(a, (a.size,)) * ops.reshape_to(b, (a.size,))), node.shape)


@rule(ops.matmul, numerics=ROUNDING)
def transposed_dots(node: Node) -> Outcome:
    """A batch of dot products, such as `einsum("ij,ij->j")`, may lie across memory. A sum picks its own order."""
    a, b = node.operands
    if node.shape[-2:] != (1, 1) or node.size == 1 or node.dtype != working_dtype(node.dtype):
        return None
    if not (_is_transposed(a) or _is_transposed(b)):
        return None
    return ops.sum(a * ops.matrix_transpose(b), axes=-1, keepdims=True)


def _is_transposed(node: Node) -> bool:
    return node.op is ops.transpose or (node.op.kind is Kind.VIEW and _is_transposed(node.operands[0]))


def _varies(node: Node) -> bool:
    """Work on weights alone is done once, and its result is packed."""
    return any(x.op is ops.input and not x.attrs.stable for x in ancestors([node]))


vector_products = rule_pass(
    "vector_products",
    "Turns the product of a computed matrix and a vector into a sum.",
    [product_as_sum, gathered_dot, transposed_dots],
)
