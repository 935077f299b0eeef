"""Writes branches and loops."""

from collections.abc import Sequence

import numpy as np
import onnx

from graphc import ops
from graphc.ir import BOOL, INT64, Graph, Node, TensorType

from ..closures import parameters_like
from .writer import Writer, writes


def _subgraph(writer: Writer, graph: Graph, captured: Sequence[Node]) -> onnx.GraphProto:
    """The graph's last inputs are the `captured` values, which an ONNX subgraph reads by name."""
    fresh, own = writer.document.fresh_name, len(graph.inputs) - len(captured)
    inputs = [*(fresh(f"{graph.name}_input") for _ in range(own)), *map(writer.name, captured)]
    return writer.document.write(graph, inputs, [fresh(f"{graph.name}_output") for _ in graph.outputs], own)


@writes(ops.cond)
def _cond(writer: Writer, node: Node) -> None:
    predicate, *arguments = node.operands
    then, otherwise = (_subgraph(writer, branch, arguments) for branch in (node.attrs.then, node.attrs.otherwise))
    writer.emit("If", predicate, then_branch=then, else_branch=otherwise, to=writer.result_names(node))


@writes(ops.while_loop)
def _while_loop(writer: Writer, node: Node) -> None:
    """ONNX tests at the end of a trip, and takes the first test as an input."""
    condition, body = node.attrs.condition, node.attrs.body
    carries = len(body.outputs)
    counters = parameters_like([TensorType(INT64, ()), TensorType(BOOL, ())])
    parameters = parameters_like(operand.tensor_type for operand in node.operands)
    updated = body.inline(parameters)
    trip = Graph(
        [*counters, *parameters], [*condition.inline([*updated, *parameters[carries:]]), *updated], name="trip"
    )
    first = _subgraph(writer, condition, node.operands)
    writer.splice(first)
    loop = _subgraph(writer, trip, node.operands[carries:])
    writer.emit("Loop", None, first.output[0].name, *node.operands[:carries], body=loop, to=writer.result_names(node))


@writes(ops.scan)
def _scan(writer: Writer, node: Node) -> None:
    body, carries, sequences = node.attrs.body, node.attrs.carries, node.attrs.sequences
    scanned, captured = node.operands[: carries + sequences], node.operands[carries + sequences :]
    counter = []
    if not sequences:  # ONNX takes the length from a sequence
        counter = [writer.emit("ConstantOfShape", [node.attrs.length])]
        unused = ops.input(type=TensorType(np.dtype(np.float32), ()))
        body = body.with_outputs(body.outputs, [*body.inputs[:carries], unused, *body.inputs[carries:]])
    counts = {"scan_input_directions": max(sequences, 1), "scan_output_directions": len(body.outputs) - carries}
    directions = {name: [1] * count for name, count in counts.items() if count and node.attrs.reverse}
    attrs = {"body": _subgraph(writer, body, captured), "num_scan_inputs": max(sequences, 1), **directions}
    writer.emit("Scan", *scanned, *counter, to=writer.result_names(node), **attrs)
