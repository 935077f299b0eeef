"""The three ops of tree ensembles."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ParseError, UnsupportedError
from graphc.ir import BOOL, FLOAT32, FLOAT64, INT64, Array, DType, Node

from ...values import known, one_of
from .forest import Forest, Scores, Weights, scores_of
from .scores import (
    TRANSFORMS,
    as_rows,
    best_label,
    column,
    either_label,
    integer_labels,
    ml_converter,
    of_two_classes,
    transformed,
)
from .splits import Branches, Mode

_AGGREGATES = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}
"""In the order in which TreeEnsemble numbers them."""
_LEAF = -1
_MODES = {"LEAF": _LEAF} | {mode.name: int(mode) for mode in Mode if mode is not Mode.BRANCH_MEMBER}


@ml_converter("TreeEnsemble")
def _tree_ensemble(
    x: Node, *, n_targets: int, aggregate_function: int = 1, post_transform: int = 0, **attrs: Any
) -> Node:
    aggregate = _numbered("aggregate_function", aggregate_function, list(_AGGREGATES))
    transform = _numbered("post_transform", post_transform, list(TRANSFORMS))
    scores = _regression(_forest_of_tables(attrs, n_targets), _features(x), aggregate).values
    return ops.astype(transformed(scores, transform), x.dtype)


@ml_converter("TreeEnsembleRegressor")
def _tree_ensemble_regressor(
    x: Node, *, n_targets: int, aggregate_function: str = "SUM", post_transform: str = "NONE", **attrs: Any
) -> Node:
    scores, present = _regression(_forest_of_nodes(attrs, "target", n_targets), _features(x), aggregate_function)
    if len(base := _base_values(attrs, scores.dtype, n_targets)):
        scores += ops.where(present, ops.constant(value=base), 0)
    return ops.astype(transformed(scores, post_transform), FLOAT32)


@ml_converter("TreeEnsembleClassifier")
def _tree_ensemble_classifier(
    x: Node,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attrs: Any,
) -> tuple[Node, Node]:
    labels = integer_labels(classlabels_int64s, classlabels_strings)
    forest = _forest_of_nodes(attrs, "class", labels.size)
    values, present = scores = scores_of(forest, _features(x), "sum")
    base = _base_values(attrs, values.dtype, labels.size, *[1] * (labels.size == 2))
    if labels.size == 2:
        label, values = _binary(scores, base, forest.weights, labels, post_transform)
        return label, ops.astype(values, FLOAT32)
    if len(base):
        candidates = values = values + ops.constant(value=base)
    else:
        candidates = ops.where(present, values, -np.inf)
    return best_label(labels, candidates), ops.astype(transformed(values, post_transform), FLOAT32)


def _binary(scores: Scores, base: Array, weights: Weights, labels: Node, transform: str) -> tuple[Node, Node]:
    """Exporters give the leaves one weight, under the first class, which is the score of the second."""
    first, second = column(scores.values, 0), column(scores.values, 1)
    has_second = column(scores.present, 1)
    is_lone = len(np.unique(weights.targets)) == 1
    is_probability = is_lone and bool((weights.values >= 0).all())
    if len(base) == 2:
        second = ops.where(has_second, first, second) + base[1].item()
        first = ops.where(has_second, -second, first + base[0].item())
    elif len(base):
        first += base[0].item()
    both = transformed(ops.where(scores.present, ops.concat(first, second, axis=1), 0), transform)
    if len(base) != 2:
        both = ops.where(has_second, both, of_two_classes(first, transform, is_probability=is_probability))
    is_second = ops.where(has_second, second, first) > (0.5 if is_probability else 0)
    return either_label(labels, is_second) if is_lone else ops.astype(ops.squeeze(is_second, 1), INT64), both


def _numbered(name: str, number: int, choices: Sequence[str]) -> str:
    if number not in range(len(choices)):
        raise UnsupportedError(f"{name} is {number}, but must be from 0 to {len(choices) - 1}")
    return choices[number]


def _features(x: Node) -> Node:
    return as_rows(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)


def _regression(forest: Forest, x: Node, aggregate: str) -> Scores:
    scores = scores_of(forest, x, one_of("aggregate_function", aggregate, _AGGREGATES))
    return scores._replace(values=scores.values / len(forest.roots)) if aggregate == "AVERAGE" else scores


def _array(attrs: Mapping[str, Any], name: str, dtype: DType = INT64, like: Array | None = None) -> Array:
    """An attribute that is a list or a tensor. It must be as long as `like`."""
    value = attrs.get(f"{name}_as_tensor", attrs.get(name, ()))
    array = np.asarray(known(value).ravel() if isinstance(value, Node) else value, dtype)
    if like is not None and len(array) != len(like):
        raise ParseError(f"{name} has {len(array)} entries, not {len(like)}")
    return array


def _base_values(attrs: Mapping[str, Any], dtype: DType, *counts: int) -> Array:
    if len(base := _array(attrs, "base_values", dtype)) not in (0, *counts):
        raise ParseError(f"base_values has {len(base)} entries, not {counts[0]}")
    return base


def _missing_is_true(attrs: Mapping[str, Any], like: Array) -> Array:
    name = "nodes_missing_value_tracks_true"
    return _array(attrs, name, BOOL, like) if attrs.get(name) else np.zeros(len(like), BOOL)


def _forest_of_tables(attrs: Mapping[str, Any], targets: int) -> Forest:
    """TreeEnsemble has a table of branches and one of leaves."""
    modes, values = _array(attrs, "nodes_modes"), _array(attrs, "leaf_weights", FLOAT64)
    if not np.isin(modes, list(Mode)).all():
        raise ParseError(f"nodes_modes must be from 0 to {max(Mode):d}")
    children = []
    for side in ("true", "false"):
        numbers = _array(attrs, f"nodes_{side}nodeids", like=modes)
        is_leaf = _array(attrs, f"nodes_{side}leafs", BOOL, modes)
        if ((numbers < 0) | (numbers >= np.where(is_leaf, len(values), len(modes)))).any():
            raise ParseError(f"nodes_{side}nodeids names a node that does not exist")
        children.append(np.where(is_leaf, ~numbers, numbers))
    roots = _array(attrs, "tree_roots")
    if not roots.size or ((roots < 0) | (roots >= len(modes))).any():
        raise ParseError("tree_roots must name one or more of the nodes")
    members, tests = _array(attrs, "membership_values", FLOAT64), np.flatnonzero(modes == Mode.BRANCH_MEMBER)
    if len(sets := np.split(members, np.flatnonzero(np.isnan(members)))) < len(tests):
        raise ParseError(f"membership_values has too few sets for {len(tests)} nodes")
    branches = Branches(
        _array(attrs, "nodes_featureids", like=modes),
        modes,
        _array(attrs, "nodes_splits", FLOAT64, modes),
        _missing_is_true(attrs, modes),
        children[0],
        children[1],
        dict(zip(tests.tolist(), sets)),
    )
    weights = Weights(np.arange(len(values)), _array(attrs, "leaf_targetids", like=values), values)
    return Forest(branches, roots, len(values), weights, targets)


def _forest_of_nodes(attrs: Mapping[str, Any], prefix: str, targets: int) -> Forest:
    """The older ops have one table of nodes, which are named by a tree and an id. A tree's first is its root."""
    modes = np.array([one_of("a node's mode", name, _MODES) for name in attrs.get("nodes_modes", ())])
    if not modes.size:
        raise ParseError("the ensemble has no nodes")
    trees, is_branch = _array(attrs, "nodes_treeids", like=modes), modes != _LEAF
    names = trees * 2**32 + _array(attrs, "nodes_nodeids", like=modes)
    numbers = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))
    order = np.argsort(names)

    def numbers_of(trees: Array, name: str, among: Array | slice = slice(None)) -> Array:
        wanted = (trees * 2**32 + _array(attrs, name, like=trees))[among]
        found = order.take(np.searchsorted(names, wanted, sorter=order), mode="clip")
        if (names[found] != wanted).any():
            raise ParseError(f"{name} names a node that does not exist")
        return numbers[found]

    branches = Branches(
        _array(attrs, "nodes_featureids", like=modes)[is_branch],
        modes[is_branch],
        _array(attrs, "nodes_values", FLOAT64, modes)[is_branch],
        _missing_is_true(attrs, modes)[is_branch],
        numbers_of(trees, "nodes_truenodeids", is_branch),
        numbers_of(trees, "nodes_falsenodeids", is_branch),
        {},
    )
    leaves = ~numbers_of(_array(attrs, f"{prefix}_treeids"), f"{prefix}_nodeids")
    columns = leaves, _array(attrs, f"{prefix}_ids", like=leaves), _array(attrs, f"{prefix}_weights", FLOAT64, leaves)
    weights = Weights(*(each[leaves >= 0] for each in columns))  # old exporters gave branches weights too
    roots = numbers[np.sort(np.unique(trees, return_index=True)[1])]
    return Forest(branches, roots, int((~is_branch).sum()), weights, targets)
