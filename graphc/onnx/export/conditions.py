"""ONNX has no assertion. Where a runtime would give a wrong answer for sizes that graphc refuses, a Gather fails."""

import functools
from collections.abc import Collection

from graphc import ops
from graphc.ir import INT64, Graph, Node, Origin, building_at
from graphc.ir.sizes import Assumptions, Condition, Dim, Symbol, assuming, greatest, proved

_LENIENT = ops.slice, ops.update_slice, ops.pad, ops.iota, ops.scan, ops.argselect
"""What these are written as clamps a size that does not fit."""


def checked(graph: Graph, own: Collection[Symbol], known: Collection[Symbol]) -> Graph:
    """With outputs that depend on a check of each condition on its `own` symbols, all of whose others are `known`."""
    with assuming(Assumptions(graph.conditions, records=True)) as needed:
        for node in graph.walk():
            if node.op in _LENIENT:
                node.op.infer(*[operand.type for operand in node.operands], **vars(node.attrs))
    kept = [c for c in needed.conditions if not c.symbols.isdisjoint(own) and c.symbols <= {*own, *known}]
    kept = [c for c in kept if not proved(c)]  # a loop's length may prove it of the loop's counter
    if not kept:
        return graph
    one = functools.reduce(ops.mul, map(_one_if, kept))
    return graph.with_outputs([node * ops.astype(one, node.dtype) for node in graph.outputs])


def _one_if(condition: Condition) -> Node:
    """A runtime's error names the node, and so the condition."""
    with building_at(Origin(name=f"needs {condition}")):
        return ops.gather(ops.const([1], INT64), ops.weak_as(_breach(condition), INT64), axis=0)


def _breach(condition: Condition) -> Dim:
    """0 where the condition holds, and positive elsewhere."""
    short = greatest(-condition.slack, 0)
    if condition.relation in ("<", "<="):
        return short
    apart = short + greatest(condition.slack, 0)
    return apart if condition.relation == "==" else greatest(1 - apart, 0)
