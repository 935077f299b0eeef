"""Writes branches and loops."""

from collections.abc import Sequence

import numpy as np
import onnx

from graphc import ops
from graphc.ir import BOOL, INT64, Graph, Node, TensorType
from graphc.ir.signature import bound_by, counter_of, in_body_of
from graphc.ir.sizes import is_open
from graphc.ops.control import sections, stops_early

from ..closures import parameters_like
from .conditions import checked
from .movement import BEFORE_THE_FIRST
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


@writes(ops.with_sizes)
def _with_sizes(writer: Writer, node: Node) -> None:
    """The body needs no graph of its own. A count outside its range makes a Gather fail."""
    names = bound_by(node)
    for name, count, bound in zip(names, node.operands, node.attrs.bounds):
        is_outside = writer.emit("Less", count, [0])
        if bound is not None:
            is_outside = writer.emit("Or", is_outside, writer.emit("Greater", count, [bound]))
        writer.emit("Add", count, writer.emit("Gather", [0], writer.cast(is_outside, INT64)), to=writer.symbol(name))
    body, arguments = checked(node.attrs.body, names, writer.known_symbols), node.operands[len(names) :]
    writer.splice(writer.document.write(body, list(map(writer.name, arguments)), writer.result_names(node), own=0))


def _counted_loop(writer: Writer, node: Node) -> None:
    """A scan that has a counter, that may stop early, or whose length is open and so may be 0.

    ONNX Runtime's Scan refuses a length of 0, and its Loop loses the shapes.
    """
    length, carries, sequences = node.attrs.length, node.attrs.carries, node.attrs.sequences
    step, going = parameters_like([TensorType(INT64, ()), TensorType(BOOL, ())])
    parameters = parameters_like(operand.tensor_type for operand in node.operands)
    carry, stacked, captured = sections(parameters, carries, sequences)
    row = length - 1 - step if node.attrs.reverse else step
    body, arguments = node.attrs.body, [*carry, *(ops.gather(x, row, axis=0) for x in stacked), *captured]
    if (counter := counter_of(node)) is None:
        results = body.inline(arguments)
    else:
        results = ops.unpack(ops.with_sizes(row, *arguments, binds=[counter], bounds=[None], body=body))
    again = results[0] if stops_early(body, carries) else going
    with in_body_of(node):
        trip = _subgraph(
            writer, Graph([step, going, *parameters], [again, *results], name="trip"), node.operands[carries:]
        )
    names = writer.result_names(node)
    outputs = [*names[:carries], *(writer.temporary() for _ in names[carries:])]
    writer.emit("Loop", writer.scalar(length), np.array(True), *node.operands[:carries], body=trip, to=outputs)
    for rows, name, result in list(zip(outputs, names, results))[carries:]:
        if node.attrs.reverse:
            rows = writer.emit("Slice", rows, [-1], [BEFORE_THE_FIRST], [0], [-1])
        writer.emit("Reshape", rows, (length, *result.shape), allowzero=1, to=name)


@writes(ops.scan)
def _scan(writer: Writer, node: Node) -> None:
    if is_open(node.attrs.length) or "counter" in node.attrs or stops_early(node.attrs.body, node.attrs.carries):
        _counted_loop(writer, node)
        return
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
