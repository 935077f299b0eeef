"""The statistics of a batch that is spread over the ranks."""

from numpy.typing import ArrayLike

from graphc import ops
from graphc.ir import FLOAT64, Node
from graphc.ops.statistics import widened
from graphc.tracing.recorder import Recorder, recorder
from graphc.tracing.tensor import Tensor, data, wrap

from . import ops as collective
from .collectives import exchanged
from .job import rank, world_size


def channel_statistics(inp: Tensor | ArrayLike) -> list[Tensor]:
    """The count, mean and biased variance of each channel (axis 1) over all ranks' inputs, in float64.

    Each rank sums around its own mean, and the sums are then moved to the common one, so nothing large cancels.
    """
    active = recorder()
    with active.step():
        counts, centres, sums, squares = _from_every_rank(active, _local_sums(widened(data(active.operand(inp)))))
        count = ops.stop_gradient(ops.sum(counts, axes=[0]))
        mean = ops.sum(counts * centres + sums, axes=[0]) / ops.maximum(count, 1)
        shifts = centres - mean
        var = ops.sum(squares + shifts * (2 * sums + counts * shifts), axes=[0]) / ops.maximum(count, 1)
        return [wrap(active, node) for node in (count, mean, var)]


def _local_sums(x: Node) -> list[Node]:
    channels, others = x.shape[1], [0, *range(2, x.ndim)]
    count = x.size // max(channels, 1)
    centre = ops.stop_gradient(ops.sum(x, axes=others) / max(count, 1))
    centred = x - ops.along_axis(centre, 1, x.ndim)
    sums = centre, ops.sum(centred, axes=others), ops.sum(centred * centred, axes=others)
    return [ops.full([channels], count, FLOAT64), *(ops.astype(node, FLOAT64) for node in sums)]


def _from_every_rank(active: Recorder, vectors: list[Node]) -> list[Node]:
    """Each vector as a matrix with a row for each rank, by one collective."""
    shape = len(vectors), 1, vectors[0].size
    own = ops.reshape_to(ops.concat(*vectors, axis=0), shape)
    table = ops.pad(own, padding=((0, 0), (rank(), world_size() - 1 - rank()), (0, 0)))
    table = exchanged(active, collective.all_reduce, table)
    return [ops.reshape_to(ops.slice_axis(table, 0, i, i + 1), table.shape[1:]) for i in range(len(vectors))]
