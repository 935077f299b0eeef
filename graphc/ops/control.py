"""Branches and loops. Their graphs close over nothing: whatever they read is an operand."""

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from graphc.errors import ShapeError
from graphc.ir import BOOL, Array, Graph, Node, Op, TensorType, TupleType, evaluate_graph, specialize
from graphc.ir.graph import symbols_in
from graphc.ir.sizes import Dim, Size, Symbol, require, require_same, symbols_of
from graphc.ir.sizes.polynomial import lone_atom

from .failures import BrokenConditionError
from .nested import check_types, item, result_type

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
"""The results of one of two graphs on the arguments."""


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


def _is_name(counter: object) -> bool:
    return type(counter) is Size and type(lone_atom(counter)) is Symbol


def _scan_type(
    *operands: TensorType,
    body: Graph,
    length: Dim,
    carries: int,
    sequences: int,
    reverse: bool = False,
    counter: Size | None = None,
) -> TupleType:
    if counter is not None:
        if not _is_name(counter):
            raise ShapeError(f"the counter of a scan is the name of a size, as in counter=(i), not {counter!r}")
        if lone_atom(counter) in symbols_in((length, *operands, *(x.type for x in (*body.inputs, *body.outputs)))):
            raise ShapeError(
                f"the length, the operands and the results of a scan cannot depend on its counter {counter}"
            )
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


def _without_idle_counter(operands: Sequence[Node], attrs: dict[str, Any]) -> Sequence[Node]:
    counter, body = attrs["counter"], attrs["body"]
    if counter is None or (_is_name(counter) and isinstance(body, Graph) and lone_atom(counter) not in body.symbols):
        del attrs["counter"]
    return operands


def body_at(body: Graph, counter: Size | None, step: Dim) -> Graph:
    """A scan's body for one value of its counter."""
    if counter is None:
        return body
    try:
        return specialize(body, dict.fromkeys(symbols_of(counter), step))
    except ShapeError as error:
        raise BrokenConditionError(f"a size does not fit at step {step} of a loop: {error.args[0]}") from error


def stops_early(body: Graph, carries: int) -> bool:
    """Whether no step of a scan changes anything once the first carry is false."""
    branches = {node.operands[0] if node.op is item else None for node in body.outputs}
    if len(branches) != 1 or len(body.outputs) != carries:
        return False
    if (branch := branches.pop()) is None or branch.op is not cond or branch.operands[0] is not body.inputs[0]:
        return False
    given = dict(zip(branch.attrs.otherwise.inputs, branch.operands[1:]))
    kept = (given.get(branch.attrs.otherwise.outputs[node.attrs.index]) for node in body.outputs)
    return all(map(operator.is_, kept, body.inputs))


def _run_scan(
    *operands: Array, body: Graph, length: int, carries: int, sequences: int, reverse: bool, counter: Size | None = None
) -> list[Array]:
    carry, stacked, constants = sections(operands, carries, sequences)
    collected = [np.empty((length, *y.shape), y.dtype) for y in body.outputs[carries:]]
    stops = stops_early(body, carries)
    for step in reversed(range(length)) if reverse else range(length):
        if stops and not carry[0]:
            break
        results = evaluate_graph(body_at(body, counter, step), [*carry, *(x[step, ...] for x in stacked), *constants])
        carry = results[:carries]
        for ys, y in zip(collected, results[carries:]):
            ys[step] = y
    return carry + collected


scan = Op("scan", _scan_type, _run_scan, prepare=_without_idle_counter)
"""Operands are the carry, the sequences, then constants. The body returns the next carry, then what is stacked.

In the body the size `counter`, if there is one, is the position in the sequences.
"""
