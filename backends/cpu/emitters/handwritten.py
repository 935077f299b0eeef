"""Kernels with fixed loops, and so with no schedule: bounds checks, sorting, and the zeros of a halo."""

import math
from dataclasses import replace

from graphc.ir import BOOL, INT64, is_float, working_dtype
from graphc.target import Target

from ...kernels.arithmetic import convert
from ...kernels.formulas import Load, Number, load
from ...kernels.serial import Argsort, BoundsCheck
from ...loops.builder import Variable
from ...loops.index import Index, Var, unflatten
from ...loops.ir import Value
from ...memory.regions import Region
from ...memory.steps import Launch
from ..schedules import Axis
from .kernel import KernelBuilder
from .point import Point, index_value

_CHECKED_AT_ONCE = 16
_ZEROED_AT_ONCE = 32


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
        if bad.lanes > span.count:
            bad &= builder.const([lane < span.count for lane in range(bad.lanes)], BOOL)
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


def argsort_kernel(sort: Argsort, target: Target) -> Launch:
    """A bottom-up merge sort of each row's positions, back and forth between the result and a spare buffer."""
    source, result, axis = sort
    spare = Region.of(result.type)
    kernel = KernelBuilder([result.buffer, spare.buffer])
    builder, length = kernel.builder, source.shape[axis]
    shape = [1 if a == axis else size for a, size in enumerate(source.shape)]
    rows, passes = math.prod(shape), (length - 1).bit_length()
    cycles = rows * length * passes * 10
    with kernel.count(
        rows, kernel.divide(rows) if rows > 1 and cycles >= target.costs.divisible_kernel else None
    ) as row:
        place = unflatten(row, shape)

        def element(region: Region, position: Value) -> Load:
            return load(region, [*place[:axis], Index.of(Var(length, position)), *place[axis + 1 :]])

        def read(region: Region, position: Value) -> Value:
            return Point(kernel).value(element(region, position))

        def merge(old: Region, new: Region, width: Value) -> None:
            with builder.loop(0, builder.const(length - 1).quot(2 * width) + 1) as run:
                start = run * 2 * width
                middle, stop = builder.least(start + width, length), builder.least(start + 2 * width, length)
                left, right = Variable(start), Variable(middle)
                with builder.loop(start, stop) as position:
                    a, b = left.get(), right.get()
                    first, second = read(old, builder.least(a, length - 1)), read(old, builder.least(b, length - 1))
                    takes_right = (a >= middle) | (
                        (b < stop) & _sorts_before(read(source, second), read(source, first))
                    )
                    Point(kernel).store(element(new, position), builder.where(takes_right, second, first))
                    left.set(a + (~takes_right).to(INT64))
                    right.set(b + takes_right.to(INT64))

        with builder.loop(0, length) as position:
            Point(kernel).store(element(result, position), position)
        with builder.loop(0, (passes + 1) // 2) as pair:
            merge(result, spare, builder.const(1) << 2 * pair)
            merge(spare, result, builder.const(2) << 2 * pair)
    return kernel.launch(cycles)


def _sorts_before(a: Value, b: Value) -> Value:
    a, b = (convert(x, working_dtype(x.dtype)) for x in (a, b))
    return (a < b) | (b.differs(b) & a.equals(a)) if is_float(a.dtype) else a < b
