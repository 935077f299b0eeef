"""Finds the carries that only add up terms, or keep the greatest or the least, and so need no order of steps."""

from collections.abc import Container
from typing import NamedTuple

from graphc import ops
from graphc.ir import BOOL, FLOAT64, Graph, Node, Op, is_float, value_range, working_dtype
from graphc.ir.sizes import proved, same
from graphc.ops.failures import INEXACT_INT

_COMBINERS = {
    **{op: op for op in (ops.add, ops.maximum, ops.minimum)},
    **{ops.sub: ops.add, ops.bit_or: ops.maximum, ops.bit_and: ops.minimum},
}
_REDUCTIONS = {ops.add: ops.sum, ops.maximum: ops.max, ops.minimum: ops.min}


class Accumulation(NamedTuple):
    """A step gives `combiner(carry, term)`."""

    combiner: Op
    term: Node
    check: Node | None
    """The `check_index` that each new total goes through."""

    def total(self, first: Node, terms: Node) -> Node:
        shape = ops.squeeze(first).shape
        total = self._total(ops.reshape_to(first, shape), ops.reshape_to(terms, (terms.shape[0], *shape)))
        return ops.reshape_to(total, first.shape)

    def _total(self, first: Node, terms: Node) -> Node:
        if self.combiner is not ops.add and not proved(terms.shape[0] > 0):
            return _REDUCTIONS[self.combiner](ops.concat(ops.expand_dims(first, 0), terms, axis=0), axes=0)
        total = self.combiner(first, _REDUCTIONS[self.combiner](terms, axes=0))
        if self.check is not None and self.check.attrs.failure == INEXACT_INT:  # the sum of ints may have wrapped
            estimate = ops.astype(first, FLOAT64) + ops.sum(ops.astype(terms, FLOAT64), axes=0)
            total = ops.where(ops.abs(estimate) < self.check.attrs.size, total, self.check.attrs.size)
        return total if self.check is None else self.check.copy_onto([total])


class _NoAccumulationError(Exception):
    pass


def accumulation_of(body: Graph, carry: int) -> Accumulation | None:
    """The term may still depend on other carries."""
    given, dependent = body.inputs[carry], {body.inputs[carry]}
    for node in body.nodes:
        if not dependent.isdisjoint(node.operands):
            dependent.add(node)
    if body.outputs[carry] not in dependent or (is_float(given.dtype) and working_dtype(given.dtype) != given.dtype):
        return None  # half precision rounds too much at each step for the order not to matter
    try:
        return _Terms(given, dependent).accumulation(body.outputs[carry])
    except (_NoAccumulationError, RecursionError):
        return None


class _Terms:
    def __init__(self, carry: Node, dependent: Container[Node]) -> None:
        self._carry, self._dependent = carry, dependent
        self._steps: list[Op] = []
        self._checks: list[Node] = []
        self._known: dict[Node, Node | None] = {}

    def accumulation(self, result: Node) -> Accumulation:
        if (term := self._term(result)) is None or len(set(self._steps)) > 1:
            raise _NoAccumulationError
        if self._checks and (self._steps != [ops.add] or len(self._checks) > 1):
            raise _NoAccumulationError
        if self._checks and self._checks[0].attrs.failure != INEXACT_INT and not _counts_failures(result):
            raise _NoAccumulationError
        return Accumulation(self._steps[0], term, self._checks[0] if self._checks else None)

    def _term(self, node: Node) -> Node | None:
        """What the node has combined the carry with, or None if it is just the carry."""
        if node not in self._known:
            self._known[node] = None if node is self._carry else self._found(node)
        return self._known[node]

    def _found(self, node: Node) -> Node | None:
        carried = [x for x in node.operands if x in self._dependent]
        if not carried or node.op is ops.item or any(not same(x.size, node.size) for x in carried):
            raise _NoAccumulationError
        if node.op is ops.reshape or (node.op is ops.slice and min(node.attrs.steps, default=1) > 0):
            return None if (term := self._term(carried[0])) is None else ops.reshape_to(term, node.shape)
        if any(not same(x.shape, node.shape) for x in carried):
            raise _NoAccumulationError
        if node.op is ops.check_index:
            self._checks.append(node)
            return self._term(carried[0])
        if node.op is ops.where:
            return self._extremum(node) if node.operands[0] in self._dependent else self._either(node)
        if node.op not in _COMBINERS or len(carried) > 1 or (node.op is ops.sub and carried[0] is not node.operands[0]):
            raise _NoAccumulationError
        if (node.dtype == BOOL) != (node.op in (ops.bit_or, ops.bit_and)):
            raise _NoAccumulationError
        other = node.operands[node.operands[0] is carried[0]]
        return self._combined(_COMBINERS[node.op], carried[0], -other if node.op is ops.sub else other)

    def _combined(self, combiner: Op, carried: Node, other: Node) -> Node:
        self._steps.append(combiner)
        term = self._term(carried)
        return ops.broadcast_to(other, carried.shape) if term is None else combiner(term, other)

    def _either(self, node: Node) -> Node | None:
        predicate, a, b = node.operands
        terms = self._term(a), self._term(b)
        if terms[0] is None and terms[1] is None:
            return None
        return ops.where(predicate, *(_identity(self._steps[0], node) if term is None else term for term in terms))

    def _extremum(self, node: Node) -> Node:
        """`new if new > best else best`, which passes over a NaN. For ints the other way round is the same."""
        test, new, best = node.operands
        if test.op not in (ops.less, ops.less_equal) or set(test.operands) != {new, best}:
            raise _NoAccumulationError
        combiner = ops.maximum if test.operands[1] is new else ops.minimum
        if not is_float(node.dtype) and new in self._dependent:
            new, best = best, new
        if new in self._dependent:
            raise _NoAccumulationError
        number = ops.where(ops.equal(new, new), new, _identity(combiner, new)) if is_float(new.dtype) else new
        return self._combined(combiner, best, number)


def _counts_failures(check: Node) -> bool:
    """As the checks of `assert` do. Such a count passes at the end only if it has at every step."""
    if check.op is not ops.check_index or check.attrs.size != 1 or check.attrs.negative:
        return False
    (count,) = check.operands
    return count.op is ops.add and any(x.op is ops.cast and x.operands[0].dtype == BOOL for x in count.operands)


def _identity(combiner: Op, like: Node) -> Node:
    least, greatest = value_range(like.dtype)
    return ops.full(like.shape, {ops.add: -0.0, ops.maximum: least, ops.minimum: greatest}[combiner], like.dtype)
