"""PCG64, the default generator, in registers. Its state goes to memory only for a call of NumPy's."""

from collections.abc import Callable
from typing import TypeAlias

from graphc import ir
from graphc.ir import FLOAT64, INT64, DType
from graphc.ops.bit_generators import WORD

from ...loops.builder import Variable
from ...loops.ir import VOID, Value
from .stream import UINT32, Array, Stream
from .ziggurats import LAYERS, ZIGGURATS

_Wide: TypeAlias = tuple[Value, Value]
"""The low word and the high one."""

_MULTIPLIER = 0x4385DF649FCCF645, 0x2360ED051FC65DA4


def _sum(a: _Wide, b: _Wide) -> _Wide:
    low = a[0] + b[0]
    return low, a[1] + b[1] + (low < b[0]).to(WORD)


def _step(state: _Wide, increment: _Wide) -> _Wide:
    (low, high), (lower, upper) = state, _MULTIPLIER
    return _sum((low * lower, low.builder.op("mul_high", low, lower) + low * upper + high * lower), increment)


def _output(state: _Wide) -> Value:
    folded, turn = state[0] ^ state[1], state[1] >> 58
    return (folded >> turn) | (folded << (-turn & 63))


def seed_pcg(state: Array, start_high: Value, start_low: Value, stream_high: Value, stream_low: Value) -> None:
    increment = (stream_low << 1) | 1, (stream_high << 1) | (stream_low >> 63)
    state[0] = state[1] = 0
    for position, word in enumerate((*_step(_sum(increment, (start_low, start_high)), increment), *increment), 2):
        state[position] = word


class PcgStream(Stream):
    def __init__(self, before: list[Array], after: list[Array], stored: Callable[[ir.Array], Array]) -> None:
        """`stored` gives the kernel a table."""
        self._stored = stored
        super().__init__("PCG64", before, after)

    def _load(self, state: Array) -> None:
        self._words = [Variable(state[word]) for word in range(self._layout.words)]

    def _store(self, state: Array) -> None:
        for position, word in enumerate(self._words):
            state[position] = word.get()

    def _following(self) -> _Wide:
        low, high, *increment = (word.get() for word in self._words[2:])
        return _step((low, high), (increment[0], increment[1]))

    def _move_to(self, state: _Wide) -> Value:
        self._words[2].set(state[0])
        self._words[3].set(state[1])
        return _output(state)

    def uint32(self) -> Value:
        """The first word has a flag in its lower half, and in the upper what is left of the last 64 bits."""
        builder, kept = self.builder, self._words[0].get()
        with builder.when(kept.to(UINT32).differs(0)):
            result = Variable((kept >> 32).to(UINT32))
            self._words[0].set(kept >> 32 << 32)
        with builder.otherwise():
            result.set((bits := self._move_to(self._following())).to(UINT32))
            self._words[0].set((bits >> 32 << 32) | 1)
        return result.get()

    def double(self) -> Value:
        return (self._move_to(self._following()) >> 11).to(INT64).to(FLOAT64) * 2.0**-53

    def numpy(self, name: str, *arguments: Value | int, result: DType = VOID) -> Value:
        self._store(self._state)
        self._link()
        value = super().numpy(name, *arguments, result=result)
        for position in (0, 2, 3):
            self._words[position].set(self._state[position])
        return value

    def ziggurat(self, name: str) -> Value:
        """Looks at the next word. If it is not well inside a layer, NumPy draws that same word."""
        builder, ziggurat, state = self.builder, ZIGGURATS[name], self._following()
        bits, table = _output(state), self._stored(ziggurat.table)
        layer = ((bits >> ziggurat.layer) & (LAYERS - 1)).to(INT64)
        place = (bits >> ziggurat.place) & (2**ziggurat.place_bits - 1)
        with builder.when(place >= table[layer + LAYERS], unlikely=True):
            result = Variable(super().ziggurat(name))
        with builder.otherwise():
            self._move_to(state)
            value = place.to(INT64).to(FLOAT64) * table[layer].bits_as(FLOAT64)
            result.set(
                value
                if ziggurat.sign is None
                else (value.bits_as(WORD) | (bits >> ziggurat.sign << 63)).bits_as(FLOAT64)
            )
        return result.get()
