"""Branches and loops. Their graphs close over nothing: whatever they read is an operand."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.errors import ShapeError, UnsupportedError
from graphc.ir import BOOL, Array, Graph, Node, Op, TensorType, TupleType, evaluate_graph, is_float, working_dtype

from .casts import astype
from .gradients import backward_graph, gradient_totals, or_zeros
from .nested import among_floats, check_types, float_seeds, result_type, unpack
from .sources import input
from .statistics import widened
from .views import full

_PREDICATE = TensorType(BOOL, ())


def _cond_type(predicate: TensorType, *arguments: TensorType, then: Graph, otherwise: Graph) -> TupleType:
    check_types("the predicate of cond", [predicate], [_PREDICATE])
    results = result_type(then, arguments)
    check_types("the results of cond's second branch", result_type(otherwise, arguments).items, results.items)
    return results


def _cond_vjp(gradients: Sequence[Node | None], node: Node) -> list[Node | None]:
    branches = {name: backward_graph(graph) for name, graph in node.attrs.items()}
    results = cond(*node.operands, *float_seeds(gradients, unpack(node)), **branches)
    return among_floats(unpack(results), node.operands)


cond = Op(
    "cond",
    _cond_type,
    lambda predicate, *arguments, then, otherwise: evaluate_graph(then if predicate else otherwise, arguments),
    vjp=_cond_vjp,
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


def _while_vjp(gradients: Any, node: Node) -> list[Node | None]:
    raise UnsupportedError("while_loop has no gradient, since its length is not known; use scan")


while_loop = Op("while_loop", _while_type, _run_while, vjp=_while_vjp)
"""Operands are the carry, then constants. Both graphs take them all, and the body returns the next carry."""


def _scan_type(
    *operands: TensorType, body: Graph, length: int, carries: int, sequences: int, reverse: bool = False
) -> TupleType:
    if min(length, carries, sequences) < 0 or carries + sequences > len(operands):
        raise ShapeError(f"a scan of {len(operands)} operands cannot have {length=}, {carries=} and {sequences=}")
    carry, stacked, constants = _sections(operands, carries, sequences)
    if any(x.shape[:1] != (length,) for x in stacked):
        raise ShapeError(f"a scan of length {length} cannot run over {', '.join(map(str, stacked))}")
    results = result_type(body, [*carry, *(TensorType(x.dtype, x.shape[1:]) for x in stacked), *constants]).items
    check_types("the carry that a scan's body returns", results[:carries], carry)
    return TupleType((*results[:carries], *(TensorType(y.dtype, (length, *y.shape)) for y in results[carries:])))


def _sections(items: Sequence[Any], first: int, second: int) -> tuple[list[Any], list[Any], list[Any]]:
    return list(items[:first]), list(items[first : first + second]), list(items[first + second :])


def _run_scan(*operands: Array, body: Graph, length: int, carries: int, sequences: int, reverse: bool) -> list[Array]:
    carry, stacked, constants = _sections(operands, carries, sequences)
    collected = [np.empty((length, *y.shape), y.dtype) for y in body.outputs[carries:]]
    for step in reversed(range(length)) if reverse else range(length):
        results = evaluate_graph(body, [*carry, *(x[step, ...] for x in stacked), *constants])
        carry = results[:carries]
        for ys, y in zip(collected, results[carries:]):
            ys[step] = y
    return carry + collected


def _floats(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if is_float(node.dtype)]


def _scan_vjp(gradients: Sequence[Node | None], node: Node) -> list[Node | None]:
    """Keeps the carry of every step, then scans the other way, computing each step again.

    What is summed over the steps is carried in float32 or wider.
    """
    body, carries, sequences = node.attrs.body, node.attrs.carries, node.attrs.sequences
    _, stacked, constants = _sections(node.operands, carries, sequences)
    keeping = Graph(body.inputs, [*body.outputs[:carries], *body.inputs[:carries]], name=body.name)
    history = unpack(node.with_operands(node.operands, {"body": keeping}))[carries:]

    results = unpack(node)
    carry_seeds = list(map(widened, float_seeds(gradients[:carries], results[:carries])))
    stacked_seeds = float_seeds(gradients[carries:], results[carries:])
    totals = [full(constant.shape, 0, working_dtype(constant.dtype)) for constant in _floats(constants)]
    found = unpack(
        scan(
            *(*carry_seeds, *totals),
            *(*history, *stacked, *stacked_seeds),
            *constants,
            body=_backward_step(body, carries, sequences),
            length=node.attrs.length,
            carries=len(carry_seeds) + len(totals),
            sequences=len(history) + len(stacked) + len(stacked_seeds),
            reverse=not node.attrs.reverse,
        )
    )
    of_carry, of_constants, of_stacked = _sections(found, len(carry_seeds), len(totals))
    rounded = [
        astype(total, x.dtype) for total, x in zip([*of_carry, *of_stacked, *of_constants], _floats(node.operands))
    ]
    return among_floats(rounded, node.operands)


def _backward_step(body: Graph, carries: int, sequences: int) -> Graph:
    def like(nodes: Sequence[Node]) -> list[Node]:
        return [input(type=node.type) for node in nodes]

    def totals_like(nodes: Sequence[Node]) -> list[Node]:
        return like([widened(node) for node in _floats(nodes)])

    carry, xs, constants = _sections(inputs := like(body.inputs), carries, sequences)
    carry_seeds, y_seeds = totals_like(body.outputs[:carries]), like(_floats(body.outputs[carries:]))
    totals, wrt = totals_like(constants), _floats(inputs)
    found = gradient_totals(_floats(body.inline(inputs)), [*carry_seeds, *y_seeds], wrt)
    of_carry, of_xs, of_constants = _sections(list(map(or_zeros, found, wrt)), len(carry_seeds), len(_floats(xs)))
    return Graph(
        [*carry_seeds, *totals, *carry, *xs, *y_seeds, *constants],
        [
            *map(widened, of_carry),
            *(total + widened(step) for total, step in zip(totals, of_constants)),
            *(astype(gradient, x.dtype) for gradient, x in zip(of_xs, _floats(xs))),
        ],
        name=f"{body.name}_backward",
    )


scan = Op("scan", _scan_type, _run_scan, vjp=_scan_vjp)
"""Operands are the carry, the sequences, then constants. The body returns the next carry, then what is stacked."""
