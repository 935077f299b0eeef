"""Branches and loops. Their graphs close over nothing: whatever they read is an operand."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from graphc.errors import ShapeError
from graphc.ir import BOOL, Array, Graph, Op, TensorType, TupleType, evaluate_graph
from graphc.ir.sizes import Dim, require, require_same

from .nested import check_types, result_type

T = TypeVar("T")

_PREDICATE = TensorType(BOOL, ())


def _cond_type(predicate: TensorType, *arguments: TensorType, then: Graph, otherwise: Graph) -> TupleType:
    check_types("the predicate of cond", [predicate], [_PREDICATE])
    results = result_type(then, arguments)
    check_types("the results of cond's second branch", result_type(otherwise, arguments).items, results.items)
    return results


cond = Op(
    "cond",
    _cond_type,
    lambda predicate, *arguments, then, otherwise: evaluate_graph(then if predicate else otherwise, arguments),
)


def _while_type(*operands: TensorType, condition: Graph, body: Graph) -> TupleType:
    check_types("the result of a loop's condition", result_type(condition, operands).items, [_PREDICATE])
    results = result_type(body, operands)
    check_types("the results of a loop's body", results.items, operands[: len(results.items)])
    return results


def _run_while(*operands: Array, condition: Graph, body: Graph) -> list[Array]:
    carry, constants = list(operands[: len(body.outputs)]), operands[len(body.outputs) :]
    while evaluate_graph(condition, [*carry, *constants])[0]:
        carry = evaluate_graph(body, [*carry, *constants])
    return carry


while_loop = Op("while_loop", _while_type, _run_while)
"""Operands are the carry, then constants. Both graphs take them all, and the body returns the next carry."""


def _scan_type(
    *operands: TensorType, body: Graph, length: Dim, carries: int, sequences: int, reverse: bool = False
) -> TupleType:
    if not require(length >= 0) or min(carries, sequences) < 0 or carries + sequences > len(operands):
        raise ShapeError(f"a scan of {len(operands)} operands cannot have {length=}, {carries=} and {sequences=}")
    carry, stacked, constants = sections(operands, carries, sequences)
    if not all(require_same(x.shape[:1], (length,)) for x in stacked):
        raise ShapeError(f"a scan of length {length} cannot run over {', '.join(map(str, stacked))}")
    results = result_type(body, [*carry, *(TensorType(x.dtype, x.shape[1:]) for x in stacked), *constants]).items
    check_types("the carry that a scan's body returns", results[:carries], carry)
    return TupleType((*results[:carries], *(TensorType(y.dtype, (length, *y.shape)) for y in results[carries:])))


def sections(items: Sequence[T], first: int, second: int) -> tuple[list[T], list[T], list[T]]:
    return list(items[:first]), list(items[first : first + second]), list(items[first + second :])


def _run_scan(*operands: Array, body: Graph, length: int, carries: int, sequences: int, reverse: bool) -> list[Array]:
    carry, stacked, constants = sections(operands, carries, sequences)
    collected = [np.empty((length, *y.shape), y.dtype) for y in body.outputs[carries:]]
    for step in reversed(range(length)) if reverse else range(length):
        results = evaluate_graph(body, [*carry, *(x[step, ...] for x in stacked), *constants])
        carry = results[:carries]
        for ys, y in zip(collected, results[carries:]):
            ys[step] = y
    return carry + collected


scan = Op("scan", _scan_type, _run_scan)
"""Operands are the carry, the sequences, then constants. The body returns the next carry, then what is stacked."""
