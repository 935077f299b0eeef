"""Follows the side of a branch that this call takes. Later calls check that they take it too, or get another trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import ops
from graphc.errors import TraceError
from graphc.execution import build
from graphc.ir import Array, Graph, Node, ancestors, evaluate_node, specialize
from graphc.ir.graph import symbols_in
from graphc.ops.failures import OTHER_PATH
from graphc.ops.open_sizes import with_bound_sizes

from ..recorder import TensorState
from .bodies import is_unrepeatable

if TYPE_CHECKING:
    from ..trace import Trace


def follow(trace: Trace, condition: Node) -> bool:
    holds = bool(present_values(trace, [condition])[0])
    trace.flow.expect(condition if holds else ~condition, OTHER_PATH)
    trace.flow.has_followed = True
    return holds


def can_be_followed(trace: Trace, condition: Node) -> bool:
    """Not if it depends on a row of `vmap`, or on what other ranks will bring."""
    sources = ancestors([condition, trace.flow.token.node], stop=trace.present_values)
    return trace.flow.can_follow and not any(
        is_unrepeatable(x) or (x.op is ops.input and x not in trace.inputs) for x in sources
    )


def present_values(trace: Trace, nodes: Sequence[Node]) -> list[Array]:
    """What they are in the call that is being traced. If that has failed a check by now, this raises."""
    roots, values = [trace.flow.token.node, *nodes], trace.present_values
    pending = ancestors(roots, stop=values)
    if any(symbols_in(node.attrs) for node in pending):
        roots = with_bound_sizes(roots)
        inputs = [node for node in ancestors(roots) if node.op is ops.input]
        graph = specialize(Graph(inputs, roots), trace.assumptions.examples)
        values = {own: _given(trace, node) for own, node in zip(graph.inputs, inputs)}
        roots, pending = list(graph.outputs), list(graph.nodes)
    with trace.monitor.paused():
        for node in pending:
            operands = [values[operand] for operand in node.operands]
            values[node] = _given(trace, node) if node.op is ops.input else _computed(node, operands)
    return [values[root] for root in roots[1:]]


def constant_results(trace: Trace, loop: Node) -> list[Node]:
    """Of a loop that reads only constants, and so is run once and for all."""
    values: dict[Node, Any] = {}
    with trace.monitor.paused():
        for node in ancestors([loop]):
            values[node] = _computed(node, [values[operand] for operand in node.operands])
    return [ops.const(value) for value in values[loop]]


def _given(trace: Trace, node: Node) -> Any:
    if node not in trace.inputs:
        raise TraceError("a traced value cannot decide a branch here; use np.where(condition, a, b) or graphc.cond")
    value = trace.inputs[node].value
    return value._array if isinstance(value, TensorState) else np.asarray(value)


def _computed(node: Node, operands: list[Any]) -> Any:
    """A loop may be far too long for the interpreter."""
    inputs = [ops.input(type=operand.type) for operand in node.operands] if node.op is not ops.item else []
    alone = (
        Graph(inputs, ops.unpack(node.copy_onto(inputs)))
        if any(type(x) is Graph for x in node.attrs.values())
        else None
    )
    if alone is None or not any(inner.op in (ops.scan, ops.while_loop) for inner in alone.walk()):
        return evaluate_node(node, operands)
    return tuple(build(alone, 1)(*(x.tensor_type.store(value) for x, value in zip(inputs, operands))))
