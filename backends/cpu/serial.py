"""Kernels whose steps depend on each other: bounds checks, scatter, running totals and sorting."""

import math

from graphc.ir import BOOL, INT64, Node, is_float, working_dtype

from ..kernels.arithmetic import convert
from ..kernels.formulas import COMBINERS, Apply, Load, load
from ..kernels.nest import Assignment, Body, LoopNest
from ..loops.builder import Variable
from ..loops.index import Index, Lookup, Var, indices, unflatten, variables
from ..loops.ir import Value
from ..memory.regions import Region
from .kernel import Axis, Kernel, Launch
from .point import Point

_SCATTER_COMBINERS = {"add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}
_CHECKED_AT_ONCE = 16


def check_kernel(node: Node, values: Region, report: Region) -> Launch:
    """Returns true at the first index that is out of range, which it leaves in `report`."""
    kernel, size = Kernel([report.buffer], BOOL), node.attrs.size
    builder, flat = kernel.builder, Var(node.size)
    element = load(values, unflatten(Index.of(flat), values.shape))
    least = -size if node.attrs.negative and node.dtype.kind == "i" else 0
    for span in Axis(flat, _CHECKED_AT_ONCE).spans(kernel):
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
    launch = kernel.launch()
    launch.check = node
    return launch


def scatter_nest(node: Node, result: Region, updates: Region, index_regions: list[Region]) -> LoopNest:
    """Updates `result`, which holds the operand already."""
    axis, loops = node.attrs.axis, variables(updates.shape)
    after = len(loops) - (node.ndim - axis - len(index_regions))
    picked = []
    for region, size in zip(index_regions, node.shape[axis:]):
        own = zip(loops[after - len(region.shape) : after], region.shape)
        picked.append(Index.of(Lookup(size, load(region, [Index.of(var) if n > 1 else Index() for var, n in own]))))
    place = [*indices(loops[:axis]), *picked, *indices(loops[after:])]
    value = update = load(updates, indices(loops))
    if combiner := _SCATTER_COMBINERS.get(node.attrs.mode):
        value = Apply(node.dtype, combiner, (load(result, place), update))  # type: ignore[assignment]
    return LoopNest(loops[:after], [Body([Assignment(load(result, place), value)], kept=loops[after:])], in_order=True)


def running_nest(node: Node, result: Region, source: Region) -> LoopNest:
    loops = variables(node.shape)
    along = loops[node.attrs.axis]
    step = Assignment(load(result, indices(loops)), load(source, indices(loops)), COMBINERS[node.op], running=True)
    return LoopNest([var for var in loops if var is not along], [Body([step], reduced=[along])])


def argsort_kernel(node: Node, result: Region, source: Region) -> Launch:
    """A bottom-up merge sort of each row's positions, back and forth between the result and a spare buffer."""
    spare = Region.of(node.tensor_type)
    kernel = Kernel([result.buffer, spare.buffer])
    builder, axis, length = kernel.builder, node.attrs.axis, node.shape[node.attrs.axis]
    shape = [1 if a == axis else size for a, size in enumerate(node.shape)]
    rows, passes = math.prod(shape), (length - 1).bit_length()
    with kernel.count(rows, kernel.share(rows, node.size * passes * 10)) as row:
        place = unflatten(row, shape)

        def element(region: Region, position: Value) -> Load:
            return load(region, [*place[:axis], Index.of(Var(length, position)), *place[axis + 1 :]])

        def read(region: Region, position: Value) -> Value:
            return Point(kernel).value(element(region, position))

        def merge(old: Region, new: Region, width: Value) -> None:
            with builder.loop(0, builder.const(length - 1) // (2 * width) + 1) as run:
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
    return kernel.launch()


def _sorts_before(a: Value, b: Value) -> Value:
    a, b = (convert(x, working_dtype(x.dtype)) for x in (a, b))
    return (a < b) | (b.differs(b) & a.equals(a)) if is_float(a.dtype) else a < b
