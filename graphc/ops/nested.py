"""Nodes that hold a graph, and the way to their several results."""

from collections.abc import Sequence
from typing import Any

from graphc.errors import DTypeError, ShapeError
from graphc.ir import Array, Graph, Node, Op, TensorType, TupleType, Type, evaluate_graph, interchangeable, is_inexact
from graphc.ir.sizes import require_same


def _item_type(results: Type, *, index: int) -> TensorType:
    if not isinstance(results, TupleType) or not 0 <= index < len(results.items):
        raise DTypeError(f"{results} has no item {index}")
    return results.items[index]


def _item_vjp(dy: Node, node: Node) -> list[Any]:
    results = node.operands[0].type
    assert isinstance(results, TupleType)
    return [tuple(dy if index == node.attrs.index else None for index in range(len(results.items)))]


item = Op("item", _item_type, lambda results, *, index: results[index], vjp=_item_vjp, cost=0)
"""One result of an op that has several."""


def unpack(node: Node) -> list[Node]:
    """Each of a node's results."""
    if isinstance(node.type, TupleType):
        return [item(node, index=index) for index in range(len(node.type.items))]
    return [node]


def _fits(given: Type, expected: Type) -> bool:
    if isinstance(given, TensorType) and isinstance(expected, TensorType):
        return given.dtype == expected.dtype and require_same(given.shape, expected.shape)
    return interchangeable(given, expected)


def check_types(what: str, given: Sequence[Type], expected: Sequence[Type]) -> None:
    if len(given) != len(expected) or not all(map(_fits, given, expected)):
        raise ShapeError(f"{what} must be ({', '.join(map(str, expected))}), not ({', '.join(map(str, given))})")


def result_type(body: Graph, arguments: Sequence[Type]) -> TupleType:
    check_types(f"the arguments of {body.name}", arguments, [node.type for node in body.inputs])
    return TupleType(tuple(node.tensor_type for node in body.outputs))


def _call_type(*arguments: Type, body: Graph, backward: Graph | None = None, level: int | None = None) -> TupleType:
    return result_type(body, arguments)


call = Op(
    "call",
    _call_type,
    lambda *arguments, body, **_: evaluate_graph(body, arguments),
    expand=lambda *arguments, body, **_: body.inline(arguments),
)
"""A subgraph. `backward` replaces its derived gradient; eager code compiles it at `level`, if there is one."""


def _remat_type(*arguments: Type, body: Graph) -> TupleType:
    return result_type(body, arguments)


remat = Op("remat", _remat_type, call.evaluate, expand=call.expand)
"""A subgraph whose gradient computes it again, in place of keeping what lies inside it."""

after = Op("after", lambda x, event: x, lambda x, event: x, vjp=lambda dy, node: [dy, None])
"""`x`, but not until `event` has been computed. No pass sees through it, and so none merges work on the two."""


def _custom_jvp_type(*arguments: Type, body: Graph, rule: Graph) -> TupleType:
    results, covered = result_type(body, arguments), len(rule.inputs) - len(arguments)
    floats = [
        [type for type in types if isinstance(type, TensorType) and is_inexact(type.dtype)]
        for types in (arguments, results.items)
    ]
    check_types(
        "the tangents that a rule gives", result_type(rule, [*arguments, *floats[0][:covered]]).items, floats[1]
    )
    return results


custom_jvp = Op("custom_jvp", _custom_jvp_type, call.evaluate, expand=call.expand)
"""A subgraph whose forward derivative is `rule(*operands, *tangents of the first floats) -> tangents of floats`."""


def _fused_type(*arguments: Type, body: Graph) -> Type:
    results = result_type(body, arguments)
    return results.items[0] if len(results.items) == 1 else results


def _evaluate_fused(*arguments: Array, body: Graph) -> Array | list[Array]:
    results = evaluate_graph(body, arguments)
    return results[0] if len(results) == 1 else results


fused = Op("fused", _fused_type, _evaluate_fused)
"""A group of ops that runs as one kernel. A lone result comes bare."""
