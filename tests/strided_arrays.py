"""Arrays with all kinds of strides, whose memory ends at a page that cannot be touched."""

import numpy as np
from guard_pages import _Fenced


def scattered(values, rng):
    """`values` with its axes in any order, with gaps and reversed; and all the bytes in and between its elements."""
    strides, reach = [0] * values.ndim, 1
    for axis in rng.permutation(values.ndim):
        stride = reach * int(rng.choice([1, 1, 1, 2, 3])) + int(rng.choice([0, 0, 0, 5]))
        reach += stride * max(values.shape[axis] - 1, 0)
        strides[axis] = stride * values.itemsize * int(rng.choice([1, 1, -1]))
    memory = _Fenced(reach * values.itemsize, at_end=bool(rng.integers(2))).bytes
    offset = -sum(min(stride * (size - 1), 0) for stride, size in zip(strides, values.shape) if size)
    array = np.ndarray(values.shape, values.dtype, memory, offset, strides)
    array[...] = values
    return array, memory
