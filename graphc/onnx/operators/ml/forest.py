"""The trees of an ensemble, whichever op has described them, and their scores for rows of features."""

from typing import NamedTuple

import numpy as np

from graphc import ops
from graphc.errors import ParseError
from graphc.ir import BOOL, FLOAT32, Array, Node
from graphc.ops.forests import AGGREGATES, LOW
from graphc.ops.reductions import UFUNCS

from .splits import Branches, keys_and_splits


class Weights(NamedTuple):
    """What the leaves hold. One may have a weight for any number of targets."""

    leaves: Array
    targets: Array
    values: Array


class Forest(NamedTuple):
    branches: Branches
    roots: Array
    leaf_count: int
    weights: Weights
    target_count: int


class Scores(NamedTuple):
    """Both are [rows,targets]."""

    values: Node
    """0 where there is none."""
    present: Node
    """Whether any leaf that the row has reached has a weight for the target."""


def scores_of(forest: Forest, x: Node, aggregate: str) -> Scores:
    weights, leaf_count = forest.weights, forest.leaf_count
    keys, splits = keys_and_splits(x, forest.branches)
    depth, trees, leaves = _reach(splits, forest.roots, leaf_count)
    used, columns = np.unique(weights.targets, return_inverse=True)
    if not used.size or used[0] < 0 or used[-1] >= forest.target_count:
        raise ParseError(f"the leaves must have weights for targets from 0 to {forest.target_count - 1}")

    # The last leaf holds nothing. It stands in for the trees that a target has fewer than the others.
    combiner, identity = AGGREGATES[aggregate]
    values = np.full((leaf_count + 1, len(used)), identity, x.dtype)
    UFUNCS[combiner].at(values, (weights.leaves, columns), weights.values.astype(x.dtype))
    held: Array = np.zeros(values.shape, BOOL)
    held[weights.leaves, columns] = True
    starts = np.searchsorted(trees, np.arange(len(forest.roots)))
    some, every = (each.reduceat(held[leaves], starts) for each in (np.logical_or, np.logical_and))

    roots = forest.roots[None]
    if (some.sum(1) <= 1).all():  # as in boosting: each target is a forest of its own, whose leaves hold one value
        roots = np.full((len(used), max(some.sum(0).max(), 1)), ~leaf_count)
        for own, is_member in zip(roots, some.T):
            own[: is_member.sum()] = forest.roots[is_member]
        values, held = UFUNCS[combiner].reduce(values, 1, keepdims=True), np.logical_or.reduce(held, 1, keepdims=True)

    def walk(leaves: Array, aggregate: str) -> Node:
        tables = (ops.constant(value=table) for table in (splits, roots.astype(splits.dtype), leaves))
        found = ops.reshape_to(
            ops.walk_forests(keys, *tables, depth=depth, aggregate=aggregate), (x.shape[0], len(used))
        )
        return _spread(found, used, forest.target_count)

    totals = walk(values, aggregate)
    if every.any(0).all():
        present = ops.broadcast_to(ops.constant(value=np.isin(range(forest.target_count), used)), totals.shape)
        return Scores(totals, present)
    present = walk(held.astype(FLOAT32), "sum") > 0
    return Scores(totals if aggregate == "sum" else ops.where(present, totals, 0), present)


def _spread(found: Node, used: Array, count: int) -> Node:
    """With zeros for the targets that no leaf has a weight for."""
    if len(used) == count:
        return found
    places = np.full(count, len(used))
    places[used] = range(len(used))
    return ops.gather(ops.pad(found, padding=[(0, 0), (0, 1)]), ops.constant(value=places), axis=1)


def _reach(splits: Array, roots: Array, leaf_count: int) -> tuple[int, Array, Array]:
    """The greatest depth, and each pair of a tree and a leaf that it can reach, in the order of the trees."""
    trees, places, ends = np.arange(len(roots)), roots, []
    for depth in range(len(splits) + 1):
        if places.max() >= len(splits) or ~places.min() >= leaf_count:
            raise ParseError("a tree leads to a node that does not exist")
        ends.append(np.stack([trees, ~places])[:, places < 0])
        # Branches may share children, so each is followed once at a depth.
        trees, places = np.divmod(np.unique((trees * len(splits) + places)[places >= 0]), len(splits))
        if not places.size:
            pairs = np.concatenate(ends, axis=1)
            trees, leaves = pairs[:, np.argsort(pairs[0])]
            return depth, trees, leaves
        trees, places = trees.repeat(2), splits[places, LOW:].ravel()
    raise ParseError("a tree has a cycle")
