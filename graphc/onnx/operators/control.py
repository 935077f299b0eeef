"""If, Loop and Scan. Each becomes control flow where its shapes allow that, and is decided or unrolled otherwise."""

import itertools
from collections.abc import Sequence
from typing import Any

from graphc import ops
from graphc.errors import BoundsError, ParseError, ShapeError, UnsupportedError
from graphc.ir import BOOL, INT64, Node, TensorType, interchangeable

from ..closures import Boundary, parameters_like, scan_leading_axis
from ..registry import converter
from ..values import Subgraph, Value, ValueNeeded, number, scalar

_MAX_UNROLLED = 2048


def _alike(first: Sequence[Value], second: Sequence[Value]) -> bool:
    return len(first) == len(second) and all(
        isinstance(a, Node) and isinstance(b, Node) and interchangeable(a.type, b.type) for a, b in zip(first, second)
    )


def _if_known(node: Node) -> float | None:
    try:
        return number(node)
    except ValueNeeded:
        return None


@converter("If", whole=False)
def _if(condition: Node, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    predicate = scalar(condition)
    if _if_known(predicate) is None:
        boundary = Boundary()
        try:
            then, otherwise = then_branch(), else_branch()
        except (BoundsError, ParseError, ShapeError):
            pass  # a branch may fit only the shapes that it is taken for; if the one taken is at fault, it fails below
        else:
            if _alike(then, otherwise):
                captured, branches = boundary.close([], then=then, otherwise=otherwise)
                return [*ops.unpack(ops.cond(predicate, *captured, **branches))]
    return then_branch() if number(predicate) else else_branch()


@converter("Loop", whole=False)
def _loop(trips: Node | None = None, condition: Node | None = None, *carried: Any, body: Subgraph) -> list[Value]:
    limit = None if trips is None else scalar(trips)
    going = ops.const(True) if condition is None else scalar(condition)
    if all(isinstance(value, Node) for value in carried) and (results := _rolled(body, limit, going, carried)):
        return [*results]
    return _unrolled(body, limit, going, list(carried))


def _rolled(body: Subgraph, limit: Node | None, going: Node, carried: Sequence[Node]) -> list[Node] | None:
    """None if the shapes change from one trip to the next, or the length of a result is not known beforehand."""
    always, boundary = bool(_if_known(going)), Boundary()
    parameters = parameters_like([TensorType(INT64, ()), TensorType(BOOL, ()), *(x.tensor_type for x in carried)])
    trip, still_going, *state = parameters
    try:
        goes_on, *results = body(trip, ops.const(True), *state)
    except ValueNeeded as need:
        if set(need.inputs).isdisjoint(parameters):
            raise
        return None
    updated, emitted = results[: len(state)], results[len(state) :]
    if not _alike(updated, state):
        return None
    if limit is not None and always and _if_known(goes_on) and (emitted or _if_known(limit) is not None):
        length = max(number(limit), 0)
        captured, graphs = boundary.close([*state, trip], body=results)
        operands = *carried, ops.iota(size=length), *captured
        return ops.unpack(ops.scan(*operands, length=length, carries=len(state), sequences=1, **graphs))
    if emitted:
        return None
    test = still_going if limit is None else still_going & (trip < limit)
    captured, graphs = boundary.close(parameters, condition=[test], body=[trip + 1, scalar(goes_on), *updated])
    return ops.unpack(ops.while_loop(ops.const(0, INT64), going, *carried, *captured, **graphs))[2:]


def _unrolled(body: Subgraph, limit: Node | None, going: Node, carried: list[Value]) -> list[Value]:
    steps = []
    for trip in itertools.count() if limit is None else range(number(limit)):
        if not number(going):
            break
        if trip == _MAX_UNROLLED:
            raise UnsupportedError(f"this Loop decides shapes, so it is unrolled, but it runs over {trip} times")
        going, *results = body(ops.const(trip, INT64), ops.const(True), *carried)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    if steps:
        return [*carried, *map(ops.stack, zip(*steps))]
    emitted = body(ops.const(0, INT64), ops.const(True), *carried)[1 + len(carried) :]
    return [*carried, *(ops.full((0, *y.shape), 0, y.dtype) for y in emitted)]


def _flipped(x: Node, backward: int) -> Node:
    return ops.flip(x, 0) if backward else x


@converter("Scan", since=9, whole=False)
def _scan(
    *inputs: Node,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Node]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise ShapeError(f"Scan cannot run over {num_scan_inputs} of its {len(inputs)} inputs")
    carries, zeros = len(inputs) - num_scan_inputs, itertools.repeat(0)
    scanned = zip(inputs[carries:], scan_input_axes or zeros, scan_input_directions or zeros)
    sequences = [_flipped(ops.move_axis(x, axis, 0), backward) for x, axis, backward in scanned]
    results = scan_leading_axis(body, inputs[:carries], sequences)
    stacked = zip(results[carries:], scan_output_axes or zeros, scan_output_directions or zeros)
    return [*results[:carries], *(ops.move_axis(_flipped(y, backward), 0, axis) for y, axis, backward in stacked)]


@converter("Scan", whole=False)
def _batched_scan(
    lengths: Node | None, *inputs: Node, body: Subgraph, num_scan_inputs: int, directions: Sequence[int] = ()
) -> list[Node]:
    """In opset 8 every input has a batch axis in front."""
    if lengths is not None:
        raise UnsupportedError("graphc does not take the sequence_lens of opset 8's Scan; use opset 9 or later")

    def one_sample(*rows: Node) -> list[Node]:
        return _scan(*rows, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)

    return scan_leading_axis(one_sample, [], inputs)
