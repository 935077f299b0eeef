"""Sets a tall drawing in columns, as a newspaper does. Whole, a deep model would be a thread on the screen."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from .geometry import Point, Rectangle, enclosing
from .scene import Box

Routes: TypeAlias = dict[tuple[Box, Box], list[Point]]

_SHORTEST_COLUMN = 1200
_GUTTER = 100
_TURN = 30
_SCREEN_ASPECT = 1.2
_MOST_COLUMNS = 40


class Columns(NamedTuple):
    boxes: dict[Box, Rectangle]
    routes: Routes
    numbers: dict[Box, int]
    """The column of each box."""


def in_columns(boxes: dict[Box, Rectangle], routes: Routes, groups: Iterable[Sequence[Box]]) -> Columns:
    """With as many columns as let the whole be shown largest. No group is cut. An edge without a route has []."""
    if not boxes:
        return Columns(boxes, routes, {})
    whole = enclosing(boxes.values())
    gaps = _gaps([*boxes.values(), *(enclosing(boxes[box] for box in group) for group in groups)])
    counts = range(1, min(max(whole.height // _SHORTEST_COLUMN, 1), _MOST_COLUMNS) + 1)
    cuts = min((_cuts(whole, gaps, count) for count in counts), key=lambda cuts: _extent(_bounds(boxes, cuts)))
    numbers = {box: bisect(cuts, at.y) for box, at in boxes.items()}
    # A route may swing out beyond the boxes of its column.
    inner = {edge: route for edge, route in routes.items() if numbers[edge[0]] == numbers[edge[1]]}
    bounds = _bounds(boxes, cuts)
    for (tail, _), route in inner.items():
        bounds[numbers[tail]] = enclosing([bounds[numbers[tail]], *(Rectangle(x, y, 0, 0) for x, y in route)])
    shifts, lefts = list[Point](), [0]
    for at in bounds:
        shifts.append((lefts[-1] - at.x, -at.y))
        lefts.append(lefts[-1] + at.width + _GUTTER)
    moved = {box: at.moved(*shifts[numbers[box]]) for box, at in boxes.items()}

    def route_of(tail: Box, head: Box) -> list[Point]:
        (dx, dy), column = shifts[numbers[tail]], numbers[head]
        if (tail, head) in inner:
            return [(x + dx, y + dy) for x, y in inner[tail, head]]
        return _up_the_gutter(moved[tail], moved[head], lefts[column] - _GUTTER // 2)

    return Columns(moved, {edge: route_of(*edge) for edge in routes}, numbers)


def _gaps(rectangles: list[Rectangle]) -> list[int]:
    """The heights at which a cut meets nothing."""
    first, *rest = sorted(rectangles, key=lambda at: at.y)
    gaps, reached = [], first.bottom
    for at in rest:
        if at.y > reached:
            gaps.append(reached)
        reached = max(reached, at.bottom)
    return gaps


def _cuts(whole: Rectangle, gaps: list[int], count: int) -> list[int]:
    wanted = (whole.y + whole.height * number // count for number in range(1, count))
    return sorted({gaps[min(bisect(gaps, y), len(gaps) - 1)] for y in wanted if gaps})


def _bounds(boxes: dict[Box, Rectangle], cuts: list[int]) -> list[Rectangle]:
    columns = defaultdict(list)
    for at in boxes.values():
        columns[bisect(cuts, at.y)].append(at)
    return [enclosing(columns[number]) for number in range(len(cuts) + 1)]


def _extent(columns: list[Rectangle]) -> float:
    return max(sum(at.width + _GUTTER for at in columns) / _SCREEN_ASPECT, *(at.height for at in columns))


def _up_the_gutter(tail: Rectangle, head: Rectangle, gutter: int) -> list[Point]:
    start, end = (tail.x + tail.width // 2, tail.bottom), (head.x + head.width // 2, head.y)
    low, high = start[1] + _TURN, end[1] - _TURN
    enter, leave = (gutter, low - _TURN), (gutter, high + _TURN)
    return [start, (start[0], low), (gutter, low), enter, enter, leave, leave, (gutter, high), (end[0], high), end]
