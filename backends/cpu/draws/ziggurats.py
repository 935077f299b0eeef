"""The quick case of NumPy's ziggurats: 99 draws in 100 are some bits of one word, times the width of a layer.

The tables are measured from the installed NumPy, by handing it chosen words. A layer that does not behave so is left
to NumPy altogether.
"""

from dataclasses import dataclass

import numpy as np

from graphc.ir import Array
from graphc.locks import cached_property
from graphc.ops.bit_generators import WORD, generator_at

LAYERS = 256
_MARGIN = 1 - 2**-20


@dataclass
class Ziggurat:
    method: str
    layer: int
    """The lowest bit of the word that picks the layer; likewise the next two."""
    sign: int | None
    place: int
    place_bits: int

    @cached_property
    def table(self) -> Array:
        """The bits of each layer's unit, and then the place in each below which a draw is accepted at once."""
        generator, (state,) = generator_at("SFC64", np.zeros(5, WORD))
        draw = getattr(generator, self.method)

        def drawn(layer: int, place: int, sign: int = 0) -> float:
            """SFC64 gives the sum of its first two words and its counter."""
            state[:4] = layer << self.layer | sign << (self.sign or 0) | place << self.place, 0, 0, 0
            return draw()

        def bound(layer: int) -> int:
            place = int(min(units[layer - 1] / units[layer], 1) * _MARGIN * 2**self.place_bits)
            sign = int(self.sign is not None)
            return place if drawn(layer, place, sign) == (-1) ** sign * place * units[layer] and state[3] == 1 else 0

        units = [drawn(layer, 1) for layer in range(LAYERS)]
        return np.concatenate([np.array(units).view(WORD), np.array(list(map(bound, range(LAYERS))), WORD)])


ZIGGURATS = {
    ziggurat.method: ziggurat
    for ziggurat in (Ziggurat("standard_normal", 0, 8, 9, 52), Ziggurat("standard_exponential", 3, None, 11, 53))
}
