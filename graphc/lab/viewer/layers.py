"""A layered layout in linear time, for graphs that would take Graphviz minutes. It leads no edge around a box."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import TypeVar

from .geometry import Point, Rectangle

T = TypeVar("T", bound=Hashable)

_ACROSS, _DOWN = 14, 20
_ROUNDS = 3


def ranks_of(items: Sequence[T], edges: Iterable[tuple[T, T]]) -> dict[T, int]:
    """Each item comes after those that have an edge to it. It lies just above its first reader, as a weight should."""
    tails = defaultdict(list)
    for tail, head in edges:
        tails[head].append(tail)
    rank: dict[T, int] = {}
    for item in items:
        rank[item] = max((rank[tail] + 1 for tail in tails[item]), default=0)
    latest: dict[T, int] = {}
    for item in reversed(items):
        rank[item] = latest.get(item, rank[item])
        for tail in tails[item]:
            latest[tail] = min(latest.get(tail, rank[item]), rank[item] - 1)
    return rank


def in_layers(sizes: dict[T, Point], edges: Sequence[tuple[T, T]]) -> dict[T, Rectangle]:
    """Sweeps down and up, and moves each item towards the mean of its neighbours on the side that it comes from."""
    by_rank: dict[int, list[T]] = defaultdict(list)
    for item, rank in ranks_of(list(sizes), edges).items():
        by_rank[rank].append(item)
    layers = [by_rank[rank] for rank in sorted(by_rank)]
    above: dict[T, list[T]] = defaultdict(list)
    below: dict[T, list[T]] = defaultdict(list)
    for tail, head in edges:
        above[head].append(tail)
        below[tail].append(head)
    centres = dict.fromkeys(sizes, 0.0)
    for order, near in [(layers, above), (layers[::-1], below)] * _ROUNDS:
        for layer in order:
            wanted = {item: fmean([centres[x] for x in near[item] or [item]]) for item in layer}
            centres |= _spread(wanted, sizes)
    placed, top = dict[T, Rectangle](), 0
    for layer in layers:
        placed |= {item: Rectangle(round(centres[item] - sizes[item][0] / 2), top, *sizes[item]) for item in layer}
        top += max(sizes[item][1] for item in layer) + _DOWN
    return placed


def _spread(wanted: dict[T, float], sizes: dict[T, Point]) -> dict[T, float]:
    """The nearest centres at which nothing overlaps: neighbours that collide are pooled, and move as one."""
    offsets: dict[T, float] = {}
    pools: list[tuple[float, int]] = []  # the sum of its members' wanted shifts, and their number
    end = 0
    for item in sorted(wanted, key=wanted.__getitem__):
        offsets[item], end = end + sizes[item][0] / 2, end + sizes[item][0] + _ACROSS
        total, count = wanted[item] - offsets[item], 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            other_total, other_count = pools.pop()
            total, count = total + other_total, count + other_count
        pools.append((total, count))
    shifts = (total / count for total, count in pools for _ in range(count))
    return {item: offset + shift for (item, offset), shift in zip(offsets.items(), shifts)}
