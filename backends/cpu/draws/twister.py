"""MT19937 without a call for each word. NumPy renews the words when they are used up."""

from graphc.ir import FLOAT64, INT64

from ...loops.builder import Variable
from ...loops.ir import Value
from .stream import UINT32, Array, Stream

_KEY_WORDS = 624


class TwisterStream(Stream):
    def uint32(self) -> Value:
        builder, position = self.builder, self._cursor[0]
        with builder.when(position >= _KEY_WORDS, unlikely=True):
            result = Variable(super().uint32())
        with builder.otherwise():
            self._cursor[0] = position + 1
            word = Array(self._state.start, UINT32)[position.to(INT64)]
            word ^= word >> 11
            word ^= (word << 7) & 0x9D2C5680
            word ^= (word << 15) & 0xEFC60000
            result.set(word ^ (word >> 18))
        return result.get()

    def double(self) -> Value:
        upper, lower = ((self.uint32() >> dropped).to(INT64) for dropped in (5, 6))
        return ((upper << 26) | lower).to(FLOAT64) * 2.0**-53


def seed_twister(state: Array, seed: Value) -> None:
    key, word = Array(state.start, UINT32), Variable(seed.to(UINT32))
    with seed.builder.loop(0, _KEY_WORDS) as position:
        key[position] = last = word.get()
        word.set((last ^ (last >> 30)) * 1812433253 + (position + 1).to(UINT32))
    state[_KEY_WORDS // 2] = _KEY_WORDS
