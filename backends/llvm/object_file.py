"""A graph as an object file that holds its weights, and needs nothing but the C and math libraries."""

import hashlib
import itertools
from collections.abc import Sequence

import numpy as np

from graphc.errors import UnsupportedError
from graphc.execution.schedules import Schedules
from graphc.execution.standalone import ObjectFile
from graphc.ir import INT64, Graph, Node, evaluate
from graphc.target import Target, select_target

from ..cpu.lowering import lower
from ..cpu.run import INTERRUPTED, PARALLEL
from ..cpu.schedules.stored import StoredSchedules, warn_of_strangers
from ..loops.builder import Builder
from ..loops.foreign import foreign_symbols
from ..loops.ir import POINTER, Function
from ..memory.arena import ALIGNMENT
from .c_interface import CONSTANTS, exported_functions
from .emit import emit_module
from .jit import compile_object

_WEIGHTS = "weights"
_MAX_WEIGHT_BYTES = 2**31 - 2**26  # code reaches its data by 32-bit offsets


def object_file(
    graph: Graph, symbol: str, triple: str | None = None, cpu: str | None = None, schedules: Schedules | None = None
) -> ObjectFile:
    """It exports only the functions that `WritesObjects` describes."""
    target = select_target(triple, cpu)
    program = lower(graph, target, stored := StoredSchedules.of(schedules, target))
    if schedules and stored:
        warn_of_strangers(schedules, stored.asked, graph.name)
    for function in program.functions:
        function.exported = False
    functions = [*program.functions, _serial_loop(), *exported_functions(symbol, graph, program.sizes)]
    functions.append(Builder(INTERRUPTED, INT64, inline=True).finish(0))
    if foreign := foreign_symbols(text := emit_module(functions, target)):
        name = foreign[-1].partition(".")[2]
        raise UnsupportedError(f"an object file needs nothing but the C library, so it cannot call {name}")
    code = _with_weights(text, program.constants, target)
    checks = [check.node for check in program.checks]
    conditions = {status: c.condition for status, c in enumerate(program.checks, 1) if c.condition is not None}
    return ObjectFile(code, program.arena_bytes, checks, f"{target.cpu} on {target.triple}", conditions)


def _serial_loop() -> Function:
    builder = Builder(PARALLEL, inline=True)
    _, task, context, count, _ = (builder.param(dtype) for dtype in (POINTER, POINTER, POINTER, INT64, INT64))
    builder.call(task, context, 0, count)
    return builder.finish()


def _with_weights(text: str, constants: Sequence[Node], target: Target) -> bytes:
    """LLVM is slow to read megabytes as text. So it gets a marked blank, which is filled in in the object."""
    sizes = [-(-node.tensor_type.nbytes // ALIGNMENT) * ALIGNMENT for node in constants]
    *offsets, total = itertools.accumulate(sizes, initial=0)
    if total > _MAX_WEIGHT_BYTES:
        raise UnsupportedError(f"an object file holds {_MAX_WEIGHT_BYTES:,} bytes of weights at most, not {total:,}")
    mark = hashlib.sha256(text.encode()).hexdigest()
    head, rest = f"[{len(mark)} x i8]", f"[{max(total - len(mark), 0)} x i8]"
    pointers = ", ".join(f"ptr getelementptr (i8, ptr @{_WEIGHTS}, i64 {offset})" for offset in offsets)
    definitions = (
        f'@{_WEIGHTS} = internal constant <{{{head}, {rest}}}> <{{{head} c"{mark}", {rest} zeroinitializer}}>,'
        f" align {ALIGNMENT}\n@{CONSTANTS} = internal constant [{len(offsets)} x ptr] [{pointers}]"
    )
    code = bytearray(compile_object(text.replace(f"@{CONSTANTS} = external global i8", definitions), target))
    start = code.index(mark.encode())
    for node, offset in zip(constants, offsets):
        values = evaluate([node])[0].transpose(node.tensor_type.order)
        np.ndarray(values.shape, values.dtype, code, start + offset)[...] = values
    return bytes(code)
