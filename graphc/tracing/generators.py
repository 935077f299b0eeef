"""Random generators other than graphc's, whose draws a trace would freeze."""

import pickle
import random
from typing import Any

import numpy as np

from .places import Place, literal

GENERATORS = np.random.Generator, np.random.RandomState, random.Random
DRAW_ADVICE = "would give the same numbers at every call; use graphc.random, or pass the numbers in as an argument"


class Watched:
    """A generator, and its state when tracing began."""

    def __init__(self, place: Place) -> None:
        self.place, self._state = place, _state_of(place.value)

    @property
    def drawn_from(self) -> bool:
        return _state_of(self.place.value) != self._state


def shared_generators() -> list[Watched]:
    draws: list[Any] = [random.random, np.random.random]
    return [Watched(literal(draw.__self__, "a global random generator")) for draw in draws]


def _state_of(generator: Any) -> bytes:
    """A generator without a state, such as the system's, counts as one that never has the same twice."""
    return generator.randbytes(16) if isinstance(generator, random.SystemRandom) else pickle.dumps(generator)
