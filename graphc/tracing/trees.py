"""Nested tuples, lists, dicts, named tuples and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from graphc import ops
from graphc.ir import Node

_LEAVES = {bool, int, float, str, slice, type(None), Node, ops.Weak}
"""The commonest ones, which need no closer look."""


def map_leaves(function: Callable[[Any], object], tree: Any) -> Any:
    """A tree of the same structure, with `function` applied to all that is not a container."""
    kind = type(tree)
    if kind in _LEAVES:
        return function(tree)
    if kind is tuple or kind is list:
        return kind([map_leaves(function, item) for item in tree])
    if kind is dict:
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return kind._make(map_leaves(function, item) for item in tree)
    if issubclass(kind, dict):
        mapped = copy.copy(tree)
        mapped.update({key: map_leaves(function, value) for key, value in tree.items()})
        return mapped
    if hasattr(kind, "__dataclass_fields__") and not kind.__module__.startswith("graphc."):
        mapped = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(mapped, field.name, map_leaves(function, getattr(tree, field.name)))
        return mapped
    return function(tree)


def leaves(tree: object) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def with_leaves(tree: object, new: Iterable[object]) -> Any:
    remaining = iter(new)
    return map_leaves(lambda _: next(remaining), tree)


def children_of(tree: Any) -> dict[Any, Any] | None:
    """By position, key or field; None for a leaf."""
    if any(leaf is tree for leaf in leaves(tree)[:1]):
        return None
    if hasattr(type(tree), "__dataclass_fields__"):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return dict(tree) if isinstance(tree, dict) else dict(enumerate(tree))
