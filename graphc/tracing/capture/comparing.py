"""Comparisons of Python state, for guards and for finding what a trace changed."""

import enum
import operator
import pickle
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphc.ir import same_bits

ATOMS = (
    *(types.NoneType, bool, int, float, complex, str, bytes),
    *(range, slice, frozenset, np.dtype, np.generic, enum.Enum),
)


def same_pickle(expected: bytes, value: Any) -> bool:
    return pickle.dumps(value) == expected


def same_atom(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b) or not issubclass(type(a), ATOMS):
        return a is b
    return same_bits(np.asarray(a), np.asarray(b)) if isinstance(a, float | complex) else bool(a == b)


def same_contents(before: Any, now: Any, same: Callable[[object, object], bool] = same_atom) -> bool:
    if len(before) != len(now):
        return False
    if isinstance(before, set):
        return before == now
    if isinstance(before, Mapping):
        return list(before) == list(now) and all(map(same, before.values(), now.values()))
    return all(map(operator.is_, before, now)) or all(map(same, before, now))
