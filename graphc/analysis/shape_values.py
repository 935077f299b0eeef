"""The values of nodes that follow from sizes alone, as arrays of sizes.

Exporters spell a shape as Shape, Gather, Mul, Unsqueeze and Concat. Running those ops on arrays of objects turns the
operand of a Reshape back into `[batch, length, 12, 64]`. A float is kept as a fraction, as long as that is exact.
"""

import functools
import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from graphc import ops
from graphc.ir import BOOL, Array, Kind, Node, Op, TupleType, ancestors, evaluate_node, is_float
from graphc.ir.graph import symbols_in
from graphc.ir.sizes import (
    Assumptions,
    Dim,
    current_assumptions,
    is_open,
    larger,
    proved,
    quotient,
    require,
    smaller,
    structurally,
)

_MAX_ELEMENTS = 64
_EXACT_IN_FLOAT32 = 2**24
_MAX_DENOMINATOR = 1024
_MOVING = ops.concat, ops.identity, ops.reformat


class _Unknown(Exception):
    """The value is not a polynomial of the sizes."""


class Ratio(NamedTuple):
    """A float that depends on open sizes. The denominator is a power of two."""

    numerator: Dim
    denominator: int = 1


_known: WeakKeyDictionary[Assumptions, WeakKeyDictionary[Node, Any]] = WeakKeyDictionary()
_guessed: ContextVar[dict[Node, Any] | None] = ContextVar("guessed", default=None)


def shape_value(root: Node) -> Array | None:
    """An array of numbers, Sizes and Ratios; None if it takes more than the sizes to know it."""
    known: Any = _guessed.get()
    if known is None:
        known = _known.setdefault(current_assumptions(), WeakKeyDictionary())
    if root not in known:
        for node in ancestors([root], stop=known):
            try:
                known[node] = _computed(node, [known[operand] for operand in node.operands])
            except _Unknown:
                known[node] = None
    return known[root]


def guarded_value(root: Node) -> Array | None:
    """As `shape_value`, but a comparison that cannot be proved is answered under a guard."""
    token = _guessed.set({})
    try:
        return shape_value(root)
    finally:
        _guessed.reset(token)


def range_length(start: Node, limit: Node, step: float) -> Dim | None:
    """`ceil((limit - start) / step)`, if that is a polynomial of the sizes."""
    first, end = shape_value(start), shape_value(limit)
    if first is None or end is None:
        return None
    try:
        (a, b), (c, d), (e, f) = map(_ratio, (first.item(), end.item(), step))
    except _Unknown:
        return None
    return -((a * d - c * b) * f // (b * d * e))


def _computed(node: Node, operands: list[Any]) -> Any:
    if node.op is ops.input or node.op.effect or any(value is None for value in operands):
        raise _Unknown
    if node.op is ops.size:
        return _objects(node.attrs.value)
    if node.op is ops.item:
        return operands[0][node.attrs.index]
    if isinstance(node.type, TupleType) and node.op is not ops.call:
        raise _Unknown
    if node.op is ops.constant:
        return node.attrs.value.array
    if node.op.expand:
        results = node.op.expand(*node.operands, **node.attrs)
        values = shape_value(results) if isinstance(results, Node) else list(map(shape_value, results))
        if values is None or (isinstance(values, list) and any(value is None for value in values)):
            raise _Unknown
        return values
    if symbols_in(node.attrs) or node.size > _MAX_ELEMENTS:
        raise _Unknown
    if all(value.dtype != object for value in operands):
        return evaluate_node(node, operands)
    result = _objects(_on_objects(node, [value.astype(object) for value in operands], operands))
    return result if any(map(_is_open, result.flat)) else result.astype(node.dtype)


def _on_objects(node: Node, objects: list[Array], operands: list[Array]) -> Any:
    if node.op.kind is Kind.VIEW or node.op in _MOVING:
        return node.op.evaluate(*objects, **node.attrs)
    if node.op is ops.gather and all(index.dtype != object for index in operands[1:]):
        return node.op.evaluate(objects[0], *operands[1:], **node.attrs)
    if node.op is ops.where and operands[0].dtype != object:
        return np.where(operands[0], *objects[1:])
    if node.op.kind is Kind.REDUCTION and "axes" in node.attrs and node.op.combiner:
        combine = _elementwise(node.op.combiner, node)
        total = functools.reduce(lambda x, axis: combine.reduce(x, axis, keepdims=True), node.attrs.axes, objects[0])
        return total.reshape(node.shape)
    return _elementwise(node.op, node)(*objects)


def _objects(value: Any) -> Array:
    if isinstance(value, np.ndarray):
        return value
    (array := np.empty((), object))[()] = value
    return array


def _is_open(element: object) -> bool:
    return is_open(element) or type(element) is Ratio


def _elementwise(op: Op, node: Node) -> np.ufunc:
    table = _ON_FLOATS if is_float(node.operands[0].dtype) else _ON_INTEGERS
    function = functools.partial(_cast, node) if op is ops.cast else table.get(op)
    if function is None:
        raise _Unknown
    arity = 2 if op is not node.op else len(node.operands)
    return np.frompyfunc(function, arity, 1)


def _cast(node: Node, x: Any) -> Any:
    if not _is_open(x):
        return ops.cast.evaluate(np.array(x, node.operands[0].dtype), **node.attrs).item()
    if node.dtype == BOOL:
        return _decided(operator.ne)(_ratio(x).numerator, 0)
    if node.dtype.itemsize < 4:
        raise _Unknown
    if is_float(node.dtype):
        return _float(*_ratio(x))
    numerator, denominator = _ratio(x)
    return numerator if denominator == 1 else _truncated(numerator, denominator)


def _ratio(x: Any) -> Ratio:
    if type(x) is Ratio:
        return x
    if is_open(x):
        return Ratio(x)
    if not math.isfinite(x) or x.as_integer_ratio()[1] > _MAX_DENOMINATOR:
        raise _Unknown
    return Ratio(*x.as_integer_ratio())


def _float(numerator: Dim, denominator: int = 1) -> Ratio | float:
    if not is_open(numerator):
        return numerator / denominator
    if denominator > _MAX_DENOMINATOR or not require(numerator < _EXACT_IN_FLOAT32):
        raise _Unknown
    return Ratio(numerator, denominator)


def _decided(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], bool]:
    """Only what can be proved. A branch on anything else is taken at run time, or guarded where it must be."""

    def decide(a: Dim, b: Dim) -> bool:
        if not is_open(a, b) or isinstance(condition := compare(a, b), bool):
            return bool(compare(a, b))
        if (verdict := current_assumptions().facts.verdict(condition)) is not None:
            return verdict
        if _guessed.get() is None or not current_assumptions().can_guess(a, b):
            raise _Unknown
        return bool(condition)

    return decide


def _floor_quotient(a: Dim, b: Dim) -> Dim:
    if not is_open(b):
        return a // b if b else 0
    if not (proved(a >= 0) and proved(b >= 0) and require(b > 0)):
        raise _Unknown
    return quotient(a, b)


def _truncated(a: Dim, b: Dim) -> Dim:
    if not (require(a >= 0) and require(b > 0)):
        raise _Unknown
    return _floor_quotient(a, b)


def _on_ratios(function: Callable[[Dim, Dim], Dim]) -> Callable[[Any, Any], Any]:
    def apply(x: Any, y: Any) -> Any:
        (a, b), (c, d) = _ratio(x), _ratio(y)
        unit = max(b, d)
        return _float(function(a * (unit // b), c * (unit // d)), unit)

    return apply


def _product(x: Any, y: Any) -> Any:
    (a, b), (c, d) = _ratio(x), _ratio(y)
    return _float(a * c, b * d)


def _over_power_of_two(x: Any, y: Any) -> Any:
    if _is_open(y) or math.frexp(y)[0] != 0.5:
        raise _Unknown
    return _product(x, 1 / y)


_smaller: Callable[..., Any] = structurally()(smaller)
_larger: Callable[..., Any] = structurally()(larger)
"""With no guard, which would cost a variant for each side."""
_ON_INTEGERS: dict[Op, Callable[..., Any]] = {
    **{ops.add: operator.add, ops.sub: operator.sub, ops.mul: operator.mul, ops.neg: operator.neg},
    **{ops.maximum: _larger, ops.minimum: _smaller, ops.abs: lambda a: _larger(a, -a)},
    ops.floor_div: _floor_quotient,
    ops.mod: lambda a, b: a - _floor_quotient(a, b) * b if b else 0,
    ops.fmod: lambda a, b: a - _truncated(a, b) * b if is_open(a, b) else int(math.fmod(a, b or 1)),
    **{ops.equal: _decided(operator.eq), ops.not_equal: _decided(operator.ne)},
    **{ops.less: _decided(operator.lt), ops.less_equal: _decided(operator.le)},
}
_ON_FLOATS: dict[Op, Callable[..., Any]] = {
    **{op: _on_ratios(_ON_INTEGERS[op]) for op in (ops.add, ops.sub, ops.maximum, ops.minimum)},
    **{ops.mul: _product, ops.div: _over_power_of_two},
    ops.floor: lambda x: _float(operator.floordiv(*_ratio(x))),
    ops.ceil: lambda x: _float(-(-_ratio(x).numerator // _ratio(x).denominator)),
}
