"""The functions that an object file exports."""

import functools
from collections.abc import Mapping, Sequence

from graphc.execution import standalone
from graphc.ir import INT32, INT64, Graph
from graphc.ir.signature import binding_axes

from ..cpu.measure import MEASURE, MISFIT, SizeTable, Summary
from ..loops.builder import Builder
from ..loops.ir import POINTER, Function, Value

CONSTANTS = "constants"
"""The name of the table of pointers to the weights."""

_PREPARE = "prepare"
_ANY_CAPACITY = 2**62


def exported_functions(symbol: str, graph: Graph, table: SizeTable | None) -> list[Function]:
    if table is None:
        builder = Builder(symbol, INT32, exported=True)
        arguments = _arguments(builder, graph)
        return [builder.finish(_run(builder, arguments, builder.param(POINTER)))]
    return [_prepare(table), _open_run(symbol, table), _workspace_bytes(symbol, table), _output_shapes(symbol, table)]


def _arguments(builder: Builder, graph: Graph) -> Value:
    count = len(graph.inputs) + len(graph.outputs)
    arguments = builder.scratch(count * POINTER.itemsize)
    for position in range(count):
        builder.store(builder.offset(arguments, position, POINTER), builder.param(POINTER))
    return arguments


def _run(builder: Builder, arguments: Value, workspace: Value, *words: Value) -> Value:
    no_pool = builder.const(0, POINTER)
    return builder.call("run", arguments, builder.symbol(CONSTANTS), workspace, no_pool, *words, result=INT64).to(INT32)


def _prepare(table: SizeTable) -> Function:
    """`(words, sizes...)` completes a size table, and returns 0 or the status of a refusal."""
    builder, graph = Builder(_PREPARE, INT64), table.graph
    words = builder.param(POINTER)
    builder.read_symbol = {name: builder.param(INT64) for name in binding_axes(graph)}.__getitem__
    axes = {
        word + axis: builder.const(size)
        for position, word in table.inputs.items()
        for axis, size in enumerate(graph.inputs[position].shape)
    }
    if axes:
        with builder.when(functools.reduce(builder.least, axes.values()) < 0, unlikely=True):
            builder.finish(standalone.BAD_SIZES)
    # `measure` lowers each capacity to its bound, so `run` never asks for more room.
    for word, value in (axes | dict.fromkeys(table.capacities.values(), builder.const(_ANY_CAPACITY))).items():
        builder.store(builder.offset(words, word, INT64), value)
    status = builder.call(MEASURE, words, result=INT64)
    refusal = builder.where(status.equals(MISFIT), standalone.BAD_SIZES, standalone.TOO_LARGE)
    return builder.finish(builder.where(status.equals(0), 0, refusal))


def _measured(builder: Builder, table: SizeTable) -> Value:
    """Takes the sizes as parameters, and gives their table; or else returns from the function."""
    words = builder.scratch(table.words * INT64.itemsize)
    status = builder.call(_PREPARE, words, *[builder.param(INT64) for _ in table.symbols], result=INT64)
    with builder.when(status.differs(0), unlikely=True):
        builder.finish(status.to(builder.function.result))
    return words


def _shape_parameters(builder: Builder, positions: Sequence[int]) -> dict[int, Value]:
    return {position: builder.param(POINTER) for position in positions}


def _copy_shapes(builder: Builder, table: SizeTable, words: Value, shapes: Mapping[int, Value]) -> None:
    for position, shape in shapes.items():
        for axis in range(table.graph.outputs[position].ndim):
            size = builder.load(builder.offset(words, table.outputs[position] + axis, INT64), INT64)
            builder.store(builder.offset(shape, axis, INT64), size)


def _open_run(symbol: str, table: SizeTable) -> Function:
    builder = Builder(symbol, INT32, exported=True)
    words, arguments = _measured(builder, table), _arguments(builder, table.graph)
    shapes = _shape_parameters(builder, standalone.reported_outputs(table.graph))
    status = _run(builder, arguments, builder.param(POINTER), words)
    _copy_shapes(builder, table, words, shapes)
    return builder.finish(status)


def _workspace_bytes(symbol: str, table: SizeTable) -> Function:
    builder = Builder(standalone.workspace_symbol(symbol), INT64, exported=True)
    words = _measured(builder, table)
    return builder.finish(builder.load(builder.offset(words, int(Summary.WORKSPACE_BYTES), INT64), INT64))


def _output_shapes(symbol: str, table: SizeTable) -> Function:
    builder = Builder(standalone.shapes_symbol(symbol), INT32, exported=True)
    words = _measured(builder, table)
    _copy_shapes(builder, table, words, _shape_parameters(builder, standalone.open_outputs(table.graph)))
    return builder.finish(0)
