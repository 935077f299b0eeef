"""The kernel of `non_max_suppression`. Each class of each image is a task.

Its candidates go into a heap, so only those that are looked at get sorted. The boxes kept so far are stored by
coordinate, so that a candidate meets a vector of them at once.
"""

from collections.abc import Sequence

from graphc.ir import BOOL, FLOAT32, INT32, INT64, TensorType
from graphc.ir.sizes import hint

from ...kernels.formulas import load
from ...kernels.serial import Suppression
from ...loops.builder import Builder, Variable
from ...loops.index import Index, Var, unflatten, varies
from ...loops.index_values import index_value
from ...loops.ir import Value
from ...memory.regions import Region
from ...memory.steps import Launch
from ..schedules import Axis
from .kernel import KernelBuilder
from .point import Point

_SCORES_AT_ONCE, _BOXES_AT_ONCE = 32, 8
_LAST_NUMBER = 2**32 - 1


def suppression_kernel(work: Suppression) -> Launch:
    boxes, scores, overlap, least, result = work
    (images, classes, length), count = scores.shape, result.shape[2]
    tasks, blocks = images * classes, (count + _BOXES_AT_ONCE - 1) // _BOXES_AT_ONCE
    keys = Region.of(TensorType(INT64, (tasks, length)))
    corners = Region.of(TensorType(FLOAT32, (tasks, blocks * 4 * _BOXES_AT_ONCE)))
    kernel = KernelBuilder([result.buffer, keys.buffer, corners.buffer])
    builder = kernel.builder

    def read(region: Region, *place: Index) -> Value:
        return Point(kernel).value(load(region, place))

    with kernel.count(tasks, kernel.divide(tasks) if varies(tasks) else None) as task:
        image, kind = unflatten(task, [images, classes])

        def own_row(region: Region) -> Value:
            start = index_value(builder, task) * region.shape[1]
            return builder.offset(kernel.pointer(region.buffer), start, region.dtype)

        def write(place: Value, number: Value) -> None:
            Point(kernel).store(load(result, [image, kind, Index(0, {Var(count, place): 1})]), number)

        heap, kept, along = _Heap(builder, own_row(keys)), _KeptBoxes(builder, own_row(corners)), Var(length)
        for span in kernel.spans(Axis(length, _SCORES_AT_ONCE)):
            block = Point(kernel).at(along, span).value(load(scores, [image, kind, Index.of(along)]))
            with builder.when(builder.any(block >= read(least))), kernel.count(span.count) as lane:
                score = read(scores, image, kind, position := span.start + lane)
                heap.append_if(score >= read(least), _key(score, index_value(builder, position)))
        heap.arrange()
        with builder.forever():
            builder.leave_if(heap.size.get().equals(0) | (kept.count.get() >= count))
            number = _LAST_NUMBER - (heap.pop() & _LAST_NUMBER)
            box = [read(boxes, image, Index(0, {Var(length, number): 1}), Index(side)) for side in range(4)]
            with builder.when(~kept.overlap_with(box, read(overlap))):
                write(kept.count.get(), number.to(INT32))
                kept.add(box)
        with builder.loop(kept.count.get(), count) as place:
            write(place, builder.const(-1, INT32))
    return kernel.launch(hint(tasks) * (hint(length) / 2 + hint(count) * 20), work=scores.type.size)


def _key(score: Value, number: Value) -> Value:
    """Greater for a higher score, and among equal scores for the earlier box."""
    bits = score.bits_as(INT32).to(INT64)
    ordered = score.builder.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    return (ordered << 32) | (_LAST_NUMBER - number)


class _Heap:
    """Distinct integers, with the greatest at the root."""

    def __init__(self, builder: Builder, memory: Value) -> None:
        self._builder, self._memory = builder, memory
        self.size = Variable(builder.const(0))

    def __getitem__(self, slot: Value) -> Value:
        return self._builder.load(self._builder.offset(self._memory, slot, INT64), INT64)

    def __setitem__(self, slot: Value, key: Value) -> None:
        self._builder.store(self._builder.offset(self._memory, slot, INT64), key)

    def append_if(self, condition: Value, key: Value) -> None:
        """With no branch: a key that is not wanted is overwritten by the next."""
        self[size := self.size.get()] = key
        self.size.set(size + condition.to(INT64))

    def arrange(self) -> None:
        parents = self.size.get() >> 1
        with self._builder.loop(0, parents) as step:
            self._sift(self[slot := parents - 1 - step], slot)

    def pop(self) -> Value:
        greatest = self[root := self._builder.const(0)]
        self.size.set(last := self.size.get() - 1)
        self._sift(self[last], root)
        return greatest

    def _sift(self, key: Value, slot: Value) -> None:
        builder, hole, size = self._builder, Variable(slot), self.size.get()
        with builder.forever():
            builder.leave_if((left := hole.get() * 2 + 1) >= size)
            right = builder.least(left + 1, size - 1)
            child = builder.where(self[left] < self[right], right, left)
            builder.leave_if((moving := self[child]) < key)
            self[hole.get()] = moving
            hole.set(child)
        self[hole.get()] = key


class _KeptBoxes:
    """In blocks that hold a vector for each coordinate. The spare lanes are empty boxes, which overlap nothing."""

    def __init__(self, builder: Builder, memory: Value) -> None:
        self._builder, self._memory = builder, memory
        self.count = Variable(builder.const(0))

    def _address(self, block: Value, side: int, lane: Value | int = 0) -> Value:
        return self._builder.offset(self._memory, (block * 4 + side) * _BOXES_AT_ONCE + lane, FLOAT32)

    def add(self, box: Sequence[Value]) -> None:
        builder, count = self._builder, self.count.get()
        block, lane = count.quot(_BOXES_AT_ONCE), count.rem(_BOXES_AT_ONCE)
        with builder.when(lane.equals(0)):
            for side in range(4):
                builder.store(self._address(block, side), builder.const(0, FLOAT32, _BOXES_AT_ONCE))
        for side, coordinate in enumerate(box):
            builder.store(self._address(block, side, lane), coordinate)
        self.count.set(count + 1)

    def overlap_with(self, box: Sequence[Value], limit: Value) -> Value:
        builder = self._builder
        found, blocks = Variable(builder.const(False, BOOL)), Variable(builder.const(0))
        with builder.forever():
            builder.leave_if(found.get() | ((block := blocks.get()) * _BOXES_AT_ONCE >= self.count.get()))
            other = [builder.load(self._address(block, side), FLOAT32, _BOXES_AT_ONCE) for side in range(4)]
            height, width = (
                builder.least(box[a + 2], other[a + 2]) - builder.greatest(box[a], other[a]) for a in (0, 1)
            )
            shared = height * width
            ratio = shared / (_area(box) + _area(other) - shared)
            found.set(builder.any((height > 0) & (width > 0) & (ratio > limit)))
            blocks.set(block + 1)
        return found.get()


def _area(box: Sequence[Value]) -> Value:
    return (box[2] - box[0]) * (box[3] - box[1])
