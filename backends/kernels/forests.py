"""Walks through forests of decision trees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from graphc.ir import Node

from ..memory.regions import Region

if TYPE_CHECKING:
    from .lowering import Lowering, Operand


class ForestWalk(NamedTuple):
    keys: Region
    splits: Region
    roots: Region
    leaves: Region
    result: Region
    depth: int
    aggregate: str


def walk_forests(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    keys, splits, roots, leaves = map(lowering.region, operands)
    lowering.run(ForestWalk(keys, splits, roots, leaves, results[0], node.attrs.depth, node.attrs.aggregate))
