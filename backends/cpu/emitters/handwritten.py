"""Kernels with fixed loops, and so with no schedule: bounds checks, compaction, and the zeros of a halo."""

from dataclasses import replace

from graphc.ir import BOOL, INT32, INT64
from graphc.ir.sizes import hint, is_open

from ...kernels.formulas import Number, load
from ...kernels.serial import BoundsCheck, TruePositions
from ...loops.builder import Variable
from ...loops.index import Index, Var, unflatten
from ...loops.index_values import index_value
from ...loops.ir import PARTITIONED_LANES, Value
from ...memory.regions import Region
from ...memory.steps import Launch
from ..schedules import Axis
from .kernel import KernelBuilder, Span
from .point import Point

_CHECKED_AT_ONCE = 16
_ZEROED_AT_ONCE = _TESTED_AT_ONCE = 32


def check_kernel(check: BoundsCheck, report: Region) -> Launch:
    """Returns true at the first index that is out of range, which it leaves in `report`."""
    node, values = check
    kernel, size = KernelBuilder([report.buffer], BOOL), node.attrs.size
    builder, flat = kernel.builder, Var(node.size)
    element = load(values, unflatten(Index.of(flat), values.shape))
    least = -size if node.attrs.negative and node.dtype.kind == "i" else 0
    for span in kernel.spans(Axis(flat.extent, _CHECKED_AT_ONCE)):
        index = Point(kernel).at(flat, span).value(element).to(INT64)
        bad = (index < least) | (index >= size)
        if is_open(span.count):
            bad &= builder.lane_numbers(bad.lanes) < span.count
        elif bad.lanes > span.count:
            bad &= builder.const([lane < span.count for lane in range(bad.lanes)], BOOL)
        if index.lanes == 1:
            with builder.when(bad, unlikely=True):
                builder.store(kernel.pointer(report.buffer), index)
                builder.finish(True)
            continue
        with builder.when(builder.any(bad), unlikely=True), builder.loop(0, index.lanes) as lane:
            found = builder.extract(index, lane)
            with builder.when((found < least) | (found >= size)):
                builder.store(kernel.pointer(report.buffer), found)
                builder.finish(True)
    builder.finish(False)
    return replace(kernel.launch(), check=node)


def halo_kernel(image: Region) -> Launch:
    """Zeroes the border. Each line of the padded image is a task, for the thread that writes its inside."""
    (top, _), (left, right) = image.halo
    whole, kernel = image.padded(image.halo), KernelBuilder([image.buffer])
    batch, channels, height, width = whole.shape
    flat = whole._replace(shape=(batch * height, width * channels), strides=(width * channels, 1))

    def zero(line: Index, start: int, count: int) -> None:
        along = Var(count * channels)
        for span in kernel.spans(Axis(along.extent, _ZEROED_AT_ONCE)):
            point = Point(kernel).at(along, span)
            point.store(load(flat, [line, Index.of(along) + start * channels]), point.value(Number(image.dtype, 0)))

    with kernel.count(batch * height, kernel.divide(batch * height)) as line:
        row = index_value(kernel.builder, unflatten(line, [batch, height])[1] - top)
        with kernel.builder.when((row >= 0) & (row < image.shape[2])):
            zero(line, 0, left)
            zero(line, width - right, right)
        with kernel.builder.otherwise():
            zero(line, 0, width)
    return kernel.launch()


def true_positions_kernel(compaction: TruePositions) -> Launch:
    """Passes over a block that is all false with one test. In any other, no branch depends on an element."""
    mask, result = compaction
    kernel, along = KernelBuilder([result.buffer]), Var(mask.shape[0])
    builder, (size,) = kernel.builder, result.shape
    found, overflow = Variable(builder.const(0)), builder.scratch(INT64.itemsize)

    def slot(number: Value) -> Value:
        return Point(kernel).address(result.buffer, result.locate([Index(0, {Var(size, number): 1})]), INT64)

    def read(span: Span) -> Value:
        return builder.splat(Point(kernel).at(along, span).value(load(mask, [Index.of(along)])), span.lanes)

    def one_by_one(span: Span) -> None:
        with kernel.count(span.count) as lane:
            position, number = span.start + lane, found.get()
            builder.store(builder.where(number < size, slot(number), overflow), index_value(builder, position))
            found.set(number + read(Span(position)).to(INT64))

    def in_vectors(span: Span) -> None:
        """Each is stored whole, and the next overwrites its lanes that were false."""
        for start in (span.start + step for step in range(0, span.count, PARTITIONED_LANES)):
            chosen, number = read(Span(start, PARTITIONED_LANES, PARTITIONED_LANES)), found.get()
            lanes = builder.partition(builder.lane_numbers(PARTITIONED_LANES, INT32), ~chosen)
            builder.store(slot(number), lanes.to(INT64) + index_value(builder, start))
            found.set(number + builder.count(chosen))

    for span in kernel.spans(Axis(along.extent, _TESTED_AT_ONCE)):
        with builder.when(builder.any(read(span))):
            with builder.when(found.get() >= size):
                builder.finish()
            if is_open(span.count) or span.count < _TESTED_AT_ONCE or result.strides != (1,):
                one_by_one(span)
                continue
            with builder.when(found.get() + span.count <= size):
                in_vectors(span)
            with builder.otherwise():
                one_by_one(span)
    with builder.loop(found.get(), size) as number:
        builder.store(slot(number), builder.const(0))
    return kernel.launch(hint(along.extent) / 8 + hint(size), work=along.extent)
