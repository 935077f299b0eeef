"""Sorts the values of a row, or selects those of some ranks."""

from collections.abc import Callable

from graphc.ir import BOOL, is_float

from ....loops.builder import Variable
from ....loops.ir import PARTITIONED_LANES, Value
from .keys import exact_key, key_of, nan_key, value_of
from .quicksort import Keys
from .rows import Row, in_vectors

_FEW_RANKS = 32


def sort_values(source: Row, result: Row, keys: Keys) -> None:
    _sort(source, keys, None)
    for position, lanes in in_vectors(keys.builder, source.length, keys.lanes):
        result.write(position, value_of(keys.read(position, lanes), result.dtype))


def select_values(source: Row, ranks: Row, result: Row, keys: Keys) -> None:
    builder = keys.builder

    def rank(number: Value) -> Value:
        return builder.least(builder.greatest(ranks.read(number), 0), source.length - 1)

    lowest, highest = Variable(builder.const(source.length)), Variable(builder.const(0))
    with builder.loop(0, ranks.length) as number:
        lowest.set(builder.least(lowest.get(), at := rank(number)))
        highest.set(builder.greatest(highest.get(), at))

    def is_wanted(start: Value, stop: Value) -> Value:
        found = Variable((start <= highest.get()) & (stop > lowest.get()))
        with builder.when(found.get() & (builder.const(ranks.length) <= _FEW_RANKS)):
            found.set(False)
            with builder.loop(0, ranks.length) as number:
                found.set(found.get() | (((at := rank(number)) >= start) & (at < stop)))
        return found.get()

    _sort(source, keys, is_wanted)
    with builder.loop(0, ranks.length) as number:
        result.write(number, value_of(keys.read(rank(number)), result.dtype))


def _sort(source: Row, keys: Keys, is_wanted: Callable[[Value, Value], Value] | None) -> None:
    builder, has_lost_bits = keys.builder, Variable(keys.builder.const(False, BOOL))
    for position, lanes in in_vectors(builder, source.length, keys.lanes):
        x = source.read(position, lanes)
        keys.write(position, key_of(x))
        if is_float(x.dtype):
            has_lost_bits.set(has_lost_bits.get() | builder.any(key_of(x).differs(exact_key(x))))
    keys.sort(is_wanted=is_wanted)
    if is_float(source.dtype):
        with builder.when(has_lost_bits.get(), unlikely=True):
            _restore_zeros_and_nans(source, keys)


def _restore_zeros_and_nans(source: Row, keys: Keys) -> None:
    """Gives them their own bits, in the order in which they came, as a stable sort does."""
    builder = keys.builder
    with builder.loop(0, 2) as kind:
        shared = (kind * nan_key(source.dtype)).to(keys.dtype)
        lesser, end = Variable(builder.const(0)), Variable(keys.spare)
        for position, lanes in in_vectors(builder, source.length, min(keys.lanes, PARTITIONED_LANES)):
            key = key_of(x := source.read(position, lanes))
            keys.write(end.get(), builder.partition(exact_key(x), key.differs(shared)))
            end.set(end.get() + lanes - builder.count(key.differs(shared)))
            lesser.set(lesser.get() + builder.count(key < shared))
        distance = lesser.get() - keys.spare
        with builder.loop(keys.spare, end.get()) as position:
            keys.write(position + distance, keys.read(position))
