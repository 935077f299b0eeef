"""Picks a way to order the rows, and gives each task its rows and its memory."""

import math
from contextlib import nullcontext

from graphc.ir import TensorType
from graphc.ir.sizes import hint, is_open, smaller
from graphc.target import Target

from ....kernels.serial import Sort
from ....loops.index import Index, Var, unflatten, varies
from ....memory.regions import Region
from ....memory.steps import Launch
from ..kernel import KernelBuilder
from .heap import Heap
from .keys import key_dtype
from .positions import sort_positions, word_dtype
from .quicksort import Keys, room_for
from .rows import Row
from .values import select_values, sort_values

_MAX_TASKS = 64
# In cycles: a level of a heap; and for each element, a look at it, a selection, and a level of a sort.
_SIFT, _LOOK, _SELECT, _LEVEL = 15, 2, 8, 1


def sort_kernel(sort: Sort, target: Target) -> Launch:
    source, result, axis = sort.source, sort.result, sort.axis
    shape = [1 if a == axis else size for a, size in enumerate(source.shape)]
    rows, length = math.prod(shape), source.shape[axis]
    by_heap, by_quicksort = _cycles(hint(length), hint(result.shape[axis]))
    uses_heap = sort.last is not None and by_heap < by_quicksort
    cycles = hint(rows) * (by_heap if uses_heap else by_quicksort)
    divides = varies(rows) and (cycles >= target.costs.divisible_kernel or is_open(source.type.size))
    tasks = smaller(rows, _MAX_TASKS) if divides else 1

    dtype = word_dtype(source.dtype, length) if sort.gives_positions else key_dtype(source.dtype)
    room = 2 * room_for(length, dtype, target)
    memory = Region.of(TensorType(dtype, (tasks, room)))
    kernel = KernelBuilder([result.buffer, memory.buffer])
    builder = kernel.builder
    begin, end = kernel.divide(tasks) if divides else (builder.const(0), builder.const(1))
    first, stop = ((builder.least(task, tasks) * rows).quot(builder.greatest(tasks, 1)) for task in (begin, end))
    has_elements = builder.when(builder.const(result.type.size) > 0) if is_open(result.type.size) else nullcontext()
    with has_elements, builder.loop(first, stop) as number:
        place = unflatten(Index.of(Var(rows, number)), shape)
        elements, results = (Row(kernel, region, place, axis) for region in (source, result))
        if uses_heap:
            Heap(elements, results, bool(sort.last)).select()
        else:
            if not is_open(room) and room * dtype.itemsize <= target.caches.first:
                keys = Keys(builder.scratch(room * dtype.itemsize), length, dtype, target)
            else:
                keys = Keys(builder.offset(kernel.pointer(memory.buffer), begin * room, dtype), length, dtype, target)
            if sort.gives_positions:
                sort_positions(elements, results, keys, sort.last)
            elif sort.ranks is None:
                sort_values(elements, results, keys)
            else:
                select_values(elements, Row(kernel, sort.ranks, place, axis), results, keys)
    return kernel.launch(cycles, work=source.type.size)


def _cycles(length: int, count: int) -> tuple[float, float]:
    """For `count` results from a row, with a heap and with quicksort."""
    count = max(min(count, length), 1)
    moved = count * (1 + math.log(max(length / count, 1)))  # of elements in random order, this many enter a heap
    by_heap = moved * count.bit_length() * _SIFT + length * _LOOK
    return by_heap, length * _SELECT + count * count.bit_length() * _LEVEL
