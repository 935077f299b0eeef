"""Native code that tells whether intervals of memory meet, by sorting them."""

from graphc.ir import BOOL, INT64

from ...loops.builder import Variable
from ...loops.ir import POINTER, Value

INTERVAL_WORDS = 2


class Intervals:
    """`count` intervals in scratch memory. Each is its start, and twice its stop, plus one if it is marked."""

    def __init__(self, scratch: Value, count: Value) -> None:
        self._builder, self._scratch, self._count = scratch.builder, scratch.bits_as(POINTER), count

    def put(self, position: Value, start: Value, stop: Value, marked: Value) -> None:
        self._store(position, [start, 2 * stop + marked.to(INT64)])

    def meet(self) -> Value:
        """Whether a marked interval meets any other."""
        builder = self._builder
        self._sort()
        found = Variable(builder.const(False, BOOL))
        end_of_any, end_of_marked = Variable(builder.const(0)), Variable(builder.const(0))
        with builder.loop(0, self._count) as position:
            start, packed = self._load(position)
            stop, marked = packed.quot(2), (packed & 1).equals(1)
            found.set(found.get() | (start < builder.where(marked, end_of_any.get(), end_of_marked.get())))
            end_of_any.set(builder.greatest(end_of_any.get(), stop))
            end_of_marked.set(builder.greatest(end_of_marked.get(), builder.where(marked, stop, 0)))
        return found.get()

    def _sort(self) -> None:
        """Shell's sort, which for a few intervals is one pass of insertion."""
        builder, gaps = self._builder, Variable(self._count)
        with builder.forever():
            gaps.set(gap := builder.greatest((gaps.get() * 5).quot(16), 1))
            with builder.loop(gap, self._count) as position:
                interval, holes = self._load(position), Variable(position)
                with builder.forever():
                    builder.leave_if((hole := holes.get()) < gap)
                    earlier = self._load(hole - gap)
                    builder.leave_if(earlier[0] <= interval[0])
                    self._store(hole, earlier)
                    holes.set(hole - gap)
                self._store(holes.get(), interval)
            builder.leave_if(gap.equals(1))

    def _word(self, position: Value, number: int) -> Value:
        return self._builder.offset(self._scratch, position * INTERVAL_WORDS + number, INT64)

    def _load(self, position: Value) -> list[Value]:
        return [self._builder.load(self._word(position, number), INT64) for number in range(INTERVAL_WORDS)]

    def _store(self, position: Value, words: list[Value]) -> None:
        for number, word in enumerate(words):
            self._builder.store(self._word(position, number), word)
