"""Where a scene's boxes, frames and edges go."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from .columns import in_columns
from .geometry import Point, Rectangle, enclosing
from .layers import in_layers, ranks_of
from .scene import Box, Frame, Role, Scene

Item: TypeAlias = Box | Frame
Edge: TypeAlias = tuple[Item, Item]
Contents: TypeAlias = dict[Frame | None, list[Item]]

_POINTS_PER_INCH = 72
_HEIGHT, _HEADING_HEIGHT = 36, 18
_TITLE_ADVANCE, _TYPE_ADVANCE, _PADDING = 7.3, 6.1, 16  # of the page's fixed-width fonts
_LONGEST_TYPE = 60
_FRAME_MARGIN = 8
_ROUTED_BOXES = 400
_LONGEST_ROUTED_SPAN = 16
_LONGEST_SPAN = 4


class Placement(NamedTuple):
    boxes: dict[Box, Rectangle]
    frames: dict[Frame, list[Rectangle]]
    """One for each column that it reaches into."""
    routes: dict[tuple[Box, Box], list[Point]]
    """Bezier control points, for the edges that are led around the boxes."""


def contents_of(scene: Scene) -> Contents:
    """What lies directly in each frame, and in none. A frame stands where its last box does, after what it reads."""
    contents: dict[Frame | None, dict[Item, None]] = defaultdict(dict)
    for box in scene.boxes:
        item: Item
        for item in (box, *(box.frame.and_outer() if box.frame else ())):
            siblings = contents[_around(item)]
            siblings.pop(item, None)
            siblings[item] = None
    return defaultdict(list, {frame: list(items) for frame, items in contents.items()})


def type_label(box: Box) -> str:
    """A loop may have dozens of results."""
    return box.type if len(box.type) <= _LONGEST_TYPE else f"{box.type[: _LONGEST_TYPE - 1]}…"


def place(scene: Scene) -> Placement:
    contents, links = contents_of(scene), [(operand, box) for box in scene.boxes for operand in box.operands]
    sizes: dict[Item, Point] = {box: _size(box) for box in scene.boxes}
    edges: list[Edge] = [*links, *_below_headings(contents)]
    if len(sizes) <= _ROUTED_BOXES:
        placed, routes = _layout_with_routes(sizes, edges, contents)
    else:
        placed, routes = _layout_frame_by_frame(sizes, edges, contents), {}
    groups = [[box for box in contents[frame] if isinstance(box, Box)] for frame in scene.frames if frame.is_fused]
    boxes = {box: placed[box] for box in scene.boxes}
    columns = in_columns(boxes, {link: routes.get(link, []) for link in links}, filter(None, groups))
    parts: dict[Item, dict[int, Rectangle]] = {box: {columns.numbers[box]: at} for box, at in columns.boxes.items()}
    for frame in reversed(scene.frames):
        inside = defaultdict(list)
        for column, at in (part for item in contents[frame] for part in parts[item].items()):
            inside[column].append(at)
        parts[frame] = {column: enclosing(own, _FRAME_MARGIN) for column, own in inside.items()}
    return Placement(columns.boxes, {frame: list(parts[frame].values()) for frame in scene.frames}, columns.routes)


def _around(item: Item) -> Frame | None:
    return item.frame if isinstance(item, Box) else item.parent


def _below_headings(contents: Contents) -> Iterator[Edge]:
    """Edges that are not drawn, and keep a heading at the top of its frame."""
    for items in contents.values():
        if items and isinstance(heading := items[0], Box) and heading.role is Role.HEADING:
            boxes = [box for box in items[1:] if isinstance(box, Box)]
            yield from ((heading, box) for box in boxes if box.role is Role.INPUT or not box.operands)


def _layout_frame_by_frame(sizes: dict[Item, Point], edges: list[Edge], contents: Contents) -> dict[Item, Rectangle]:
    """Each frame by itself, and then as one large box among the rest."""
    inner_edges: dict[Frame | None, dict[Edge, None]] = defaultdict(dict)
    for edge in edges:
        tails, heads = (_by_frame(end) for end in edge)
        common = next(frame for frame in tails if frame in heads)
        inner_edges[common][tails[common], heads[common]] = None

    def layout(frame: Frame | None) -> dict[Item, Rectangle]:
        inner = {item: layout(item) for item in contents[frame] if isinstance(item, Frame)}
        bounds: dict[Item, Rectangle] = {item: enclosing(own.values(), _FRAME_MARGIN) for item, own in inner.items()}
        own_sizes = {item: bounds[item][2:] if item in bounds else sizes[item] for item in contents[frame]}
        placed = in_layers(own_sizes, list(_short_edges(list(own_sizes), list(inner_edges[frame]), _LONGEST_SPAN)))
        for item, own in inner.items():
            dx, dy = placed[item].x - bounds[item].x, placed[item].y - bounds[item].y
            placed |= {member: at.moved(dx, dy) for member, at in own.items()}
        return placed

    return layout(None)


def _by_frame(item: Item) -> dict[Frame | None, Item]:
    """For each frame around it, from the innermost: what stands for it there."""
    frame = _around(item)
    return {frame: item} | (_by_frame(frame) if frame else {})


def _layout_with_routes(
    sizes: dict[Item, Point], edges: list[Edge], contents: Contents
) -> tuple[dict[Item, Rectangle], dict[Edge, list[Point]]]:
    """By Graphviz, which is told sizes and never sees a name."""
    ids = {item: f"n{number}" for number, item in enumerate(sizes)}
    edges = list(_short_edges(list(sizes), edges, _LONGEST_ROUTED_SPAN))
    lines = ["graph [nodesep=0.2, ranksep=0.28, splines=true]", 'node [shape=box, fixedsize=true, label=""]']
    for item, (width, height) in sizes.items():
        lines.append(f"{ids[item]} [width={width / _POINTS_PER_INCH:.3f}, height={height / _POINTS_PER_INCH:.3f}]")
    lines += cluster_lines(contents, ids)
    lines += [f"{ids[tail]} -> {ids[head]} [dir=none]" for tail, head in edges]
    centres, routes = _by_graphviz("digraph {\n" + "\n".join(lines) + "\n}")
    placed = {}
    for item, (width, height) in sizes.items():
        x, y = centres[ids[item]]
        placed[item] = Rectangle(x - width // 2, y - height // 2, width, height)
    return placed, {(tail, head): routes[ids[tail], ids[head]] for tail, head in edges}


def cluster_lines(contents: Contents, ids: dict[Item, str], style: str = "") -> list[str]:
    """The frames in Graphviz's language."""
    numbers = {frame: number for number, frame in enumerate(contents)}

    def text(item: Item) -> str:
        if isinstance(item, Box):
            return ids[item]
        return f"subgraph cluster{numbers[item]} {{ {style}{' '.join(map(text, contents[item]))} }}"

    return [text(item) for item in contents[None] if isinstance(item, Frame)]


@lru_cache(maxsize=256)
def _by_graphviz(text: str) -> tuple[dict[str, Point], dict[tuple[str, str], list[Point]]]:
    """The layers of a model have the same composites, and many passes move nothing."""
    import pygraphviz  # large, and no other command needs it

    drawing = pygraphviz.AGraph(string=text)
    drawing.layout("dot")
    centres = {str(node): _points(node.attr["pos"])[0] for node in drawing.nodes()}
    return centres, {(str(edge[0]), str(edge[1])): _points(edge.attr["pos"] or "") for edge in drawing.edges()}


def _size(box: Box) -> Point:
    width = round(max(len(box.title) * _TITLE_ADVANCE, len(type_label(box)) * _TYPE_ADVANCE)) + _PADDING
    return width, _HEADING_HEIGHT if box.role is Role.HEADING else _HEIGHT


def _points(text: str) -> list[Point]:
    """Graphviz's y runs upwards."""
    return [(round(float(x)), -round(float(y))) for x, y in (point.split(",") for point in text.split())]


def _short_edges(items: list[Item], edges: list[Edge], longest: int) -> Iterator[Edge]:
    """Those that shape the layout. Graphviz makes a node of each rank that an edge crosses."""
    rank, tails = ranks_of(items, edges), defaultdict(list)
    for tail, head in edges:
        tails[head].append(tail)
    for item in items:
        nearest = max(tails[item], key=rank.__getitem__, default=None)
        yield from ((tail, item) for tail in tails[item] if rank[item] - rank[tail] <= longest or tail is nearest)
