"""The pieces of one composite, each with the origin that is its due."""

from collections.abc import Sequence

from graphc import ops
from graphc.errors import Origin
from graphc.ir import Node, ancestors, building_at, nested_graphs
from graphc.ir.origins import as_piece_of, composites_of, current_site, spelling_of
from graphc.ir.sizes import assuming


def expansion(composite: Node) -> Sequence[Node]:
    """The results of its definition, built on its operands at the present place in the program."""
    assert composite.op.expand
    origin, position = current_site.get()
    origin, body = composite.origin or origin, nested_graphs(composite).get("body")
    within = (*composites_of(origin), body.name if body else composite.op.name)
    steps = spelling_of(composite.op.name, origin)
    earlier = _BuiltSoFar() if steps or (body and origin) else None
    with building_at(as_piece_of(within, origin), position), assuming(None):  # as when its type was inferred
        built = composite.op.expand(*composite.operands, **composite.attrs)
    results = [built] if isinstance(built, Node) else built
    if earlier is None:
        return results
    pieces = ancestors(results, stop=earlier)
    lines = _lines_as_spelled(pieces, steps)
    origins = {piece: lines.get(piece) or piece.origin for piece in pieces}
    return _with_origins(results, {piece: as_piece_of(_joined(within, own), own) for piece, own in origins.items()})


class _BuiltSoFar:
    """A definition may look through an operand, so the operands alone do not bound its pieces."""

    def __init__(self) -> None:
        self._serial = ops.const(0).order[1]

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node.order[1] < self._serial


def _joined(within: tuple[str, ...], origin: Origin | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*within, *composites_of(origin))))


def _lines_as_spelled(pieces: list[Node], steps: Sequence[tuple[str, Origin | None]]) -> dict[Node, Origin | None]:
    """A piece that was not written out, such as a cast, goes with the piece that reads it."""
    lines, unused = {}, list(steps)
    for piece in pieces:
        if step := next((step for step in unused if step[0] == piece.op.name), None):
            unused.remove(step)
            lines[piece] = step[1]
    for piece in reversed(pieces):
        for operand in piece.operands if piece in lines else ():
            lines.setdefault(operand, lines[piece])
    return lines


def _with_origins(results: Sequence[Node], origins: dict[Node, Origin | None]) -> list[Node]:
    built: dict[Node, Node] = {}
    for node, origin in origins.items():
        with building_at(origin, node.order[0]):
            built[node] = Node(node.op, tuple(built.get(x, x) for x in node.operands), node.attrs, node.type)
    return [built.get(result, result) for result in results]
