"""Where a scene's boxes, frames and edges go. Graphviz decides; it is told sizes and never sees a name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from graphc.ir import Node

from .scene import Box, Scene

Point: TypeAlias = tuple[int, int]
Item: TypeAlias = Box | Node
"""A box, or a fused group taken as one."""
Edge: TypeAlias = tuple[Item, Item]

_POINTS_PER_INCH = 72
_HEIGHT = 36
_TITLE_ADVANCE, _TYPE_ADVANCE, _PADDING = 7.3, 6.1, 16  # of the page's fixed-width fonts
_FRAME_MARGIN = 8
_ROUTED_BOXES = 400
_LONGEST_ROUTED_SPAN = 16
_LONGEST_SPAN = 4


class Rectangle(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Placement(NamedTuple):
    boxes: dict[Item, Rectangle]
    frames: dict[Node, Rectangle]
    routes: dict[Edge, list[Point]]
    """Bezier control points, for the edges that Graphviz has led around the boxes."""


def groups_of(scene: Scene) -> dict[Node, list[Box]]:
    groups = defaultdict(list)
    for box in scene.boxes:
        if box.is_fused:
            groups[box.owner].append(box)
    return groups


def place(scene: Scene) -> Placement:
    groups = groups_of(scene)
    sizes: dict[Item, Point] = {box: (_width(box), _HEIGHT) for box in scene.boxes}
    edges: list[Edge] = [(operand, box) for box in scene.boxes for operand in box.operands]
    if len(sizes) <= _ROUTED_BOXES:
        boxes, routes = _layout(sizes, edges, list(groups.values()), routed=True)
    else:
        boxes, routes = _layout_in_two_levels(sizes, edges, groups), {}
    frames = {group: _enclosing([boxes[box] for box in members]) for group, members in groups.items()}
    return Placement(boxes, frames, routes)


def _layout_in_two_levels(
    sizes: dict[Item, Point], edges: list[Edge], groups: dict[Node, list[Box]]
) -> dict[Item, Rectangle]:
    """Each group by itself, and then as one large box among the rest. Hundreds of clusters take Graphviz minutes."""
    home: dict[Item, Item] = {box: box for box in sizes} | {box: g for g, members in groups.items() for box in members}
    inner_edges = defaultdict(list)
    for tail, head in edges:
        if home[tail] is home[head]:
            inner_edges[home[head]].append((tail, head))
    inner = {g: _layout({box: sizes[box] for box in members}, inner_edges[g])[0] for g, members in groups.items()}
    frames: dict[Item, Rectangle] = {group: _enclosing(list(boxes.values())) for group, boxes in inner.items()}
    outer_sizes = {item: frames[item][2:] if item in frames else sizes[item] for item in home.values()}
    outer_edges = dict.fromkeys((home[tail], home[head]) for tail, head in edges if home[tail] is not home[head])
    placed, _ = _layout(outer_sizes, list(outer_edges))
    for group, boxes in inner.items():
        dx, dy = placed[group].x - frames[group].x, placed[group].y - frames[group].y
        placed |= {box: at._replace(x=at.x + dx, y=at.y + dy) for box, at in boxes.items()}
    return placed


def _layout(
    sizes: dict[Item, Point], edges: list[Edge], clusters: Sequence[list[Box]] = (), *, routed: bool = False
) -> tuple[dict[Item, Rectangle], dict[Edge, list[Point]]]:
    """`sizes` lists each item after those that have an edge to it."""
    import pygraphviz  # large, and no other command needs it

    ids = {item: f"n{number}" for number, item in enumerate(sizes)}
    edges = list(_short_edges(list(sizes), edges, _LONGEST_ROUTED_SPAN if routed else _LONGEST_SPAN))
    effort = "splines=true" if routed else "splines=none, nslimit=2, nslimit1=2, mclimit=0.1"
    lines = [f"graph [nodesep=0.2, ranksep=0.28, {effort}]", 'node [shape=box, fixedsize=true, label=""]']
    for item, (width, height) in sizes.items():
        lines.append(f"{ids[item]} [width={width / _POINTS_PER_INCH:.3f}, height={height / _POINTS_PER_INCH:.3f}]")
    for number, members in enumerate(clusters):
        lines.append(f"subgraph cluster{number} {{ {' '.join(ids[box] for box in members)} }}")
    lines += [f"{ids[tail]} -> {ids[head]} [dir=none]" for tail, head in edges]
    drawing = pygraphviz.AGraph(string="digraph {\n" + "\n".join(lines) + "\n}")
    drawing.layout("dot")

    placed = {}
    for item, (width, height) in sizes.items():
        ((x, y),) = _points(drawing.get_node(ids[item]).attr["pos"])
        placed[item] = Rectangle(x - width // 2, y - height // 2, width, height)
    return placed, {(a, b): _points(drawing.get_edge(ids[a], ids[b]).attr["pos"] or "") for a, b in edges if routed}


def _width(box: Box) -> int:
    return round(max(len(box.title) * _TITLE_ADVANCE, len(box.type) * _TYPE_ADVANCE)) + _PADDING


def _points(text: str) -> list[Point]:
    """Graphviz's y runs upwards."""
    return [(round(float(x)), -round(float(y))) for x, y in (point.split(",") for point in text.split())]


def _enclosing(boxes: list[Rectangle]) -> Rectangle:
    x, y = min(box.x for box in boxes) - _FRAME_MARGIN, min(box.y for box in boxes) - _FRAME_MARGIN
    right, bottom = max(box.x + box.width for box in boxes), max(box.y + box.height for box in boxes)
    return Rectangle(x, y, right + _FRAME_MARGIN - x, bottom + _FRAME_MARGIN - y)


def _short_edges(items: list[Item], edges: list[Edge], longest: int) -> Iterator[Edge]:
    """Graphviz makes a node of each rank that an edge crosses, which a training step's long edges would multiply."""
    tails = defaultdict(list)
    for tail, head in edges:
        tails[head].append(tail)
    rank: dict[Item, int] = {}
    for item in items:
        rank[item] = max((rank[tail] + 1 for tail in tails[item]), default=0)
    latest: dict[Item, int] = {}
    for item in reversed(items):  # weights move down to their first user
        rank[item] = latest.get(item, rank[item])
        for tail in tails[item]:
            latest[tail] = min(latest.get(tail, rank[item]), rank[item] - 1)
    for item in items:
        nearest = max(tails[item], key=rank.__getitem__, default=None)
        yield from ((tail, item) for tail in tails[item] if rank[item] - rank[tail] <= longest or tail is nearest)
