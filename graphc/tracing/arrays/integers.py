"""Python's ints never wrap, and traced ones have 64 bits or fewer. What could outgrow those is checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ops
from graphc.ir import FLOAT64, INT64, Node, Op
from graphc.ops.checks import require
from graphc.ops.failures import INEXACT_INT

from ..numpy.nodes import as_node
from ..numpy.registry import Args
from .array import Form, TracedArray, concretized, is_python_scalar, is_traced, new_array

EXACT_INT_LIMIT = 2**62
"""Below it, a sum of two ints cannot wrap."""
_LARGEST = 2.0**63 - 2**12
_HARMLESS_STEP = 2**10
_GROWING: dict[np.ufunc, Callable[[Node, Node], Node]] = {
    np.add: ops.add,
    np.subtract: ops.sub,
    np.multiply: ops.mul,
    np.power: ops.pow,
    np.left_shift: lambda a, b: a * ops.exp2(b),
}
_KEEP_LOW_BITS: dict[np.ufunc, Op] = {
    np.add: ops.add,
    np.subtract: ops.sub,
    np.multiply: ops.mul,
    np.left_shift: ops.shift_left,
    np.bitwise_and: ops.bit_and,
    np.bitwise_or: ops.bit_or,
    np.bitwise_xor: ops.bit_xor,
}
"""The low bits of their results follow from those of their operands."""


def _estimate(ufunc: np.ufunc, operands: list[Node]) -> Node:
    return _GROWING[ufunc](*(ops.astype(x, FLOAT64) for x in operands))


def _nodes(result: TracedArray, operands: Args) -> list[Node]:
    return [as_node(result._trace.operand(x)) for x in operands]


def kept_exact(ufunc: np.ufunc, operands: Args, result: TracedArray) -> TracedArray:
    """For arithmetic on Python's ints. Under a mask, as in a hash, only the low bits count, and those are right."""
    flow = getattr(result._trace, "flow", None)
    if flow is None or result.dtype != INT64 or len(operands) != 2:
        return result
    with result._trace.step():
        node, nodes = result._view.read(), [ops.astype(x, INT64) for x in _nodes(result, operands)]
        wrapped = [flow.wrapped.get(x, x) for x in nodes]
        if _masks(ufunc, operands):
            if wrapped == nodes:
                return result
            return new_array(result._trace, (ops.mod if ufunc is np.remainder else ops.bit_and)(*wrapped), result._form)
        checked = _checked(ufunc, operands, nodes, node, flow.has_new_ints) if ufunc in _GROWING else node
        flow.speculates |= checked is not node and flow.has_new_ints
        if ufunc in _KEEP_LOW_BITS and (checked is not node or wrapped != nodes):
            flow.wrapped[checked] = _KEEP_LOW_BITS[ufunc](wrapped[0], (nodes if ufunc is np.left_shift else wrapped)[1])
        return result if checked is node else new_array(result._trace, checked, result._form)


def _masks(ufunc: np.ufunc, operands: Args) -> bool:
    known = [x if type(x) is int else -1 for x in map(concretized, operands)]
    if ufunc is np.remainder:
        return known[1] > 0 and known[1].bit_count() == 1
    return ufunc is np.bitwise_and and max(known) >= 0


def _checked(ufunc: np.ufunc, operands: Args, nodes: list[Node], node: Node, can_retrace: bool) -> Node:
    """If another trace can leave the arithmetic to Python, the check may be the cheap one, for 62 bits."""
    is_sum, known = ufunc in (np.add, np.subtract), [x for x in map(concretized, operands) if not is_traced(x)]
    if is_sum and any(abs(x) <= _HARMLESS_STEP for x in known):
        return node  # it would take years of such steps
    if not can_retrace:
        return require(node, ops.abs(_estimate(ufunc, nodes)) < _LARGEST, INEXACT_INT)
    if not is_sum or any(abs(x) >= EXACT_INT_LIMIT for x in known):
        node = ops.where(ops.abs(_estimate(ufunc, nodes)) < EXACT_INT_LIMIT, node, EXACT_INT_LIMIT)
    return ops.check_index(node, size=EXACT_INT_LIMIT, failure=INEXACT_INT)


def may_be_python(value: Any) -> bool:
    """Whether it is a narrow int that a branch or a loop may have made from one of Python's."""
    return is_traced(value) and value._view.storage.was_python


def kept_from_wrapping(ufunc: np.ufunc, operands: Args, result: Any) -> Any:
    """If the untraced code may have had only Python's ints here, a result that wraps is not to be trusted."""
    if not any(map(may_be_python, operands)) or not all(may_be_python(x) or is_python_scalar(x) for x in operands):
        return result
    if not is_traced(result) or result.dtype.kind not in "iu":
        return result
    with result._trace.step():
        node, nodes = result._view.read(), _nodes(result, operands)
        if ufunc in _GROWING or ufunc in (np.negative, np.invert):
            exact = (
                _estimate(ufunc, nodes)
                if ufunc in _GROWING
                else -ops.astype(nodes[0], FLOAT64) - int(ufunc is np.invert)
            )
            node = require(node, ops.equal(ops.astype(node, FLOAT64), exact), INEXACT_INT)
            if flow := getattr(result._trace, "flow", None):
                flow.speculates = True
    checked = new_array(result._trace, node, Form.NUMPY_SCALAR)
    checked._view.storage.was_python = True
    return checked
