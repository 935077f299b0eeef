"""Lowers the collectives to calls of MPI's C functions."""

import math
from collections.abc import Sequence

from graphc.distributed.job import DATATYPES, REDUCTIONS, native_symbols, symbol
from graphc.distributed.keys import EXTREMES, as_keys, from_keys
from graphc.distributed.ops import all_reduce, from_rank
from graphc.ir import INT32, INT64, Node

from ..kernels.lowering import Lowering, Operand
from ..kernels.registry import LOWERINGS, Standalone
from ..loops.ir import Value
from ..memory.regions import Region
from .emitters.kernel import KernelBuilder


def _lower_collective(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    (token, x), (next_token, result) = operands, results
    if node.op is all_reduce and node.attrs.mode in EXTREMES:
        keys = lowering.compute(lambda x: as_keys(x, node.attrs.mode), lowering.region(x))
        keys = _exchanged(lowering, node, keys, Region.of(lowering.region(keys).type))
        lowering.copy(lowering.compute(lambda keys: from_keys(keys, result.dtype), keys), result)
    else:
        lowering.copy(_exchanged(lowering, node, x, result if result.is_dense else Region.of(result.type)), result)
    lowering.copy(token, next_token)


def _exchanged(lowering: Lowering, node: Node, x: Operand, message: Region) -> Region:
    lowering.copy(x, message)
    kernel = KernelBuilder([message.buffer])
    builder = kernel.builder
    data = builder.offset(kernel.pointer(message.buffer), message.offset, message.dtype)

    def handle(name: str) -> Value:
        return builder.load(builder.symbol(symbol(name)), INT64)

    contents = data, builder.int32(message.type.size), handle(DATATYPES[message.dtype.name])
    if node.op is all_reduce:
        function, arguments = "Allreduce", [handle("IN_PLACE"), *contents, handle(REDUCTIONS[node.attrs.mode])]
    else:
        function, arguments = "Bcast", [*contents, builder.int32(node.attrs.root)]
    status = builder.call(symbol(function), *arguments, world := handle("COMM_WORLD"), result=INT32)
    with builder.when(status.differs(0), unlikely=True):
        builder.call(symbol("Abort"), world, builder.int32(1), result=INT32)
    builder.finish()
    lowering.run(kernel.launch(cycles=math.inf))  # it waits for the other ranks
    return message


LOWERINGS.update(dict.fromkeys([all_reduce, from_rank], Standalone(_lower_collective, native_symbols)))
