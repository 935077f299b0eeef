"""Lowers the collectives to calls of MPI's C functions."""

import math
from collections.abc import Sequence

from graphc.distributed.job import DATATYPES, REDUCTIONS, symbol
from graphc.distributed.keys import EXTREMES, as_keys, from_keys
from graphc.distributed.ops import all_reduce, from_rank
from graphc.ir import INT32, INT64, Node

from ..kernels.context import Held, Workshop
from ..loops.ir import Value
from ..memory.regions import Region
from .kernel import Kernel


def _lower_collective(shop: Workshop, node: Node, operands: Sequence[Held], results: Sequence[Region]) -> None:
    (token, x), (next_token, result) = operands, results
    if node.op is all_reduce and node.attrs.mode in EXTREMES:
        keys = shop.compute(lambda x: as_keys(x, node.attrs.mode), shop.region(x))
        keys = _exchanged(shop, node, keys, Region.of(shop.region(keys).type))
        shop.copy(shop.compute(lambda keys: from_keys(keys, result.dtype), keys), result)
    else:
        shop.copy(_exchanged(shop, node, x, result if result.is_dense else Region.of(result.type)), result)
    shop.copy(token, next_token)


def _exchanged(shop: Workshop, node: Node, x: Held, message: Region) -> Region:
    shop.copy(x, message)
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
    return message


COLLECTIVES = dict.fromkeys([all_reduce, from_rank], _lower_collective)
