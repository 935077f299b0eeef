"""Times calls against each other, and tells a difference from noise."""

import math
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

Call: TypeAlias = Callable[[], object]

BUILDS = 3
"""Equal code runs a few percent faster or slower by where its memory happens to lie, so each side is built so often."""
_LEAST_DIFFERENCE = 0.02
_ROUNDS, _LEAST_ROUNDS, _ROUND_SECONDS, _MOST_SECONDS = 10, 3, 0.02, 5
_DEVIATIONS = 2.58  # 99%


class Comparison(NamedTuple):
    ratio: float
    """The second's time over the first's: the median of the rounds."""
    low: float
    high: float
    """What the ratio lies between. That covers its 99% confidence interval, and the medians of all builds."""
    seconds: tuple[float, float]

    @property
    def is_beyond_noise(self) -> bool:
        return self.low > 1 + _LEAST_DIFFERENCE or self.high < 1 / (1 + _LEAST_DIFFERENCE)


def seconds_of(call: Call, budget: float) -> float:
    count = max(int(budget / (timeit.timeit(call, number=2) / 2)), 1)
    return timeit.timeit(call, number=count) / count


def compare(first: Sequence[Call], second: Sequence[Call]) -> Comparison:
    """Takes several builds of each. They take turns, and so does the one that goes first."""
    rounds: list[list[tuple[float, float]]] = []
    stop = time.perf_counter() + _MOST_SECONDS
    while len(rounds) < _LEAST_ROUNDS or (len(rounds) < _ROUNDS and time.perf_counter() < stop):
        step = -1 if len(rounds) % 2 else 1
        pairs = ([seconds_of(call, _ROUND_SECONDS) for call in pair[::step]][::step] for pair in zip(first, second))
        rounds.append([(a, b) for a, b in pairs])
    ratios = sorted(b / a for each in rounds for a, b in each)
    by_build = [statistics.median(b / a for a, b in build) for build in zip(*rounds)]
    rank = max(int((len(ratios) - _DEVIATIONS * math.sqrt(len(ratios))) / 2), 0)  # of the sign test
    a, b = (statistics.median(pair[side] for each in rounds for pair in each) for side in (0, 1))
    return Comparison(statistics.median(ratios), min(ratios[rank], *by_build), max(ratios[~rank], *by_build), (a, b))
