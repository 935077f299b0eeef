"""Matrix products."""

from graphc import ops
from graphc.ir import FLOAT64, Node, is_float, is_half
from graphc.ops.statistics import widened

from ..registry import converter


@converter("MatMul")
def _matmul(a: Node, b: Node) -> Node:
    return ops.matmul_any_rank(a, b)


@converter("Einsum", whole=True)
def _einsum(*operands: Node, equation: str) -> Node:
    return ops.linalg.einsum(equation, *operands)


@converter("Det", whole=True)
def _det(x: Node) -> Node:
    return ops.astype(ops.linalg.det(widened(x)), x.dtype)


def _scaled(x: Node, factor: float) -> Node:
    if factor == 1:
        return x
    return x * factor if is_float(x.dtype) else ops.astype(ops.astype(x, FLOAT64) * factor, x.dtype)


@converter("Gemm", whole=False)
def _gemm(a: Node, b: Node, c: Node | None = None, *, alpha: float, beta: float, transA: int, transB: int) -> Node:
    if is_half(a.dtype) and alpha != 1:  # the product may fit only once it is scaled
        wide = widened(a), widened(b), None if c is None else widened(c)
        return ops.astype(_gemm(*wide, alpha=alpha, beta=beta, transA=transA, transB=transB), a.dtype)
    a, b = ops.matrix_transpose(a) if transA and a.ndim > 1 else a, ops.matrix_transpose(b) if transB else b
    product = _scaled(ops.matmul_any_rank(a, b), alpha)
    return product if c is None or beta == 0 else ops.bias_add(product, _scaled(c, beta))
