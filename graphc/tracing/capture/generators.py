"""Random generators other than graphc's, whose draws a trace would freeze."""

import pickle
import random
import sys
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


def is_generator(value: object) -> bool:
    return isinstance(value, (*GENERATORS, np.random.BitGenerator)) or hasattr(type(value), "manual_seed")


def shared_generators() -> list[Watched]:
    draws: list[Any] = [random.random, np.random.random]
    generators = filter(None, [*(draw.__self__ for draw in draws), _torch_generator()])
    return [Watched(literal(generator, "a global random generator")) for generator in generators]


def _torch_generator() -> object:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def _state_of(generator: Any) -> bytes:
    """A generator without a state, such as the system's, counts as one that never has the same twice."""
    if isinstance(generator, random.SystemRandom):
        return generator.randbytes(16)
    return generator.get_state().numpy().tobytes() if hasattr(generator, "manual_seed") else pickle.dumps(generator)
