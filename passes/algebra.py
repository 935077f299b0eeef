"""Algebra that changes no bit of any result: NaN, infinities, -0 and integer wrap all stay."""

import math

import numpy as np

from graphc import ops
from graphc.ir import BOOL, Kind, Node, is_float, is_half
from graphc.ops.casts import is_optional_cast
from graphc.rewrite import EXACT, Outcome, Refusal, rule, rule_pass, scalar_of

from .view_algebra import VIEW_RULES


def _as_result(x: Node, node: Node) -> Node:
    return ops.broadcast_to(x, node.shape)


@rule(ops.identity, ops.stop_gradient, numerics=EXACT)
def drop_identity(node: Node) -> Outcome:
    """What only steered gradients has done its work."""
    return node.operands[0]


@rule(ops.mul, ops.div, ops.pow, numerics=EXACT)
def drop_one(node: Node) -> Outcome:
    """x * 1, x / 1 and x ** 1 are x."""
    a, b = node.operands
    if scalar_of(b) == 1:
        return _as_result(a, node)
    return _as_result(b, node) if node.op is ops.mul and scalar_of(a) == 1 else None


@rule(ops.add, ops.sub, numerics=EXACT)
def drop_zero(node: Node) -> Outcome:
    """x + 0 and x - 0 are x, when the zero has the sign that keeps -0."""
    for x, other in [node.operands, node.operands[::-1]][: 1 + (node.op is ops.add)]:
        if (zero := scalar_of(other)) == 0:
            if is_float(node.dtype) and (math.copysign(1, zero) > 0) == (node.op is ops.add):
                return Refusal("it turns -0 into 0")
            return _as_result(x, node)
    return None


@rule(ops.mul, numerics=EXACT)
def multiply_by_zero(node: Node) -> Outcome:
    """An integer times 0 is 0."""
    if not any(scalar_of(operand) == 0 for operand in node.operands):
        return None
    return Refusal("NaN or infinity times 0 is NaN") if is_float(node.dtype) else ops.zeros_like(node)


@rule(ops.neg, ops.invert, numerics=EXACT)
def cancel_negations(node: Node) -> Outcome:
    """Two negations are none."""
    (inner,) = node.operands
    return inner.operands[0] if inner.op is node.op else None


@rule(ops.add, ops.sub, numerics=EXACT)
def absorb_negation(node: Node) -> Outcome:
    """a + -b is a - b, and a - -b is a + b."""
    match node.op, node.operands:
        case ops.add, (a, Node(ops.neg, (b,))) | (Node(ops.neg, (b,)), a):
            return a - b
        case ops.sub, (a, Node(ops.neg, (b,))):
            return a + b
    return None


@rule(ops.div, numerics=EXACT)
def divide_by_power_of_two(node: Node) -> Outcome:
    """x / 4 is x * 0.25."""
    divisor = scalar_of(node.operands[1])
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5 or not 2**-14 <= abs(divisor) <= 2**14:
        return None
    return _as_result(node.operands[0] * (1 / divisor), node)


@rule(ops.floor_div, ops.mod, numerics=EXACT)
def shift_for_division(node: Node) -> Outcome:
    """For ints, x // 4 is x >> 2, and x % 4 is x & 3."""
    x, divisor = node.operands[0], scalar_of(node.operands[1])
    if node.dtype.kind not in "iu" or type(divisor) is not int or divisor < 1 or divisor.bit_count() > 1:
        return None
    return _as_result(x & (divisor - 1) if node.op is ops.mod else ops.shift_right(x, divisor.bit_length() - 1), node)


@rule(ops.pow, numerics=EXACT)
def square(node: Node) -> Outcome:
    """x ** 2 is x * x."""
    x, exponent = node.operands
    return _as_result(x * x, node) if scalar_of(exponent) == 2 else None


@rule(ops.where, numerics=EXACT)
def decided_where(node: Node) -> Outcome:
    """A constant condition, or equal choices, leave nothing to choose."""
    condition, x, y = node.operands
    if (holds := scalar_of(condition)) is not None or x is y:
        return _as_result(x if holds else y, node)
    return None


@rule(ops.cast, numerics=EXACT)
def drop_cast(node: Node) -> Outcome:
    """A cast to the same dtype is none, and a cast that loses nothing can be looked through."""
    (x,) = node.operands
    if _may_round(node) or _may_round(x):
        return Refusal("it rounds a value that a back end may keep wider")
    if x.dtype == node.dtype:
        return x
    if x.op is not ops.cast:
        return None
    (source,) = x.operands
    # NumPy calls int64 to float64 safe, though it rounds.
    alike = source.dtype == BOOL or is_float(source.dtype) == is_float(x.dtype)
    if alike and np.can_cast(source.dtype, x.dtype):
        return ops.astype(source, node.dtype)
    return Refusal(f"the cast to {x.dtype.name} loses information")


def _may_round(node: Node) -> bool:
    """Whether it is a binding cast to half precision that seems to do nothing, since autocast got there first."""
    if node.op is not ops.cast or not is_half(node.dtype) or is_optional_cast(node):
        return False
    return node.operands[0].dtype == node.dtype or is_optional_cast(node.operands[0])


@rule(Kind.ELEMENTWISE, numerics=EXACT)
def broadcast_late(node: Node) -> Outcome:
    """An elementwise op broadcasts by itself, and is cheaper before a broadcast than after it."""
    if node.op is ops.reformat or not any(operand.op is ops.broadcast for operand in node.operands):
        return None
    operands = [operand.operands[0] if operand.op is ops.broadcast else operand for operand in node.operands]
    return _as_result(node.with_operands(operands), node)


@rule(ops.sum, ops.prod, ops.max, ops.min, numerics=EXACT)
def reduce_one_element(node: Node) -> Outcome:
    """The product, maximum or minimum of one element is that element, and so is an integer sum."""
    (x,) = node.operands
    if any(x.shape[axis] != 1 for axis in node.attrs.axes):
        return None
    # A sum starts from 0, which turns -0 into 0.
    return ops.reshape_to(x + 0 if node.op is ops.sum else x, node.shape)


@rule(ops.item, numerics=EXACT)
def decided_cond(node: Node) -> Outcome:
    """A branch on a constant is the branch taken."""
    (branch,) = node.operands
    if branch.op is not ops.cond or (holds := scalar_of(branch.operands[0])) is None:
        return None
    taken = branch.attrs.then if holds else branch.attrs.otherwise
    return taken.inline(branch.operands[1:])[node.attrs.index]


algebra = rule_pass(
    "algebra",
    "Simplifies arithmetic and views without changing any result.",
    [
        *(drop_identity, drop_one, drop_zero, multiply_by_zero, cancel_negations, absorb_negation),
        *(divide_by_power_of_two, square, decided_where, drop_cast, broadcast_late, reduce_one_element, decided_cond),
        shift_for_division,
        *VIEW_RULES,
    ],
)
