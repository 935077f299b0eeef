"""Lowers the collectives to calls of MPI's C functions."""

import math
from collections.abc import Sequence

from graphc.distributed.job import DATATYPES, REDUCTIONS, symbol
from graphc.distributed.ops import all_reduce, from_rank
from graphc.ir import INT32, INT64, Node

from .ir import Value
from .kernel import Kernel
from .storage import Region
from .workshop import Held, Workshop


def _lower_collective(shop: Workshop, node: Node, operands: Sequence[Held], results: Sequence[Region]) -> None:
    message = results[1] if results[1].is_dense else Region.of(results[1].type)
    shop.copy(operands[1], message)
    kernel = Kernel([message.buffer])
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
    launch = kernel.launch()
    launch.cycles = math.inf  # it waits for the other ranks
    shop.run(launch)
    shop.copy(message, results[1])
    shop.copy(operands[0], results[0])


COLLECTIVES = dict.fromkeys([all_reduce, from_rank], _lower_collective)
