"""Finds the composites that exporters and people spell out, so that later passes can treat each as a whole."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from graphc import ops
from graphc.ir import FLOAT16, FLOAT32, FLOAT64, Node, Op, building_at, is_float, is_half
from graphc.ir.origins import as_spelled, current_site
from graphc.rewrite import ROUNDING, Outcome, Refusal, rule, rule_pass, scalar_of, uses

_TANH_SLOPE = math.sqrt(2 / math.pi)
_GELU_ARGUMENTS = {ops.erf: (0, math.sqrt(0.5)), ops.tanh: (0, _TANH_SLOPE, 0, 0.044715 * _TANH_SLOPE)}
"""The coefficients of the polynomial in x that each form of GELU applies its gate to."""
_TOLERANCES = {FLOAT32: 3e-7, FLOAT64: 1e-15}
_HALF_TOLERANCE = 2e-3
_MAX_POLYNOMIAL_DEPTH = 6


def _spelled(composite: Op, *steps: tuple[Op, Node]) -> building_at:
    """Where to build a composite, so that each of these ops of its definition gets the line of the node beside it."""
    origin, position = current_site.get()
    return building_at(as_spelled(composite.name, [(op.name, node.origin) for op, node in steps], origin), position)


def _either_order(node: Node, op: Op) -> Sequence[tuple[Node, Node]]:
    if node.op is not op:
        return []
    a, b = node.operands
    return [(a, b), (b, a)]


def _with_scalar(node: Node, op: Op) -> tuple[Node, float] | None:
    """The x and the c of `op(x, c)`, for a commutative op and a constant that does not change the shape."""
    found = ((x, scalar_of(c)) for x, c in _either_order(node, op) if x.shape == node.shape)
    return next(((x, c) for x, c in found if c is not None), None)


def _quotients(node: Node) -> Iterator[tuple[Node, Node]]:
    """The ways to read a node as a numerator and a denominator."""
    if node.op is ops.div:
        yield node.operands[0], node.operands[1]
    for numerator, factor in _either_order(node, ops.mul):
        if factor.op is ops.reciprocal or (factor.op is ops.div and scalar_of(factor.operands[0]) == 1):
            yield numerator, factor.operands[-1]


def _reduced_axes(node: Node, op: Op, x: Node) -> tuple[int, ...] | None:
    """The axes, if the node is `op(x, keepdims=True)`."""
    return node.attrs.axes if node.op is op and node.operands[0] is x and node.attrs.keepdims else None


def _minus_its_own(node: Node, op: Op) -> tuple[Node, tuple[int, ...]] | None:
    """The x and the axes of `x - op(x, axes, keepdims=True)`."""
    axes = _reduced_axes(node.operands[1], op, node.operands[0]) if node.op is ops.sub else None
    return (node.operands[0], axes) if axes else None


def _is_variance(node: Node, centred: Node, x: Node, axes: tuple[int, ...]) -> bool:
    if _reduced_axes(node, ops.var, x) == axes:
        return bool(node.attrs.ddof == 0)
    if node.op is not ops.mean or _reduced_axes(node, ops.mean, square := node.operands[0]) != axes:
        return False
    return square.op is ops.mul and square.operands == (centred, centred)


@rule(ops.div, ops.mul, numerics=ROUNDING)
def recognize_layer_norm(node: Node) -> Outcome:
    """(x - mean) / sqrt(variance + eps) is layer_norm(x)."""
    forms = [(centred, root) for centred, root in _quotients(node) if root.op is ops.sqrt]
    forms += [(centred, root) for centred, root in _either_order(node, ops.mul) if root.op is ops.rsqrt]
    for centred, root in forms:
        found, padded = _minus_its_own(centred, ops.mean), _with_scalar(root.operands[0], ops.add)
        if found and padded and _is_variance(padded[0], centred, *found) and centred.shape == node.shape:
            variance = padded[0]
            square = variance.operands[0] if variance.op is ops.mean else variance
            centring = (ops.mean, centred.operands[1]), (ops.sub, centred)
            scaling = (ops.mul, square), (ops.mean, variance), (ops.add, root.operands[0]), (ops.rsqrt, root)
            with _spelled(ops.layer_norm, *centring, *scaling):
                return ops.layer_norm(found[0], axes=found[1], eps=padded[1])
    return None


def _polynomial(node: Node, x: Node, depth: int = _MAX_POLYNOMIAL_DEPTH) -> np.polynomial.Polynomial | None:
    """The node as a polynomial in x, if a few sums and products with constants make it one."""
    if node is x:
        return np.polynomial.Polynomial([0, 1])
    if (constant := scalar_of(node)) is not None:
        return np.polynomial.Polynomial([constant]) if math.isfinite(constant) else None
    if not depth or node.op not in (ops.add, ops.mul, ops.div, ops.pow):
        return None
    a, b = (_polynomial(operand, x, depth - 1) for operand in node.operands)
    if a is None or b is None:
        return None
    if node.op in (ops.add, ops.mul):
        return a + b if node.op is ops.add else a * b
    constant = scalar_of(node.operands[1])
    if node.op is ops.div:
        return a / constant if constant else None
    return a**3 if constant == 3 else None


def _three_factors(node: Node) -> Iterator[tuple[Node, Node]]:
    """The a and b of `0.5 * a * b`, however it is grouped."""
    for outer, inner in _either_order(node, ops.mul):
        for a, b in _either_order(inner, ops.mul):
            if scalar_of(outer) == 0.5:
                yield a, b
            elif scalar_of(a) == 0.5:
                yield from [(outer, b), (b, outer)]


@rule(ops.mul, numerics=ROUNDING)
def recognize_gelu(node: Node) -> Outcome:
    """0.5 * x * (1 + erf(x / sqrt(2))) is gelu(x), and its tanh form is the approximate one."""
    for x, gate in _three_factors(node):
        curve, offset = _with_scalar(gate, ops.add) or (gate, None)
        if offset != 1 or curve.op not in _GELU_ARGUMENTS or x.shape != node.shape:
            continue
        found, wanted = _polynomial(curve.operands[0], x), _GELU_ARGUMENTS[curve.op]
        tolerance = _TOLERANCES.get(node.dtype, _HALF_TOLERANCE)
        if found is not None and len(found) == len(wanted) and np.allclose(found.coef, wanted, tolerance, 0):
            with _spelled(ops.gelu, *_gelu_steps(node, gate, curve)):
                return ops.gelu(x, approximate=curve.op is ops.tanh)
    return None


def _gelu_steps(node: Node, gate: Node, curve: Node) -> list[tuple[Op, Node]]:
    (argument,) = curve.operands
    if curve.op is ops.tanh:
        return [*[(ops.mul, argument)] * 3, (ops.sigmoid, curve)]
    half = next(x for x in (node, *node.operands) if 0.5 in map(scalar_of, x.operands))
    return [(ops.mul, half), (ops.mul, argument), (ops.erf, curve), (ops.add, gate)]


def _softmax_argument(powers: Node, total: Node) -> tuple[Node, int] | None:
    """The x and the axis of `exp(x - max(x))` and its sum."""
    found = _minus_its_own(powers.operands[0], ops.max) if powers.op is ops.exp else None
    if found and len(found[1]) == 1 and _reduced_axes(total, ops.sum, powers) == found[1]:
        return found[0], found[1][0]
    return None


def _softmax_steps(powers: Node, total: Node) -> list[tuple[Op, Node]]:
    (shifted,) = powers.operands
    return [(ops.max, shifted.operands[1]), (ops.sub, shifted), (ops.exp, powers), (ops.sum, total)]


@rule(ops.div, ops.mul, numerics=ROUNDING)
def recognize_softmax(node: Node) -> Outcome:
    """exp(x - max(x)) over its sum is softmax(x)."""
    for powers, total in _quotients(node):
        if (found := _softmax_argument(powers, total)) and powers.shape == node.shape:
            if node.dtype == FLOAT16:
                return Refusal("its steps round to float16, which those of softmax do not")
            division = next(x for x in (node, *node.operands) if total in x.operands)
            with _spelled(ops.softmax, *_softmax_steps(powers, total), (ops.div, division)):
                return ops.softmax(found[0], axis=found[1])
    return None


@rule(ops.sub, numerics=ROUNDING)
def recognize_log_softmax(node: Node) -> Outcome:
    """s - log(sum(exp(s))), where s is x - max(x), is log_softmax(x)."""
    match node.operands:
        case shifted, Node(ops.log, (Node(ops.sum, (Node(ops.exp, (argument,)) as powers,)) as total,)) as logarithm:
            if argument is shifted and (found := _softmax_argument(powers, total)):
                with _spelled(ops.log_softmax, *_softmax_steps(powers, total), (ops.log1p, logarithm)):
                    return ops.log_softmax(found[0], axis=found[1])
    return None


def _unscaled(node: Node) -> tuple[Node, float]:
    """The node as a value and a constant factor, which is 1 if there is none to take."""
    if uses(node) == 1 and (found := _with_scalar(node, ops.mul)):
        return found
    if uses(node) == 1 and node.op is ops.div and node.operands[0].shape == node.shape:
        divisor = scalar_of(node.operands[1])
        return (node.operands[0], 1 / divisor) if divisor else (node, 1.0)
    return node, 1.0


@rule(ops.matmul, numerics=ROUNDING)
def recognize_attention(node: Node) -> Outcome:
    """softmax(q @ k.mT * scale + bias) @ v is attention(q, k, v, bias)."""
    weights, value = node.operands
    if weights.op is not ops.softmax or weights.attrs.axis != weights.ndim - 1 or not is_float(node.dtype):
        return None
    (logits,) = weights.operands
    for scores, *bias in [(logits,), *_either_order(logits, ops.add)]:
        product, scale = _unscaled(scores)
        if product.op is not ops.matmul:
            continue
        if any(uses(inner) > 1 for inner in (weights, logits, scores, product)):
            return Refusal("the scores or the weights are also used as they are")
        query, keys = product.operands
        if not is_half(node.dtype):  # there, the factors stay in front of the product, which could overflow
            (query, of_query), (keys, of_keys) = _unscaled(query), _unscaled(keys)
            scale *= of_query * of_keys
        forms = zip((scores, *product.operands), (product, query, keys))
        scaling = next((scaled for scaled, bare in forms if scaled is not bare), product)
        with building_at(product.origin, current_site.get()[1]):
            key = ops.matrix_transpose(keys)
        with _spelled(
            ops.attention, (ops.matmul, product), (ops.mul, scaling), (ops.add, logits), (ops.softmax, weights)
        ):
            return ops.attention(query, key, value, *bias, scale=scale)
    return None


recognize = rule_pass(
    "recognize",
    "Turns spelled-out layer norm, GELU, softmax and attention into composites.",
    [recognize_layer_norm, recognize_gelu, recognize_softmax, recognize_log_softmax, recognize_attention],
)
