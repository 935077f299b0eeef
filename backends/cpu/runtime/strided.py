"""Native tests of an array's strides, with which the entry picks a program that reads the array where it lies."""

from graphc.ir import BOOL

from ...loops.builder import Variable
from ...loops.ir import Value
from .objects import DATA, Words, axis_of, member, rank_of
from .table import Feed, Layout

_LEAST_ELEMENTS = 1024
"""A smaller array is copied in about the time that a call takes anyway."""


def is_dense(array: Value, layout: Words) -> Value:
    builder, rank = array.builder, layout[Layout.RANK]
    fits = Variable(builder.const(True, BOOL))
    with builder.loop(0, rank) as axis:
        size, stride = axis_of(array, axis)
        fits.set(fits.get() & (stride.equals(layout[axis + rank + len(Layout)]) | (size < 2)))
    return fits.get()


def elements_to_spare(array: Value, layout: Words) -> Value:
    """How many need not be copied. None, if they are few or a stride is no whole number of elements."""
    builder = array.builder
    count, odd = Variable(builder.const(1)), Variable(builder.const(0))
    with builder.loop(0, rank_of(array)) as axis:
        size, stride = axis_of(array, axis)
        count.set(count.get() * size)
        odd.set(odd.get() | builder.where(size < 2, 0, stride & (layout[Layout.ITEMSIZE] - 1)))
    is_worthwhile = (count.get() >= _LEAST_ELEMENTS) & odd.get().equals(0) & ~is_dense(array, layout)
    return builder.where(is_worthwhile, count.get(), 0)


def has_strides(array: Value, feed: Words) -> Value:
    """Whether it lies as the feed's program expects."""
    builder, expected = array.builder, Words(feed[Feed.STRIDES])
    fits = Variable(builder.const(True, BOOL))
    with builder.loop(0, rank_of(array)) as axis:
        (size, stride), own, is_open = axis_of(array, axis), expected[2 * axis], expected[2 * axis + 1].differs(0)
        agrees = stride.equals(own) | (is_open & stride.differs(0) & ((stride ^ own) >= 0))
        fits.set(fits.get() & (agrees | (size < 2)))
    with builder.when(feed[Feed.IS_WRITTEN].differs(0)):
        fits.set(fits.get() & _is_apart(array))
    return fits.get()


def _is_apart(array: Value) -> Value:
    """Whether each stride clears all the shorter ones, so that no two elements share memory."""
    builder = array.builder
    apart = Variable(builder.const(True, BOOL))
    with builder.loop(0, rank_of(array)) as axis:
        (size, stride), reach = axis_of(array, axis), Variable(builder.const(0))
        with builder.loop(0, rank_of(array)) as other:
            count, step = axis_of(array, other)
            is_inside = other.differs(axis) & (_magnitude(step) <= _magnitude(stride))
            reach.set(reach.get() + builder.where(is_inside, (count - 1) * _magnitude(step), 0))
        apart.set(apart.get() & ((_magnitude(stride) > reach.get()) | (size < 2)))
    return apart.get()


def _magnitude(value: Value) -> Value:
    return value.builder.greatest(value, 0 - value)


def bind_strides(array: Value, feed: Words, sizes: Words) -> Value:
    """Puts its open strides in the size table, and gives the address of its lowest element."""
    builder, expected = array.builder, Words(feed[Feed.STRIDES])
    lowest = Variable(member(array, DATA))
    with builder.loop(0, rank_of(array)) as axis:
        size, stride = axis_of(array, axis)
        lowest.set(lowest.get() + builder.least((size - 1) * stride, 0))
        with builder.when((word := expected[2 * axis + 1]).differs(0)):
            sizes[word] = builder.where(size < 2, 1, _magnitude(stride).quot(_magnitude(expected[2 * axis])))
    return lowest.get()
