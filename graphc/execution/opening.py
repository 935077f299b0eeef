"""Decides which sizes of a call stay open: the meaning of `dynamic=`."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from graphc.errors import GraphcError, ShapeError, TraceWarning
from graphc.ir import Shape, TensorType
from graphc.ir.sizes import Assumptions, Condition, Dim, as_dim, is_open, symbol, symbols_of
from graphc.ir.sizes.polynomial import NAME

Dynamic: TypeAlias = bool | Mapping[str, Mapping[int, str] | Sequence[int]] | None
"""None opens the sizes that are seen to vary, True all, False none, and a mapping those axes of those arguments."""

T = TypeVar("T")

_LEAST_HINT = 16
_MAX_FAILURES = 2
_MAX_INT = 2**31


def named_axes(dynamic: Dynamic) -> dict[str, dict[int, str]]:
    """For each argument that a mapping names, its open axes and their names; "" where none is given."""
    if dynamic is None or isinstance(dynamic, bool):
        return {}
    try:
        found = {name: dict(x) if isinstance(x, Mapping) else dict.fromkeys(x, "") for name, x in dynamic.items()}
    except (AttributeError, TypeError):
        found = {"": {0: None}}  # type: ignore[dict-item]
    pairs = [pair for name, axes in found.items() for pair in [(0, name), *axes.items()]]
    if not all(type(axis) is int and isinstance(name, str) for axis, name in pairs):
        raise GraphcError(f"dynamic is None, True, False or a mapping such as {{'x': {{0: 'batch'}}}}, not {dynamic!r}")
    return found


def axes_of(name: str, axes: Mapping[int, str], rank: int) -> dict[int, str]:
    """The open axes of one argument, counted from the front, each with a name."""
    for axis in axes:
        if not -rank <= axis < rank:
            raise ShapeError(f"dynamic opens axis {axis} of {name!r}, which has {rank} axes")
    return {axis % rank: label or default_label(name, axis % rank) for axis, label in axes.items()}


def given_shape(name: str, sizes: Any, dynamic: Dynamic) -> Shape:
    """A shape as a caller writes it, with names for open sizes. An axis that `dynamic` names is open in any case."""
    try:
        shape = [symbol(size) if isinstance(size, str) else as_dim(size) for size in sizes]
    except TypeError:
        raise ShapeError(f"the shape of {name!r} must be a sequence of integers and names, not {sizes!r}") from None
    asked = axes_of(name, named_axes(dynamic).get(name, {}), len(shape))
    return tuple(symbol(asked[axis]) if axis in asked else size for axis, size in enumerate(shape))


def default_label(name: str, axis: int | None) -> str:
    stem = "_".join(re.findall(r"[A-Za-z0-9_]+", name))
    return (stem if re.fullmatch(NAME, stem) else f"size{stem}") + ("" if axis is None else f"_{axis}")


class OpeningPolicy:
    """What one function has seen of the sizes that it is called with."""

    def __init__(self, dynamic: Dynamic, is_possible: bool = True, opens_ints: bool = True, warns: bool = True) -> None:
        """It is not possible if a plug-in takes only fixed sizes. It `warns` if it fixes what `dynamic` opens."""
        self._warns = warns and dynamic is not None
        self.dynamic, self.named = dynamic, named_axes(dynamic)
        self.seen: dict[Hashable, set[int]] = {}
        """By the argument's name, its rank and the axis, which is None for an int."""
        self._failures_left = _MAX_FAILURES if is_possible and dynamic is not False else 0
        self.opens_ints = opens_ints and bool(self._failures_left)

    def first_success(self, attempt: Callable[["Opening"], T], can_repeat: Callable[[], bool] = lambda: True) -> T:
        """Makes the attempt with ever fewer open sizes, so that opening one never brings an error of its own."""
        opening, failure = Opening(self, least=0 if self._failures_left else math.inf), None
        while True:
            try:
                result = attempt(opening)
            except Exception as error:
                if not opening.is_open or error is opening.error or not can_repeat():
                    raise
                # A size of 1 may broadcast, and one of 0 may be a special case.
                failure = None if opening.has_tiny else error
                opening = Opening(self, least=2 if opening.has_tiny else math.inf)
            else:
                break
        if failure is not None:
            self._failures_left -= 1
            if self._warns:
                warnings.warn(
                    f"the sizes that dynamic= opens are fixed after all: {failure}", TraceWarning, stacklevel=2
                )
        return result


class Opening:
    """The open sizes of one graph, which are found as its inputs are."""

    def __init__(self, policy: OpeningPolicy, least: float) -> None:
        self._policy, self._least = policy, least
        self.assumptions = Assumptions(guards=True)
        self._firsts: dict[str, tuple[str, int, int]] = {}
        self._counts: Counter[Hashable] = Counter()
        self.error: ShapeError | None = None
        """A fault of the call itself, which no other attempt would mend."""

    def afresh(self) -> "Opening":
        return Opening(self._policy, self._least)

    @property
    def is_open(self) -> bool:
        return bool(self.assumptions.examples)

    @property
    def has_tiny(self) -> bool:
        return any(size < 2 for size in self.assumptions.examples.values())

    def type_of(
        self, name: str, type: TensorType, candidates: Mapping[int, str] | None = None, expects_change: bool = False
    ) -> TensorType:
        """`candidates` are the axes that True opens, with the names that they are declared with, or "".

        None opens them too if the caller `expects_change`.
        """
        policy, candidates = self._policy, candidates or {}
        opens_candidates = policy.dynamic is True or (policy.dynamic is None and expects_change)
        asked = axes_of(name, policy.named.get(name, {}), type.ndim)
        shape = []
        for axis, size in enumerate(type.shape):
            label = asked.get(axis) or candidates.get(axis) or default_label(name, axis)
            is_asked = axis in asked or (opens_candidates and axis in candidates)
            if axis in asked:
                self._check_agreement(name, axis, label, size)
            is_shared = axis in asked or bool(candidates.get(axis))
            shape.append(self._size(size, label, self._key(name, type.ndim, axis), is_asked, is_shared))
        return type.with_shape(shape)

    def int_of(self, name: str, value: int, is_argument: bool) -> Dim:
        """An int that has had other values is a size too."""
        key = self._key(name, 0, None)
        is_asked = bool(self._policy.seen.get(key, set()) - {value}) or (is_argument and self._policy.dynamic is True)
        if not (self._policy.opens_ints and 0 <= value < _MAX_INT):
            return value
        if is_open(size := self._size(value, default_label(name, None), key, is_asked, is_shared=False)):
            self.assumptions.add(Condition(size, "<", _MAX_INT))
        return size

    def _key(self, name: str, rank: int, axis: int | None) -> Hashable:
        """Captured values may share a name."""
        self._counts[name, rank, axis] += 1
        return name, rank, axis, self._counts[name, rank, axis]

    def _check_agreement(self, name: str, axis: int, label: str, size: int) -> None:
        first = self._firsts.setdefault(label, (name, axis, size))
        if first[2] != size:
            self.error = ShapeError(
                f"axis {axis} of {name!r} has the size {size}, but must have {label} = {first[2]}, "
                f"as axis {first[1]} of {first[0]!r} has"
            )
            raise self.error

    def _size(self, size: int, label: str, key: Hashable, is_asked: bool, is_shared: bool) -> Dim:
        (seen := self._policy.seen.setdefault(key, set())).add(size)
        is_observed = self._policy.dynamic is None
        if size < self._least or not (is_asked or (is_observed and len(seen) > 1)):
            return size
        examples = self.assumptions.examples
        while (name := min(symbols_of(symbol(label)))) in examples and not (is_shared and examples[name] == size):
            label += "_"
        examples[name] = size
        if is_observed:  # a power of two, so that another process is likely to find the code in the disk cache
            typical = sum(math.log2(max(each, 1)) for each in seen) / len(seen)
            self.assumptions.hints.setdefault(name, max(2 ** round(typical), _LEAST_HINT if len(seen) > 1 else 1))
        return symbol(label)
