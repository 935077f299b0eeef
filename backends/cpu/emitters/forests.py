"""The kernel of `walk_forests`. A few rows are a task.

A step waits for three loads in turn, and its outcome cannot be predicted. So a row walks several trees side by side,
and the outcome picks a child by its address, with no branch. Those trees then take the next rows, while they are
in the cache.
"""

from collections.abc import Sequence
from functools import reduce

from graphc.ir import INT64, Dim
from graphc.ir.sizes import hint
from graphc.ops.forests import AGGREGATES, FEATURE, HIGH, LIMIT, LOW

from ...kernels.forests import ForestWalk
from ...kernels.formulas import Apply, Formula, Load, Number, load
from ...loops.builder import Variable
from ...loops.index import Index, Var, varies
from ...loops.ir import Value
from ...memory.regions import Region
from ...memory.steps import Launch
from ..schedules import Axis
from .kernel import KernelBuilder
from .point import Point

_TREES_AT_ONCE, _VALUES_AT_ONCE = 8, 8
_ROWS_IN_A_TASK, _ROWS_IN_CACHE = 4, 256
_CYCLES_OF_A_STEP = 3


def forest_kernel(walk: ForestWalk) -> Launch:
    (rows, forests, width), trees, result = walk.result.shape, walk.roots.shape[1], walk.result
    kernel, tasks = KernelBuilder([result.buffer]), (rows + _ROWS_IN_A_TASK - 1) // _ROWS_IN_A_TASK
    builder, (combiner, identity), along = kernel.builder, AGGREGATES[walk.aggregate], Var(width)
    begin, end = kernel.divide(tasks) if varies(tasks) else (builder.const(0), builder.const(tasks))
    begin, end = begin * _ROWS_IN_A_TASK, builder.least(end * _ROWS_IN_A_TASK, rows)

    def assign(total: Load, value: Formula) -> None:
        for span in kernel.spans(Axis(width, _VALUES_AT_ONCE)):
            point = Point(kernel).at(along, span)
            point.store(total, point.value(value))

    blocks = (end - begin + (_ROWS_IN_CACHE - 1)).quot(_ROWS_IN_CACHE)
    with builder.loop(0, blocks) as block, kernel.count(forests) as forest:
        first = begin + block * _ROWS_IN_CACHE
        last = builder.least(first + _ROWS_IN_CACHE, end)
        with builder.loop(first, last) as row:
            assign(load(result, [_at(row, rows), forest, Index.of(along)]), Number(result.dtype, identity))
        for group in kernel.groups(Axis(trees, together=_TREES_AT_ONCE)):
            with builder.loop(first, last) as row:
                roots = [_read(kernel, walk.roots, forest, tree) for tree in group]
                total = load(result, [_at(row, rows), forest, Index.of(along)])
                value: Formula = total
                for leaf in _leaves(kernel, walk, _at(row, rows), roots):
                    value = Apply(result.dtype, combiner, (value, load(walk.leaves, [leaf, Index.of(along)])))
                assign(total, value)
    walks = rows * forests * trees
    return kernel.launch(hint(walks) * (walk.depth * _CYCLES_OF_A_STEP + hint(width) / 4), work=walks)


def _leaves(kernel: KernelBuilder, walk: ForestWalk, row: Index, roots: Sequence[Value]) -> list[Index]:
    builder, places = kernel.builder, [Variable(root) for root in roots]
    steps_left = Variable(builder.const(walk.depth))
    with builder.forever():
        current = [place.get() for place in places]
        builder.leave_if((reduce(Value.__and__, current) < 0) | steps_left.get().equals(0))
        for place, at in zip(places, current):
            split = _within(at, walk.splits.shape[0])
            feature, limit = (_read(kernel, walk.splits, split, Index(column)) for column in (FEATURE, LIMIT))
            is_high = _read(kernel, walk.keys, row, _within(feature, walk.keys.shape[1])) > limit
            child = _read(kernel, walk.splits, split, _at(is_high.to(INT64), 2) * (HIGH - LOW) + LOW)
            place.set(builder.where(at < 0, at, child))
        steps_left.set(steps_left.get() - 1)
    return [_within(~place.get(), walk.leaves.shape[0]) for place in places]


def _read(kernel: KernelBuilder, region: Region, *place: Index) -> Value:
    return Point(kernel).value(load(region, place))


def _at(value: Value, size: Dim) -> Index:
    return Index(0, {Var(size, value): 1})


def _within(number: Value, size: Dim) -> Index:
    """Without its sign a negative number is large, so one comparison serves both ends."""
    unsigned = number.bits_as(f"u{number.dtype.itemsize}")
    return _at(number.builder.least(unsigned, size - 1).to(INT64), size)
