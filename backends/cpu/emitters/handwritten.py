"""Kernels with fixed loops, and so with no schedule: bounds checks, and the zeros of a halo."""

from dataclasses import replace

from graphc.ir import BOOL, INT64

from ...kernels.formulas import Number, load
from ...kernels.serial import BoundsCheck
from ...loops.index import Index, Var, unflatten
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
