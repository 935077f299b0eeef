"""Reduces every kind of a tree's test to the one of `walk_forests`: is an integer key at most a limit?

Floats become keys of the same order. A missing value becomes the lowest key or the highest, and a feature that needs
both gets a column for each. A test of equality or of membership becomes a small binary search.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Array, DType, Node
from graphc.ir.sizes import require
from graphc.ops.forests import FEATURE


class Mode(IntEnum):
    """As TreeEnsemble numbers them."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6


class Branches(NamedTuple):
    """The inner nodes of all trees. A child is the number of a branch, or the complement of that of a leaf."""

    features: Array
    modes: Array
    thresholds: Array
    missing_is_true: Array
    if_true: Array
    if_false: Array
    members: Mapping[int, Array]
    """For each branch that tests membership."""


def keys_and_splits(x: Node, branches: Branches) -> tuple[Node, Array]:
    """The first operands of `walk_forests`. Each branch keeps its number."""
    features, modes, thresholds, missing_is_true, if_true, if_false, members = branches
    least, most = (int(features.min()), int(features.max())) if features.size else (0, 0)
    if least < 0 or not require(x.shape[1] > most):
        raise ShapeError(f"the trees read the features {least} to {most}, but their input is {x.type}")
    keys, infinity = _keys_of(thresholds.astype(x.dtype)), _keys_of(np.array(np.inf, x.dtype))
    low_is_true = np.isin(modes, [Mode.BRANCH_LEQ, Mode.BRANCH_LT])
    limits = keys - np.isin(modes, [Mode.BRANCH_LT, Mode.BRANCH_GTE])
    limits = np.where(np.isnan(thresholds), np.where(low_is_true, -infinity - 1, infinity), limits)
    low, high = np.where(low_is_true, [if_true, if_false], [if_false, if_true])
    # Until the end, a feature is twice its number, and one more if its missing values are low.
    splits = np.stack([2 * features + (low_is_true == missing_is_true), limits, low, high], axis=1).astype(np.int64)

    searches = _Searches(len(splits))
    for at in np.flatnonzero(modes >= Mode.BRANCH_EQ).tolist():
        values = members[at] if modes[at] == Mode.BRANCH_MEMBER else thresholds[at : at + 1]
        inside, outside = (if_false[at], if_true[at]) if modes[at] == Mode.BRANCH_NEQ else (if_true[at], if_false[at])
        found = set(_keys_of(values[~np.isnan(values)].astype(x.dtype)).tolist())
        missing = if_true[at] if missing_is_true[at] else outside
        needs_end = bool(missing != outside) or not found
        bounds = sorted({*found, *(key - 1 for key in found), *[int(infinity)] * needs_end})
        children = [inside if bound in found else outside for bound in bounds]
        splits[at] = searches.split(2 * features[at], bounds, [*children, missing])
    splits = np.concatenate([splits, np.array(searches.splits, np.int64).reshape(-1, 4)])
    if not len(splits):
        splits = np.zeros((1, 4), np.int64)
    columns, splits[:, FEATURE] = np.unique(splits[:, FEATURE], return_inverse=True)
    return _key_columns(x, columns), splits.astype(keys.dtype)


class _Searches:
    """The splits that binary searches add, after the first of each."""

    def __init__(self, first_number: int) -> None:
        self._first_number, self.splits = first_number, list[list[int]]()

    def split(self, feature: int, bounds: list[int], children: list[int]) -> list[int]:
        """Leads to the child of the first bound that a key does not exceed, or else to the last child."""
        middle = len(bounds) // 2
        low = self._child(feature, bounds[:middle], children[: middle + 1])
        return [feature, bounds[middle], low, self._child(feature, bounds[middle + 1 :], children[middle + 1 :])]

    def _child(self, feature: int, bounds: list[int], children: list[int]) -> int:
        if not bounds:
            return children[0]
        self.splits.append(self.split(feature, bounds, children))
        return self._first_number + len(self.splits) - 1


def _key_dtype(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def _keys_of(values: Array) -> Array:
    magnitudes = np.abs(values).view(_key_dtype(values.dtype))
    return np.where(values < 0, -magnitudes, magnitudes)


def _key_columns(x: Node, columns: Array) -> Node:
    (features, missing_is_low), dtype = np.divmod(columns, 2), _key_dtype(x.dtype)
    if np.array_equal(features, np.arange(len(features))):
        x = ops.slice_axis(x, 1, 0, len(features))
    else:
        x = ops.gather(x, ops.constant(value=features), axis=1)
    magnitudes, ends = ops.bitcast(ops.abs(x), dtype=dtype), np.iinfo(dtype)
    missing = ops.constant(value=np.where(missing_is_low, ends.min, ends.max).astype(dtype))
    return ops.where(ops.isnan(x), missing, ops.where(x < 0, -magnitudes, magnitudes))
