"""Points and rectangles, with y running downwards."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

Point: TypeAlias = tuple[int, int]


class Rectangle(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    def moved(self, dx: int, dy: int) -> "Rectangle":
        return self._replace(x=self.x + dx, y=self.y + dy)


def enclosing(rectangles: Iterable[Rectangle], margin: int = 0) -> Rectangle:
    lefts, tops, rights, bottoms = zip(*((at.x, at.y, at.right, at.bottom) for at in rectangles))
    x, y = min(lefts) - margin, min(tops) - margin
    return Rectangle(x, y, max(rights) + margin - x, max(bottoms) + margin - y)
