"""Branches, loops, numbers that are read from tensors, and assertions."""

from collections.abc import Sequence
from typing import Any

import torch

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, FLOAT64, INT64, Node, kind_of
from graphc.ir.sizes import Condition, current_assumptions, proved, require

from ..registry import CONVERTERS, Converter, converts
from .operands import as_node


def _nodes(values: Sequence[Any]) -> list[Node]:
    return [x for x in values if isinstance(x, Node)]


def _cond(predicate: Any, then: Any, otherwise: Any, operands: Sequence[Any], *, importer: Any) -> list[Node]:
    if not isinstance(predicate, Node):
        return importer.convert(then if predicate else otherwise, operands)
    sides = {
        "then": importer.body(then, operands, "then"),
        "otherwise": importer.body(otherwise, operands, "otherwise"),
    }
    return ops.unpack(ops.cond(ops.reshape_to(as_node(predicate, BOOL), ()), *_nodes(operands), **sides))


def _while_loop(test: Any, step: Any, carried: Sequence[Any], others: Sequence[Any], *, importer: Any) -> list[Node]:
    operands = [*(x if isinstance(x, Node) else as_node(x, INT64) for x in carried), *others]
    condition, body = importer.body(test, operands, "condition"), importer.body(step, operands, "body")
    condition = condition.with_outputs([ops.reshape_to(condition.outputs[0], ())])
    return ops.unpack(ops.while_loop(*_nodes(operands), condition=condition, body=body))


CONVERTERS[torch.ops.higher_order.cond] = Converter(_cond, frozenset(["importer"]))
CONVERTERS[torch.ops.higher_order.while_loop] = Converter(_while_loop, frozenset(["importer"]))


@converts("_local_scalar_dense")
def _item(x: Node) -> Node:
    return ops.astype(ops.reshape_to(x, ()), {"f": FLOAT64, "i": INT64, "u": INT64}.get(kind_of(x.dtype), x.dtype))


@converts("_assert_scalar _assert_async.msg")
def _assert(condition: Any, message: str, *, importer: Any) -> None:
    if type(condition) is Condition and not current_assumptions().can_guess(condition.left, condition.right):
        slack = ops.size(value=condition.slack)
        holds = {"==": ops.equal(slack, 0), "!=": ops.not_equal(slack, 0)}.get(condition.relation, slack >= 0)
        condition = proved(condition) or holds
    if isinstance(condition, Node):
        importer.assertions.append((as_node(condition, BOOL), message or "an assertion has failed"))
    elif not require(condition):
        raise ShapeError(message)


converts("_assert_tensor_metadata sym_constrain_range_for_size")(lambda *_: None)
