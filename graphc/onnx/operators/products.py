"""Matrix products."""

from graphc import ops
from graphc.ir import FLOAT64, Node, is_float

from ..registry import converter


@converter("MatMul")
def _matmul(a: Node, b: Node) -> Node:
    return ops.matmul_any_rank(a, b)


def _scaled(x: Node, factor: float) -> Node:
    if factor == 1:
        return x
    return x * factor if is_float(x.dtype) else ops.astype(ops.astype(x, FLOAT64) * factor, x.dtype)


@converter("Gemm", transparent=True)
def _gemm(a: Node, b: Node, c: Node | None = None, *, alpha: float, beta: float, transA: int, transB: int) -> Node:
    product = _scaled((ops.matrix_transpose(a) if transA else a) @ (ops.matrix_transpose(b) if transB else b), alpha)
    return product if c is None or beta == 0 else ops.bias_add(product, _scaled(c, beta))
