"""The stable order of a row, or one end of it, by sorting words that hold a key above a position."""

import numpy as np

from graphc.ir import BOOL, INT32, INT64, DType
from graphc.ir.sizes import Dim, is_open

from ....loops.builder import Variable
from ....loops.ir import Value
from .keys import key_of
from .quicksort import Keys
from .rows import Row, in_vectors

_WORD_BITS = 63  # below the sign


def word_dtype(dtype: DType, length: Dim) -> DType:
    return INT32 if _fits(dtype, length, INT32) else INT64


def _fits(dtype: DType, length: Dim, word: DType) -> bool:
    return not is_open(length) and 8 * dtype.itemsize + (length - 1).bit_length() < 8 * word.itemsize


def sort_positions(source: Row, result: Row, words: Keys, last: bool | None) -> None:
    builder = words.builder
    first = builder.const(source.length - result.length if last else 0)
    stop = first + result.length
    if _fits(source.dtype, source.length, words.dtype):
        bits = builder.const((source.length - 1).bit_length())
        for position, lanes in in_vectors(builder, source.length, words.lanes):
            words.write(position, _word(key_of(source.read(position, lanes)).to(words.dtype), position, bits))
        words.sort(is_wanted=None if last is None else lambda a, b: (a < stop) & (b > first))
    else:
        bits = _bit_length(builder.const(source.length - 1))
        _LongKeys(source, words, bits).sort(None if last is None else (first, stop))
    mask = ((builder.const(1) << bits) - 1).to(words.dtype)
    for position, lanes in in_vectors(builder, result.length, words.lanes):
        result.write(position, (words.read(first + position, lanes) & mask).to(INT64))


def _word(key: Value, position: Value, bits: Value) -> Value:
    lanes = key.builder.lane_numbers(key.lanes, key.dtype)
    return key << bits.to(key.dtype) | lanes + position.to(key.dtype)


def _bit_length(x: Value) -> Value:
    """Of an unsigned number."""
    builder = x.builder
    if x.op == "const":
        return builder.const(int(x.detail[0]).bit_length())
    length = builder.const(0)
    for step in (32, 16, 8, 4, 2, 1):
        length = length + _shifted(x, length + step).differs(0).to(INT64) * step
    return length + x.differs(0).to(INT64)


def _shifted(x: Value, places: Value) -> Value:
    return (x.bits_as(np.uint64) >> places.bits_as(np.uint64)).bits_as(INT64)


class _LongKeys:
    """Keys that may not fit beside a position. Their leading bits are sorted, and then each run of ties by the next."""

    def __init__(self, source: Row, words: Keys, bits: Value) -> None:
        self._source, self._words, self._bits, self._builder = source, words, bits, words.builder
        self._room = _WORD_BITS - bits
        self._least, greatest = self._extremes()
        self._excess = self._builder.greatest(_bit_length(greatest - self._least) - self._room, 0)

    def _extremes(self) -> tuple[Value, Value]:
        builder, limits, width = self._builder, np.iinfo(INT64), self._words.lanes
        least, greatest = (Variable(builder.const(limit, INT64, width)) for limit in (limits.max, limits.min))
        for position, lanes in in_vectors(builder, self._source.length, width):
            key = key_of(self._source.read(position, lanes)).to(INT64)
            least.set(builder.least(least.get(), key))
            greatest.set(builder.greatest(greatest.get(), key))
        low, high, step = least.get(), greatest.get(), width
        while step := step // 2:
            others = [lane ^ step for lane in range(width)]
            low = builder.least(low, builder.shuffle(low, low, others))
            high = builder.greatest(high, builder.shuffle(high, high, others))
        return builder.extract(low, 0), builder.extract(high, 0)

    def _leading(self, position: Value, dropped: Value, lanes: int = 1) -> Value:
        return _shifted(key_of(self._source.read(position, lanes)).to(INT64) - self._least, dropped)

    def _position_in(self, word: Value) -> Value:
        return word & (self._builder.const(1) << self._bits) - 1

    def sort(self, wanted: tuple[Value, Value] | None) -> None:
        builder = self._builder
        zero, length = builder.const(0), builder.const(self._source.length)
        # A neighbour on each side shows whether a run of ties reaches out of what is wanted. If so, all is sorted.
        low = Variable(builder.greatest(wanted[0] - 1, 0) if wanted else zero)
        high = Variable(builder.least(wanted[1] + 1, length) if wanted else length)
        with builder.forever():
            for position, lanes in in_vectors(builder, self._source.length, self._words.lanes):
                self._words.write(position, _word(self._leading(position, self._excess, lanes), position, self._bits))
            builder.leave_if(self._sort_between(low.get(), high.get(), selects=wanted is not None))
            low.set(0)
            high.set(length)

    def _sort_between(self, low: Value, high: Value, *, selects: bool) -> Value:
        """Whether it could. The sort is written once, and the loop around it finds its next run."""
        builder, length = self._builder, self._builder.const(self._source.length)
        start, stop = Variable(builder.const(0)), Variable(length)
        cursor, dropped, could = Variable(low), Variable(self._excess), Variable(builder.const(True, BOOL))
        with builder.forever():
            self._words.sort((start.get(), stop.get()), (lambda a, b: (a < high) & (b > low)) if selects else None)
            with builder.forever():
                builder.leave_if(dropped.get().equals(0))
                following = builder.greatest(dropped.get() - self._room, 0)
                first, last = self._next_run(cursor.get(), high, dropped.get())
                with builder.when(first >= high - 1):
                    cursor.set(low)
                    dropped.set(following)
                with builder.otherwise():
                    if selects:
                        could.set(~((first.equals(low) & (low > 0)) | (last.equals(high) & (high < length))))
                        builder.leave_if(~could.get())
                    start.set(first)
                    stop.set(last)
                    cursor.set(last)
                    builder.leave_if(self._repack(first, last, following))
            builder.leave_if(dropped.get().equals(0) | ~could.get())
        return could.get()

    def _next_run(self, start: Value, stop: Value, dropped: Value) -> tuple[Value, Value]:
        """The first run of words that agree in their keys. If there is none, it starts at the last word or later."""
        builder, words = self._builder, self._words
        first = Variable(start)
        with builder.forever():
            builder.leave_if((position := first.get()) >= stop - 1)
            builder.leave_if(((words.read(position) ^ words.read(position + 1)) >> self._bits).equals(0))
            first.set(position + 1)
        last = Variable(first.get() + 1)
        with builder.when(last.get() < stop):
            # Words from different runs of an earlier round may agree by chance.
            leading = self._leading(self._position_in(words.read(first.get())), dropped)
            with builder.forever():
                builder.leave_if((position := last.get()) >= stop)
                builder.leave_if(self._leading(self._position_in(words.read(position)), dropped).differs(leading))
                last.set(position + 1)
        return first.get(), last.get()

    def _repack(self, start: Value, stop: Value, dropped: Value) -> Value:
        """Gives the words the next bits of their keys, and tells whether that leaves them out of order."""
        builder = self._builder
        previous, is_unsorted = Variable(builder.const(0)), Variable(builder.const(False, BOOL))
        with builder.loop(start, stop) as place:
            position = self._position_in(self._words.read(place))
            word = _word(self._leading(position, dropped), position, self._bits) & 2**_WORD_BITS - 1
            self._words.write(place, word)
            is_unsorted.set(is_unsorted.get() | (word < previous.get()))
            previous.set(word)
        return is_unsorted.get()
