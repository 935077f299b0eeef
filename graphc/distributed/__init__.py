"""Training across processes, on MPI. Start the script with `mpiexec -n N python train.py`."""

from .collectives import all_reduce, average_gradient, broadcast
from .job import rank, world_size

__all__ = ["all_reduce", "average_gradient", "broadcast", "rank", "world_size"]
