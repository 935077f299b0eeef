"""Python's arithmetic on open sizes, which stays exact, and the sizes of what a trace holds."""

import builtins
import operator
from collections.abc import Callable, Sequence
from typing import Any

from graphc.errors import TraceError
from graphc.ir.sizes import (
    Condition,
    Dim,
    Size,
    current_assumptions,
    greatest,
    is_open,
    least,
    proved,
    require,
    substitute,
    symbols_of,
)
from graphc.ir.sizes.polynomial import of_atom, terms_of

from ..recorder import is_tensor, recorder
from .array import as_size, is_traced, user_size

_FEW_DOUBLINGS = 32
_LARGEST = 2**40
_LARGEST_FACTOR = 2**8
_DIVISIONS = operator.floordiv, operator.mod, divmod
_POLYNOMIAL = (
    *(operator.add, operator.sub, operator.mul, operator.pow, operator.neg, operator.pos, operator.abs, *_DIVISIONS),
    *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
)
EXTREMES: dict[object, Callable[[Dim, Dim], Dim]] = {min: least, max: greatest}


def as_sizes(values: Sequence[object]) -> list[Dim] | None:
    """If all are ints, and one at least is open."""
    sizes = list(map(as_size, values))
    return sizes if is_open(*sizes) and all(type(size) in (int, bool, Size) for size in sizes) else None


def computed(python: Callable[..., Any], sizes: Sequence[Dim]) -> object:
    """`python(*sizes)`. None for what is left to be computed at run time, as on any other traced number."""
    can_guess = current_assumptions().can_guess(*sizes)
    if python in (operator.pow, operator.lshift) and _counts_few_steps(sizes[1]):
        raise TraceError("a power of a loop's index is likely to be a size, so the loop is better unrolled")
    if python is operator.truediv or (python is operator.pow and not can_guess):
        return None
    if python is operator.abs and not can_guess:
        return _exact(greatest(sizes[0], -sizes[0]))
    if python not in _POLYNOMIAL:  # in an int64 it might overflow
        return python(*map(int, sizes)) if can_guess else None
    if python in _DIVISIONS and is_open(sizes[1]) and not can_guess:
        return None
    if python in _DIVISIONS and sizes[1] == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    result = python(*sizes)
    if isinstance(result, Condition):
        if can_guess or proved(result) or proved(result.negated()):
            return bool(result)
        recorder().note_undecided(result)
        return None
    if not isinstance(result, tuple):
        return _exact(result)
    parts = tuple(map(_exact, result))
    return None if any(part is None for part in parts) else parts


def _counts_few_steps(size: Dim) -> bool:
    counters = current_assumptions().counters
    lengths = [counters.get(name) for name in symbols_of(size)]
    return bool(lengths) and all(type(length) is int and length <= _FEW_DOUBLINGS for length in lengths)


def _exact(size: Dim) -> object:
    """One that may not fit an int64 is guarded, or else fixed. If a loop counts in it, that is left to the call."""
    terms, assumptions = terms_of(size), current_assumptions()
    if not is_open(size) or all(
        len(m) < 2 and abs(f) <= (_LARGEST_FACTOR if m else _LARGEST) for m, f in terms.items()
    ):
        return user_size(recorder(), size)
    ends = [assumptions.facts.over_loops(side) for side in (size, -size)]
    is_known = all(not is_open(end) or assumptions.can_guess(end) for end in ends)
    if (
        is_known
        and all(abs(factor) < _LARGEST for factor in terms.values())
        and all(require(x < _LARGEST) for x in ends)
    ):
        return user_size(recorder(), size)
    if not assumptions.can_guess(size):
        return None
    return substitute(size, {name: int(of_atom(name)) for name in symbols_of(size)})


def length(value: Any, /) -> int:
    """`len`, which itself would fix the size."""
    is_ours = bool(is_traced(value) or is_tensor(value))
    return value.shape[0] if is_ours and value.ndim else builtins.len(value)
