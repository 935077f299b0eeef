"""If, Loop and Scan. Each becomes control flow where its shapes allow that, and is decided or unrolled otherwise."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphc import ops
from graphc.analysis.shape_values import shape_value
from graphc.errors import BoundsError, OpenSizeError, ParseError, ShapeError, UnsupportedError
from graphc.ir import BOOL, INT64, Node, TensorType, ancestors
from graphc.ir.graph import symbols_in
from graphc.ir.sizes import Dim, current_assumptions, greatest, proved
from graphc.ops.slicing import span_of

from ..closures import Boundary, SizeScope, parameters_like, scan_leading_axis
from ..randomness import has_state, within
from ..registry import converter
from ..values import (
    Subgraph,
    Value,
    ValueNeeded,
    as_size,
    inputs_behind,
    integer,
    loop_variables_stay,
    number,
    positive_size,
    prefer_constants,
    scalar,
    settled,
    truth,
)

_MAX_UNROLLED = 2048


def _have_like_ranks(first: Sequence[Value], second: Sequence[Value]) -> bool:
    return len(first) == len(second) and all(
        isinstance(a, Node) and isinstance(b, Node) and (a.dtype, a.ndim) == (b.dtype, b.ndim)
        for a, b in zip(first, second)
    )


def _unlike_axes(first: Sequence[Node], second: Sequence[Node]) -> list[tuple[int, int]]:
    """Each as the value's position and its axis."""
    pairs = enumerate(zip(first, second))
    return [(i, axis) for i, (a, b) in pairs for axis in range(a.ndim) if not proved(a.shape[axis] == b.shape[axis])]


@converter("If", whole=False)
def _if(condition: Node, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    predicate = scalar(condition)
    if settled(predicate) is None and (results := _branched(predicate, then_branch, else_branch)) is not None:
        return [*results]
    return then_branch() if truth(predicate) else else_branch()


def _branched(predicate: Node, *branches: Subgraph) -> list[Node] | None:
    """None where the predicate has to be decided, by a guard or as a constant."""
    boundary, scopes, results = Boundary(), [], []
    try:
        for branch in branches:
            with SizeScope() as scope:
                results.append(branch())
            scopes.append(scope)
    except (BoundsError, ParseError, ShapeError):
        return (
            None  # a branch may fit only the shapes that it is taken for; if the one taken is at fault, it fails again
        )
    if not _have_like_ranks(*results):
        return None
    unlike = _unlike_axes(*results)
    # What a branch requires would bind the calls that take the other one too.
    if _can_be_guarded(predicate) and (unlike or any(scope.conditions for scope in scopes)):
        return None
    if unlike:
        prefer_constants([predicate])

    def cond(outputs: Sequence[Sequence[Node]]) -> list[Node]:
        then, otherwise = (scope.close(nodes) for scope, nodes in zip(scopes, outputs))
        captured, graphs = boundary.close([], then=then, otherwise=otherwise)
        return ops.unpack(ops.cond(predicate, *captured, **graphs))

    if not unlike:
        return cond(results)
    # One branch finds the sizes. A second gives the results, which can then be typed with those.
    lengths = cond([[ops.weak_as(nodes[i].shape[axis], INT64) for i, axis in unlike] for nodes in results])
    sizes, boundary = dict(zip(unlike, map(as_size, lengths))), Boundary()
    for side, branch in enumerate(branches):
        with SizeScope() as scopes[side]:
            results[side] = branch()
            for (i, axis), length in sizes.items():
                results[side][i] = _fitted(results[side][i], axis, length)
    return cond(results)


def _can_be_guarded(predicate: Node) -> bool:
    symbols = frozenset().union(*(symbols_in(node.attrs) for node in ancestors([predicate])))
    return not inputs_behind([predicate]) and symbols.isdisjoint(current_assumptions().bindings)


def _fitted(x: Node, axis: int, length: Dim) -> Node:
    """Right for any sizes, though they are equal when it runs."""
    padding = [(0, greatest(length - x.shape[axis], 0) if a == axis else 0) for a in range(x.ndim)]
    return span_of(ops.pad(x, padding=padding), axis, 0, length)


@converter("Loop", whole=False)
def _loop(trips: Node | None = None, condition: Node | None = None, *carried: Any, body: Subgraph) -> list[Value]:
    limit = None if trips is None else scalar(trips)
    going = ops.const(True) if condition is None else scalar(condition)
    if all(isinstance(value, Node) for value in carried) and (results := _rolled(body, limit, going, carried)):
        return [*results]
    return _unrolled(body, limit, going, list(carried))


def _trip(body: Subgraph, trip: Node, carried: Sequence[Value]) -> list[Any]:
    with within(trip):
        return body(trip, ops.const(True), *carried)


class _Body(NamedTuple):
    """A Loop's body, built on variables, with the sizes that it binds closed."""

    boundary: Boundary
    trip: Node
    state: list[Node]
    goes_on: Node
    updated: list[Node]
    emitted: list[Node]
    scope: SizeScope

    def repeated(self, limit: Node | None, going: Node, carried: Sequence[Node], kept: Sequence[int]) -> list[Node]:
        """The number of trips, and the last of the carried values at the positions `kept`."""
        (still_going,) = parameters_like([TensorType(BOOL, ())])
        test = still_going if limit is None else still_going & (self.trip < limit)
        following = self.scope.close([self.trip + 1, self.goes_on, *(self.updated[i] for i in kept)])
        parameters = [self.trip, still_going, *(self.state[i] for i in kept)]
        captured, graphs = self.boundary.close(parameters, condition=[test], body=following)
        initial = ops.const(0, INT64), going, *(carried[i] for i in kept)
        trips, _, *last = ops.unpack(ops.while_loop(*initial, *captured, **graphs))
        return [trips, *last]

    def scanned(self, length: Dim, carried: Sequence[Node]) -> list[Node]:
        results = self.scope.close([*self.updated, *self.emitted])
        captured, graphs = self.boundary.close([*self.state, self.trip], body=results)
        operands = *carried, ops.iota(size=length), *captured
        return ops.unpack(ops.scan(*operands, length=length, carries=len(carried), sequences=1, **graphs))

    def deciding(self) -> list[int]:
        """The positions of the carried values on which it depends when the loop ends."""
        found: list[int] = []
        while True:
            read = inputs_behind([self.goes_on, *(self.updated[i] for i in found)], self.scope.assumptions)
            if (more := [i for i, variable in enumerate(self.state) if variable in read]) == found:
                return found
            found = more


def _built(body: Subgraph, carried: Sequence[Node], can_unroll: bool) -> _Body | None:
    """None if a shape differs from one trip to the next."""
    boundary = Boundary()
    trip, *state = parameters = parameters_like([TensorType(INT64, ()), *(x.tensor_type for x in carried)])
    try:
        with SizeScope() as scope, loop_variables_stay(not can_unroll):
            goes_on, *results = _trip(body, trip, state)
            updated, emitted = results[: len(state)], results[len(state) :]
            if not _have_like_ranks(updated, state) or _unlike_axes(updated, state):
                return None
    except ValueNeeded as need:
        if set(need.inputs).isdisjoint(parameters):
            raise
        return None
    except OpenSizeError:
        if can_unroll:
            raise
        return None
    if any(scope.binds_any(y.shape) for y in emitted):
        return None
    return _Body(boundary, trip, state, scalar(goes_on), updated, emitted, scope)


def _rolled(body: Subgraph, limit: Node | None, going: Node, carried: Sequence[Node]) -> list[Node] | None:
    """None if the loop has to be unrolled."""
    is_counted = limit is not None and shape_value(limit) is not None
    if (built := _built(body, carried, can_unroll=limit is None or settled(limit) is not None)) is None:
        return None
    if limit is not None and built.scope.bound:
        prefer_constants([limit])  # unrolled, the body may have fixed sizes
    if limit is not None and settled(going) and settled(built.goes_on) and (built.emitted or is_counted):
        return built.scanned(positive_size(integer(limit)), carried)
    if not built.emitted:
        return built.repeated(limit, going, carried, range(len(carried)))[1:]
    # The results' length must be known before they are written, so the trips are counted first.
    trips, *_ = built.repeated(limit, going, carried, built.deciding())
    if not inputs_behind([trips]) and not any(symbols_in(node.attrs) for node in ancestors([trips])):
        return None
    prefer_constants([trips])
    return built.scanned(as_size(trips), carried)


def _unrolled(body: Subgraph, limit: Node | None, going: Node, carried: list[Value]) -> list[Value]:
    steps = []
    for trip in itertools.count() if limit is None else range(number(limit)):
        if not truth(going):
            break
        if trip == _MAX_UNROLLED:
            raise UnsupportedError(f"this Loop decides shapes, so it is unrolled, but it runs over {trip} times")
        going, *results = _trip(body, ops.const(trip, INT64), carried)
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    if steps:
        return [*carried, *map(ops.stack, zip(*steps))]
    emitted = _trip(body, ops.const(0, INT64), carried)[1 + len(carried) :]
    return [*carried, *(ops.full((0, *y.shape), 0, y.dtype) for y in emitted)]


def _scan_body(body: Subgraph, carried: Sequence[Node], sequences: Sequence[Node]) -> list[Node]:
    """Only a model that draws random numbers needs to know the step."""
    if not has_state():
        return scan_leading_axis(body, carried, sequences)

    def numbered(*values: Node) -> list[Node]:
        with within(values[-1]):
            return body(*values[:-1])

    return scan_leading_axis(numbered, carried, [*sequences, ops.iota(size=sequences[0].shape[0])])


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
    results = _scan_body(body, inputs[:carries], sequences)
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

    return _scan_body(one_sample, [], inputs)
