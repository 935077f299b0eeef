"""Which of many arrays share memory, without comparing each with each."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

from graphc.ir import Array


def overlapping_pairs(arrays: Sequence[Array]) -> Iterator[tuple[int, int]]:
    """The positions of every two arrays that share an element, the lower first."""
    unfinished: list[tuple[int, int]] = []
    for (start, stop), position in sorted((byte_bounds(array), position) for position, array in enumerate(arrays)):
        unfinished = [(end, other) for end, other in unfinished if end > start]
        for _, other in unfinished:
            if np.shares_memory(arrays[other], arrays[position]):
                yield min(other, position), max(other, position)
        unfinished.append((stop, position))
