"""Complex arguments and results, whose memory the kernels see as pairs of reals."""

from graphc import ops
from graphc.ir import Node, is_complex, real_dtype

from ..memory.regions import Region


def pairs_region(region: Region) -> Region:
    """The region itself if it is real."""
    if not is_complex(region.dtype):
        return region
    strides = (*(2 * stride for stride in region.strides), 1)
    return Region(region.buffer, real_dtype(region.dtype), (*region.shape, 2), strides, 2 * region.offset)


def pairs_argument(argument: Region | Node) -> Region | Node:
    if isinstance(argument, Region):
        return pairs_region(argument)
    return ops.as_pairs(argument) if is_complex(argument.dtype) else argument
