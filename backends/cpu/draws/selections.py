"""Draws whose values depend on each other: orders, samples, and rows that have a fixed total."""

import numpy as np

from graphc.ir import FLOAT64, INT64
from graphc.ops.bit_generators import WORD

from ...loops.builder import Variable
from ...loops.ir import Value
from .samplers import mask_over, sampler, up_to
from .stream import Array, Stream, either

SHUFFLED_SHARE = 50
"""NumPy takes a larger share of a large population by shuffling it."""
_LARGE_POPULATION = 10_000
_SMALL_ALPHA = 0.1
_EMPTY = -1
_HAS_LEGACY_MULTINOMIAL = np.lib.NumpyVersion(np.__version__) >= "2.5.0rc1"
"""Before that, `RandomState` makes it of `Generator`'s binomials."""


def _shuffle(stream: Stream, items: Array, count: Value, steps: Value) -> None:
    """The first steps of Fisher and Yates's method, from the end."""
    with stream.builder.loop(0, steps) as step:
        last = count - 1 - step
        other = _up_to(stream, last)
        items[last], items[other] = items[other], items[last]


def _up_to(stream: Stream, last: Value) -> Value:
    return up_to(stream, last.to(WORD)).to(INT64)


def _count_up(items: Array, count: Value) -> None:
    with count.builder.loop(0, count) as position:
        items[position] = position


def permutation(stream: Stream, row: Array, count: Value) -> None:
    """A number that is rejected swaps the last item with itself, since no branch on it could be predicted."""
    builder, remaining = stream.builder, Variable(count - 1)
    _count_up(row, count)
    with builder.forever():
        builder.leave_if((last := remaining.get()) <= 0)
        mask = mask_over(last)
        with builder.forever():
            last = remaining.get()
            drawn = either(
                mask < 2**32,
                lambda: stream.uint32().to(INT64) & mask,
                lambda: stream.numpy("interval", last, result=INT64),
            )
            other = builder.least(drawn, last)
            row[last], row[other] = row[other], row[last]
            remaining.set(last - (drawn <= last).to(INT64))
            builder.leave_if(remaining.get() <= mask >> 1)


def sample(stream: Stream, picked: Array, count: Value, population: Value, room: Array) -> None:
    builder = stream.builder
    with builder.when((population > _LARGE_POPULATION) & (count > population.quot(SHUFFLED_SHARE))):
        _count_up(room, population)
        _shuffle(stream, room, population, builder.least(count, population - 1))
        with builder.loop(0, count) as position:
            picked[position] = room[population - count + position]
    with builder.otherwise():  # Floyd's method, with a hash table of what has been picked
        slots = 2 * count + 1
        with builder.loop(0, slots) as slot:
            room[slot] = _EMPTY
        with builder.loop(0, count) as position:
            last = population - count + position
            slot = _slot_of(room, slots, drawn := _up_to(stream, last))
            picked[position] = new = builder.where(room[slot].equals(_EMPTY), drawn, last)
            room[_slot_of(room, slots, new)] = new
        _shuffle(stream, picked, count, count - 1)


def _slot_of(table: Array, slots: Value, key: Value) -> Value:
    builder = key.builder
    slot = Variable((key * 0x9E3779B1).rem(slots))
    with builder.forever():
        found = table[slot.get()]
        builder.leave_if(found.equals(_EMPTY) | found.equals(key))
        slot.set(builder.where((slot.get() + 1).equals(slots), 0, slot.get() + 1))
    return slot.get()


def _accumulate(weights: Array, count: Value, totals: Array) -> Value:
    """Leaves running totals that end in 1, and gives what they ended in."""
    builder = count.builder
    total = Variable(builder.const(0.0, FLOAT64))
    with builder.loop(0, count) as position:
        totals[position] = running = total.get() + weights[position]
        total.set(running)
    with builder.loop(0, count) as position:
        totals[position] = totals[position] / total.get()
    return total.get()


def _first_above(totals: Array, count: Value, level: Value) -> Value:
    builder = count.builder
    low, left = Variable(builder.const(0)), Variable(count)
    with builder.forever():
        builder.leave_if((length := left.get()) <= 1)
        start, half = low.get(), length >> 1
        low.set(builder.where(totals[start + half - 1] <= level, start + half, start))
        left.set(length - half)
    return low.get()


def weighted(stream: Stream, picked: Array, count: Value, weights: Array, population: Value, room: Array) -> None:
    _accumulate(weights, population, room)
    with stream.builder.loop(0, count) as position:
        picked[position] = _first_above(room, population, stream.double())


def weighted_sample(
    stream: Stream, picked: Array, count: Value, weights: Array, population: Value, room: Array
) -> None:
    """Each round draws as many as are missing, from those that earlier rounds have left, and keeps the new ones."""
    builder, left = stream.builder, room.after(population)
    found = Variable(builder.const(0))
    with builder.loop(0, population) as position:
        left[position] = weights[position]
    with builder.forever():
        builder.leave_if((before := found.get()).equals(count))
        _accumulate(left, population, room)
        with builder.loop(before, count):
            position = _first_above(room, population, stream.double())
            with builder.when((left[position] > 0.0) | found.get().equals(before)):
                picked[found.get()], left[position] = position, 0.0
                found.set(found.get() + 1)


def multinomial(stream: Stream, row: Array, count: Value, trials: Value, chances: Array) -> None:
    builder = stream.builder
    binomial = sampler(stream if _HAS_LEGACY_MULTINOMIAL else stream.modern(), "binomial", INT64)
    left, rest = Variable(trials), Variable(builder.const(1.0, FLOAT64))
    with builder.loop(0, count) as position:
        is_drawn = (position < count - 1) & ((left.get() > 0) | position.equals(0))
        chance, before = chances[position], left.get()
        row[position] = taken = either(is_drawn, lambda: binomial(before, chance / rest.get()), lambda: before)
        left.set(before - taken)
        rest.set(rest.get() - chance)


def dirichlet(stream: Stream, row: Array, count: Value, alpha: Array) -> None:
    builder = stream.builder
    is_small = Variable(builder.const(not stream.legacy, bool))
    with builder.loop(0, count) as position:
        is_small.set(is_small.get() & (alpha[position] < _SMALL_ALPHA))
    with builder.when(is_small.get()):
        _broken_stick(stream, row, count, alpha)
    with builder.otherwise():
        gamma, total = sampler(stream, "standard_gamma", FLOAT64), Variable(builder.const(0.0, FLOAT64))
        with builder.loop(0, count) as position:
            row[position] = part = gamma(alpha[position])
            total.set(total.get() + part)
        with builder.loop(0, count) as position:
            row[position] = row[position] * (1.0 / total.get())


def _broken_stick(stream: Stream, row: Array, count: Value, alpha: Array) -> None:
    """For parameters whose gammas might all underflow. Each place first holds the sum of the parameters after it."""
    builder, zero = stream.builder, stream.builder.const(0.0, FLOAT64)
    later = Variable(zero)
    with builder.loop(0, count) as step:
        row[count - 1 - step] = later.get()
        later.set(later.get() + alpha[count - 1 - step])
    is_going, rest = Variable(later.get() > 0.0), Variable((later.get() > 0.0).to(FLOAT64))
    with builder.loop(0, count - 1) as position:
        after = row[position]
        share = either(
            is_going.get(), lambda: stream.numpy("beta", alpha[position], after, result=FLOAT64), lambda: zero
        )
        row[position] = rest.get() * share
        rest.set(rest.get() * (1.0 - share))
        is_going.set(is_going.get() & after.differs(0.0))
    with builder.when(count > 0):
        row[count - 1] = rest.get()
