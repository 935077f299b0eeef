"""Sizes that depend on values. Each is a symbol that a node binds, for the graph that the node holds.

A front end builds nodes on the symbol as on any other, and `with_bound_sizes` then moves them into such graphs:

    graph f(%x: float32[n]) {
      %0 = ... %1 = sum(%0)                                  how many elements are selected
      %2 = with_sizes(%1, %x, %0, binds=[(count0)], bounds=[(n)], body=graph sized(...) { ... : float32[count0] })
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from graphc.errors import OpenSizeError, ShapeError
from graphc.ir import (
    BOOL,
    INT32,
    INT64,
    Array,
    DType,
    Graph,
    Node,
    Op,
    Shape,
    TensorType,
    TupleType,
    ancestors,
    building_at,
    evaluate,
    evaluate_graph,
    specialize,
)
from graphc.ir.graph import symbols_in
from graphc.ir.signature import bound_within, requirements
from graphc.ir.sizes import (
    Condition,
    Dim,
    Size,
    Symbol,
    current_assumptions,
    is_open,
    proved,
    require,
    substitute,
    symbol,
    symbols_of,
)
from graphc.ir.sizes.polynomial import Atom, lone_atom, of_atom, terms_of

from . import reductions
from .arithmetic import maximum
from .casts import astype
from .failures import BrokenConditionError
from .nested import check_types, result_type, unpack
from .slicing import stack
from .sources import const, input, weak_as
from .views import reshape_to

_COUNT = TensorType(INT64, ())


def _with_sizes_type(
    *operands: TensorType, binds: tuple[Size, ...], bounds: tuple[Dim | None, ...], body: Graph
) -> TupleType:
    if len({atom for atom in map(lone_atom, binds) if type(atom) is Symbol}) != len(binds) or len(bounds) != len(binds):
        raise ShapeError(f"with_sizes binds distinct names, each with a bound or none, not {binds} and {bounds}")
    check_types("the sizes that with_sizes binds", operands[: len(binds)], [_COUNT] * len(binds))
    for condition in bound_conditions(binds, bounds):
        require(condition)
    return result_type(body, operands[len(binds) :])


def bound_conditions(binds: Sequence[Size], bounds: Sequence[Dim | None]) -> list[Condition]:
    """What a call checks as it binds the symbols, before anything that their graph requires."""
    below = [Condition(size, "<=", bound) for size, bound in zip(binds, bounds) if bound is not None]
    return [*(Condition(0, "<=", size) for size in binds), *below]


def broken_condition(condition: Condition, left: int, right: int) -> ShapeError:
    found = f"{left} {condition.relation} {right}"
    return BrokenConditionError(
        f"a size that depends on values does not fit: {condition} must hold, but {found} does not"
    )


def _run_with_sizes(
    *operands: Array, binds: tuple[Size, ...], bounds: tuple[Dim | None, ...], body: Graph
) -> list[Array]:
    return evaluate_graph(body_for_counts(operands, binds, bounds, body), operands[len(binds) :])


def body_for_counts(counts: Sequence[Array], binds: Sequence[Size], bounds: Sequence[Dim | None], body: Graph) -> Graph:
    values = {name: int(count) for size, count in zip(binds, counts) for name in symbols_of(size)}
    for condition in (*bound_conditions(binds, bounds), *requirements(body)):
        if condition.substituted(values) is False:
            raise broken_condition(condition, substitute(condition.left, values), substitute(condition.right, values))
    return specialize(body, values)


with_sizes = Op("with_sizes", _with_sizes_type, _run_with_sizes, binds_sizes=True)
"""Runs `body` on the later operands, while the symbols that it `binds` have the values of the first ones."""


class _Binding(NamedTuple):
    value: Node
    bound: Dim | None


def size_from(count: Node, bound: Dim | None = None) -> Dim:
    """The value of an integer scalar, as a size from 0 to `bound`. A call fails if it is not."""
    count, assumptions = astype(reshape_to(count, ()), INT64), current_assumptions()
    if not any(node.op is input or node.op.effect or symbols_in(node.attrs) for node in ancestors([count])):
        return int(evaluate([count])[0])
    if not assumptions.records:
        raise OpenSizeError("a size that depends on values can be made only while a function or a model is compiled")
    taken = {*assumptions.bindings, *assumptions.counters, *assumptions.hints, *assumptions.examples}
    size = symbol(next(name for number in itertools.count() if (name := f"count{number}") not in taken))
    (name,) = symbols_of(size)
    assumptions.bindings[name] = _Binding(count, bound)
    if bound is not None:
        # The steps of a loop tend to share an array out among themselves.
        steps = math.prod(map(assumptions.hint, assumptions.counters.values()))
        assumptions.hints[name] = max(assumptions.hint(bound) // max(steps, 8), 1)
        require(size <= bound)
    return size


def with_bound_sizes(outputs: Sequence[Node], since: int = 0, varying: Set[Node] | None = None) -> list[Node]:
    """The outputs, with what depends on the symbols of `size_from` inside the nodes that bind them.

    The body of a loop or a branch passes how many there were when it began, and so binds only its own; or
    else its inputs as `varying`, and binds those that follow from them.
    """
    pending: dict[Symbol, _Binding] = dict(list(current_assumptions().bindings.items())[since:])
    for name in bound_within(Graph([], [*outputs, *(count for count, _ in pending.values())])) if pending else ():
        pending.pop(name, None)  # an inner body has bound it
    stages: dict[Symbol, int] = {}
    for name, (count, bound) in pending.items():
        sources = ancestors([count])
        earlier = symbols_in(bound).union(*(symbols_in(node.attrs) for node in sources))
        if varying is None or not varying.isdisjoint(sources) or not earlier.isdisjoint(stages):
            stages[name] = 1 + max((stages.get(other, 0) for other in earlier), default=0)
    for stage in sorted(set(stages.values()), reverse=True):
        outputs = _nested(outputs, {name: pending[name] for name in pending if stages.get(name) == stage})
    return list(outputs)


def _nested(outputs: Sequence[Node], bindings: dict[Symbol, _Binding]) -> Sequence[Node]:
    nodes, mentioned = ancestors(outputs), set[Symbol]()
    dependent, fixed = set[Node](), set[Node]()
    for node in nodes:
        if (own := symbols_in(node.attrs) & bindings.keys()) or not dependent.isdisjoint(node.operands):
            dependent.add(node)
            mentioned |= own
        elif node.op is not input and not node.op.effect and fixed.issuperset(node.operands):
            fixed.add(node)
    if not (results := [node for node in dict.fromkeys(outputs) if node in dependent]):
        return outputs
    inside = ancestors(results, stop=set(nodes) - dependent - fixed)
    captured = list(dict.fromkeys(x for node in inside for x in node.operands if x not in dependent and x not in fixed))
    built = {node: input(type=node.type) for node in captured}
    for node in inside:
        built[node] = node.copy_onto([built[operand] for operand in node.operands])
    names = [name for name in bindings if name in mentioned]
    binds, bounds = list(map(of_atom, names)), [bindings[name].bound for name in names]
    body = Graph([built[node] for node in captured], [built[node] for node in results], name="sized")
    with building_at(bindings[names[0]].value.origin):
        node = with_sizes(*(bindings[name].value for name in names), *captured, binds=binds, bounds=bounds, body=body)
        items = dict(zip(results, unpack(node)))
    return [items.get(output, output) for output in outputs]


def size_vector(sizes: Shape | list[Dim], dtype: DType = INT64) -> Node:
    """Sizes as the elements of a vector."""
    return stack([weak_as(size, dtype) for size in sizes]) if is_open(*sizes) else const(sizes, dtype)


def size_as_value(size: Dim, name: Symbol, value: Node) -> Node:
    """The size computed by ops, with a node in the place of one of its symbols."""
    if name not in symbols_of(size):
        return weak_as(size, INT64)

    def of(atom: Atom) -> Node:
        if type(atom) is Symbol:
            return value if atom == name else weak_as(of_atom(atom), INT64)
        part, *divisor = (size_as_value(part, name, value) for part in atom.parts)
        return maximum(part, 0) // maximum(divisor[0], 1) if divisor else maximum(part, 0)

    factors = ([*map(of, monomial), const(factor, INT64)] for monomial, factor in terms_of(size).items())
    return functools.reduce(operator.add, (functools.reduce(operator.mul, each) for each in factors))


def _true_positions_type(mask: TensorType, *, size: Dim) -> TensorType:
    if mask.dtype != BOOL or mask.ndim != 1:
        raise ShapeError(f"true_positions takes a vector of bools, not {mask}")
    return TensorType(INT64, (size,))


def _true_positions(mask: Array, *, size: int) -> Array:
    found = np.flatnonzero(mask)[:size]
    return np.pad(found, (0, size - len(found))).astype(INT64)


true_positions = Op("true_positions", _true_positions_type, _true_positions)
"""The first `size` positions at which a vector is true, and zeros if there are fewer."""


def flat_nonzero(mask: Node) -> Node:
    """All positions, in C order, at which `mask` is true."""
    mask = reshape_to(astype(mask, BOOL), (mask.size,))
    count = reductions.sum(astype(mask, INT32 if proved(mask.size < 2**31) else INT64))
    return true_positions(mask, size=size_from(count, mask.size))
