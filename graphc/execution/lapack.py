"""Gives large systems to LAPACK, where SciPy is installed.

This is no pass: an optimized graph may be saved or built for a machine without SciPy. It runs before the caches are
asked, so that their keys tell the two forms apart.
"""

from collections.abc import Callable, Sequence

from graphc import ops
from graphc.ir import INT32, Graph, Node, Op, TupleType, is_half, nested_graphs
from graphc.ir.sizes import is_open
from graphc.ops import linalg
from graphc.ops.checks import require
from graphc.ops.lapack import call_lapack, is_available
from graphc.rewrite.rebuild import rebuild

LEAST_ORDER = 12
"""Below it, elimination in generated code is about as quick, and spares the loading of SciPy."""


def with_lapack(graph: Graph) -> Graph:
    return _replaced(graph) if any(map(_may_be_large, graph.walk())) and is_available() else graph


def _may_be_large(node: Node) -> bool:
    if node.op not in _BY_LAPACK or is_half(node.operands[0].dtype):
        return False
    return is_open(order := node.operands[0].shape[-1]) or order >= LEAST_ORDER


def _replaced(graph: Graph) -> Graph:
    def visit(node: Node, original: Node) -> Node:
        if not _may_be_large(node):
            bodies = {name: _replaced(body) for name, body in nested_graphs(node).items()}
            return node if bodies == nested_graphs(node) else node.with_operands(node.operands, bodies)
        inputs = [ops.input(type=x.type) for x in node.operands]
        large = Graph(inputs, _BY_LAPACK[node.op](*inputs, **node.attrs), name=node.op.name)
        if is_open(order := node.operands[0].shape[-1]):
            small = Graph(inputs, ops.unpack(node.copy_onto(inputs)), name=node.op.name)
            results = ops.cond(ops.size(value=order) >= LEAST_ORDER, *node.operands, then=large, otherwise=small)
        elif isinstance(node.type, TupleType):
            results = ops.call(*node.operands, body=large)
        else:
            return large.inline(node.operands)[0]
        return results if isinstance(node.type, TupleType) else ops.item(results, index=0)

    return rebuild(graph, visit)


def _solve(a: Node, b: Node) -> list[Node]:
    lu, pivots, info = call_lapack("getrf", "", a)
    return call_lapack("getrs", "N", lu, require(pivots, ops.equal(info, 0), "singular"), b)[:1]


def _solve_triangular(a: Node, b: Node, *, lower: bool, unit: bool) -> list[Node]:
    """The transpose is already stored by columns, and is read where it lies."""
    job = f"{'U' if lower else 'L'}T{'U' if unit else 'N'}"
    return call_lapack("trtrs", job, ops.matrix_transpose(a), b, failure="singular")


def _slogdet(a: Node) -> Sequence[Node]:
    lu, pivots, _ = call_lapack("getrf", "", a)
    swapped = ops.not_equal(ops.squeeze(pivots, -1), ops.iota(size=a.shape[-1], dtype=INT32) + 1)
    sign = 1 - 2 * (ops.sum(ops.astype(swapped, INT32), axes=-1) & 1)
    return linalg.signed_log_of_product(linalg.diagonal(lu, 0, -2, -1), ops.astype(sign, a.dtype))


def _det(a: Node) -> list[Node]:
    """By way of the logarithm, as in NumPy, since a long product may overflow half way."""
    sign, size = _slogdet(a)
    return [sign * ops.astype(ops.exp(size), a.dtype)]


def _cholesky(a: Node) -> list[Node]:
    (upper,) = call_lapack("potrf", "U", ops.matrix_transpose(a), failure="indefinite")
    return [linalg.triangle(ops.matrix_transpose(upper), lower=True)]


_BY_LAPACK: dict[Op, Callable[..., Sequence[Node]]] = {
    linalg.solve: _solve,
    linalg.solve_triangular: _solve_triangular,
    linalg.det: _det,
    linalg.slogdet: _slogdet,
    linalg.cholesky: _cholesky,
}
