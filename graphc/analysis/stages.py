"""The first half of fusion: which values are stored, and which are computed where they are read.

A stage computes one stored value. Its other members are recomputed inside its loops, through index arithmetic.

In `s = sum(exp(x.T * 2), axis=1)`, the transpose, the product and `exp` each have one reader, so they are members of
the stage of `s`, which reads `x[j, i]`. If `exp` had a second reader it would be stored, since it is costly to repeat.
The product would not: each of its readers would compute it again.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from graphc import ops
from graphc.ir import AxisMap, Graph, Kind, Node, Shape
from graphc.ir.sizes import exact_quotient, hint, is_open

from .prologue import prologue_nodes

UNROLLED_WINDOW = 9
"""A reduction over this many elements or fewer is written out, and then fuses like an elementwise op."""

_MAX_PIECES = 128
_WORTH_UNSCRAMBLING = 1024
_MAX_DEPTH = 40
_MAX_REPEATS = 4
_CHEAP_WORK = 6
_CHEAP_LOADS = 2


class Read(NamedTuple):
    source: Node
    axes: AxisMap


@dataclass(eq=False)
class Stage:
    node: Node
    members: list[Node] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)

    @property
    def reduces(self) -> bool:
        return self.node.op.kind is Kind.REDUCTION and not is_inlineable(self.node)

    @property
    def extents(self) -> Shape:
        """Its loops: the axes of its result, then those that it reduces."""
        return self.node.shape + (window_of(self.node) if self.reduces else ())


def window_of(node: Node) -> Shape:
    return node.op.window(node) if node.op.window else ()


def has_many_pieces(node: Node) -> bool:
    """Such a concatenation is copied piece by piece. One kernel would have a case for each."""
    return node.op is ops.concat and len(node.operands) > _MAX_PIECES


def is_inlineable(node: Node) -> bool:
    if has_many_pieces(node):
        return False
    if node.op.kind is Kind.REDUCTION:
        return not is_open(*window_of(node)) and math.prod(window_of(node)) <= UNROLLED_WINDOW
    if node.op.kind is Kind.SOURCE:
        return node.op in (ops.iota, ops.size) or (node.op is ops.constant and node.size == 1)
    return node.op.kind in (Kind.ELEMENTWISE, Kind.VIEW, Kind.ASSEMBLY) and not node.op.expand


class _Use(NamedTuple):
    """One way in which a stage reads a node."""

    axes: AxisMap
    depth: int
    repeats: float


def find_stages(graph: Graph, apart: Set[Node] = frozenset()) -> list[Stage]:
    """The stages to place, operands first. Opaque ops, those `apart`, and views that feed them are in none."""
    outside = {node for node in prologue_nodes(graph) if node.op is not ops.constant or node.size != 1}
    outside |= apart
    required = _required(graph, outside, apart)
    costly = _costly_to_repeat(graph, required | outside)
    pending: dict[Node, dict[tuple[Stage, Hashable], _Use]] = defaultdict(dict)
    stages = []
    for node in reversed((*graph.inputs, *graph.nodes)):
        found = pending.pop(node, {})
        computable = node not in outside and (is_inlineable(node) or node.op.kind is Kind.REDUCTION)
        if computable and is_inlineable(node) and node not in required and _worth_inlining(node, found, costly):
            for (stage, path), use in found.items():
                _enter(node, stage, path, use, pending)
            continue
        for (stage, _), use in found.items():
            stage.reads.append(Read(node, use.axes))
        if computable or node.op.kind is Kind.CONTRACTION:
            stages.append(stage := Stage(node))
            if computable:
                _enter(node, stage, (), _Use(tuple(range(len(stage.extents))), 0, 1), pending)
            else:
                stage.members.append(node)
                stage.reads += [Read(viewed(o, outside), (None,) * viewed(o, outside).ndim) for o in node.operands]
    return stages[::-1]


def viewed(node: Node, outside: set[Node]) -> Node:
    """The stored value beneath a chain of views."""
    while node.op.kind is Kind.VIEW and node not in outside:
        node = node.operands[0]
    return node


def _required(graph: Graph, outside: set[Node], apart: Set[Node]) -> set[Node]:
    """Values that have to be in memory: outputs, and what ops that cannot fuse their operands read."""
    required = set(graph.outputs)
    for node in graph.nodes:
        if node in apart or not (is_inlineable(node) or node.op.kind is Kind.REDUCTION or node.op is ops.item):
            required.update(viewed(operand, outside) for operand in node.operands)
    required |= _ends_of_epilogues(graph) | _scrambled_values(graph)
    return {node for node in required if node.op is not ops.constant}


def _scrambled_values(graph: Graph) -> set[Node]:
    """Behind a reshape that scrambles, each element would seek its own piece, or its own row of a transposition."""
    in_pieces, found = set[Node](), set()
    for node in graph.nodes:
        follows = node.op.kind in (Kind.ELEMENTWISE, Kind.VIEW) and not in_pieces.isdisjoint(node.operands)
        if follows and scrambles(node):
            found.add(node.operands[0])
        elif follows or (_is_in_pieces(node) and hint(node.size) >= _WORTH_UNSCRAMBLING):
            in_pieces.add(node)
    return found


def _is_in_pieces(node: Node) -> bool:
    return node.op is ops.concat or (node.op is ops.transpose and node.attrs.axes[-1:] != (node.ndim - 1,))


def scrambles(node: Node) -> bool:
    """Whether it is a large reshape that no split of loops can follow."""
    if node.op is not ops.reshape or hint(node.size) < _WORTH_UNSCRAMBLING:
        return False
    counts = sorted(hint(math.prod(x.shape[:axis])) for x in (node, *node.operands) for axis in range(1, x.ndim))
    return any(larger % smaller for smaller, larger in itertools.pairwise(counts) if smaller)


def _ends_of_epilogues(graph: Graph) -> set[Node]:
    """A contraction's result is stored in any case, so what only a reduction follows is best done before that."""
    chain, ends = set(), set()
    for node in graph.nodes:
        before = [operand for operand in node.operands if operand in chain]
        if node.op.kind is Kind.REDUCTION:
            ends.update(before)
        continues = (o.shape == node.shape and graph.uses[o] == node.operands.count(o) for o in before)
        if node.op.kind is Kind.CONTRACTION or (node.op.kind is Kind.ELEMENTWISE and any(continues)):
            chain.add(node)
    return ends


def _costly_to_repeat(graph: Graph, stored: set[Node]) -> set[Node]:
    """Values with several users that are better stored than computed by each."""
    costly = set()
    recipes: dict[Node, tuple[float, frozenset[Node]]] = {}
    for node in graph.nodes:
        if node.op.kind is Kind.CONTRACTION and graph.uses[node] == 1:
            # It has to be stored anyway, so the arithmetic after it is free in its epilogue.
            recipes[node] = math.inf, frozenset()
        elif is_inlineable(node) and node not in stored:
            work: float = node.op.cost * math.prod(window_of(node))
            loads = frozenset[Node]()
            for operand in dict.fromkeys(node.operands):
                if hint(operand.size) * _MAX_REPEATS >= hint(node.size) and operand.op is not ops.constant:
                    operand_work, operand_loads = recipes.get(operand, (0, frozenset([operand])))
                    work, loads = work + operand_work, loads | operand_loads
            if node.op is ops.slice and len(loads) == 1:
                loads = frozenset([node])  # each slice of an array is a load of its own
            if len(loads) > _CHEAP_LOADS:
                work, loads = math.inf, frozenset()
            if graph.uses[node] > 1 and work > _CHEAP_WORK and node.op.kind is not Kind.VIEW:
                costly.add(node)
            else:
                recipes[node] = work, loads
    return costly


def _worth_inlining(node: Node, found: dict[tuple[Stage, Hashable], _Use], costly: set[Node]) -> bool:
    if not node.operands:
        return True
    if any(use.depth > _MAX_DEPTH for use in found.values()):
        return False
    if node.op.kind is Kind.VIEW:
        return True
    if len(found) > 1 and (node in costly or (len(found) > 4 * _MAX_REPEATS and _varies(node.size))):
        return False
    return node.size == 1 or all(use.repeats <= _MAX_REPEATS for use in found.values())


def _enter(
    node: Node, stage: Stage, path: Hashable, use: _Use, pending: dict[Node, dict[tuple[Stage, Hashable], _Use]]
) -> None:
    """Makes `node` a member of `stage`, and passes the use on to its operands."""
    if not stage.members or stage.members[-1] is not node:
        stage.members.append(node)
    if not node.operands:
        return
    assert node.op.follows
    for position, (operand, follows) in enumerate(zip(node.operands, node.op.follows(node))):
        axes = tuple(
            use.axes[axis] if axis is not None and axis < len(use.axes) and _varies(size) else None
            for axis, size in zip(follows, operand.shape)
        )
        way: Hashable = axes
        if any(axis is None and _varies(size) for axis, size in zip(axes, operand.shape)):
            # Some axis is reached by arithmetic, so only the same way there means the same element.
            same_place = node.op.kind is Kind.ELEMENTWISE and operand.shape == node.shape
            way = path if same_place else (path, node, position)
        growth = _growth(node, operand)
        known = pending[operand].get((stage, way), _Use(axes, 0, 1))
        pending[operand][stage, way] = _Use(
            axes, max(known.depth, use.depth + 1), max(known.repeats, use.repeats * growth)
        )


def _varies(size: int) -> bool:
    return is_open(size) or size > 1


def _growth(node: Node, operand: Node) -> float:
    """How many times, on average, `node` reads each element of `operand`."""
    if node.op.kind is Kind.ASSEMBLY and not node.op.index_operands:
        return 1
    reads = node.size * math.prod(window_of(node))
    growth = max(hint(reads) / max(hint(operand.size), 1), 1)
    if is_open(exact_quotient(reads, operand.size) or 0):
        return math.inf  # whatever the hint, a call may have many
    # A short broadcast is unrolled, and its copies share their work. Overlapping windows share nothing.
    return math.inf if growth > 1 and node.op.kind is Kind.REDUCTION else growth
