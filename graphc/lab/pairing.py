"""Which nodes a pass has kept: pairs those of the graphs before and after it."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import islice

from graphc import ops
from graphc.ir import Attrs, Graph, Node, TensorType, nested_graphs
from graphc.testing.matching import Changes

_MOST_CANDIDATES = 32
"""All the nodes of an unrolled loop have one place."""


class PassChanges(Changes):
    """Loops and branches are paired whatever their bodies hold. To compare those is the caller's job."""

    @property
    def altered(self) -> list[Node]:
        others = (new for new, old in self.pairs.items() if new.attrs is not old.attrs and _plain(new) != _plain(old))
        return list(dict.fromkeys([*super().altered, *others]))


def changes_by_pass(before: Graph, after: Graph) -> PassChanges:
    """A node is kept if it does the same to the same operands, or is the same op at the same place in the program.

    So an op that has come in the place of another is not mistaken for one of its kind that went elsewhere.
    """
    free: dict[Hashable, dict[Node, None]] = defaultdict(dict)
    keys = {old: _keys(old, old.operands) for old in (*before.inputs, *before.nodes)}
    for old, own in keys.items():
        for key in own:
            free[key][old] = None
    pairs: dict[Node, Node] = {}
    for new in (*after.inputs, *after.nodes):
        operands = tuple(map(pairs.get, new.operands))
        if candidates := next(filter(None, map(free.get, _keys(new, operands))), None):
            pairs[new] = old = new if new in candidates else _nearest(candidates, operands)
            for key in keys[old]:
                del free[key][old]
    return PassChanges(before, after, pairs)


def _keys(node: Node, operands: tuple[Node | None, ...]) -> list[Hashable]:
    """From the best evidence to the weakest. A copy may lose its place, but it keeps the very object of its origin."""
    result = (node.dtype, node.shape) if isinstance(node.type, TensorType) else None
    label, place = node.op if nested_graphs(node) else (node.op, node.attrs, result), node.order[0]
    if node.op is ops.item:  # its index shifts when a loop loses a result
        return [(label, operands, place), (node.op, operands, place, result), (label, operands), (label, place)]
    keys: list[Hashable] = [(label, operands, place), (label, operands), (label, "place", place)]
    return [*keys, (label, "origin", id(node.origin))] if node.origin else keys


def _nearest(candidates: dict[Node, None], operands: tuple[Node | None, ...]) -> Node:
    return max(islice(candidates, _MOST_CANDIDATES), key=lambda old: sum(x in operands for x in old.operands))


def _plain(node: Node) -> Attrs:
    return Attrs({name: value for name, value in node.attrs.items() if not isinstance(value, Graph)})
