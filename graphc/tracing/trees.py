"""Nested tuples, lists, dicts, named tuples and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from graphc import ops


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same structure, with `function` applied to all that is not a container."""
    kind = type(tree)
    if kind in (tuple, list):
        return kind(map_leaves(function, item) for item in tree)
    if issubclass(kind, tuple) and hasattr(kind, "_make") and kind is not ops.Weak:
        return kind._make(map_leaves(function, item) for item in tree)
    if issubclass(kind, dict):
        mapped = copy.copy(tree)
        mapped.update({key: map_leaves(function, value) for key, value in tree.items()})
        return mapped
    if dataclasses.is_dataclass(kind) and not kind.__module__.startswith("graphc."):
        mapped = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(mapped, field.name, map_leaves(function, getattr(tree, field.name)))
        return mapped
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def with_leaves(tree: Any, new: Iterable[Any]) -> Any:
    remaining = iter(new)
    return map_leaves(lambda _: next(remaining), tree)
