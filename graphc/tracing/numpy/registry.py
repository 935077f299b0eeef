"""The table of NumPy calls that can be traced.

An implementation has NumPy's parameters, less `out`, and returns nodes. Its annotations say what each argument
becomes: a `Node`, an `Operand`, a `Sequence` of either, a `Nested`, or else a plain Python value.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from graphc import ops
from graphc.errors import TraceError
from graphc.ir import FLOAT64, Array, Node, is_float

from ..nodes import as_node as as_node
from ..nodes import as_operand as as_operand
from ..recorder import recorder
from ..trees import map_leaves

F = TypeVar("F", bound=Callable[..., Any])

Operand: TypeAlias = Annotated[Any, "a node, or a Python scalar that is still weak"]
Nested: TypeAlias = Annotated[Any, "as it was given, with nodes for arrays"]

_NO_VALUE = np._NoValue
"""NumPy's mark for an argument that was left out. Code that wraps its functions passes it on."""


class Gives(Enum):
    """How NumPy's result relates to the first argument."""

    NEW = auto()  # an array of its own, or a NumPy scalar if it has no axes
    ARRAY = auto()  # an array of its own, always
    SAME = auto()  # the argument itself, if that needs no conversion
    VIEW = auto()
    READ_ONLY_VIEW = auto()
    RESHAPED = auto()  # a view if the strides allow one, else a copy
    CONTIGUOUS = auto()  # a view if the argument is contiguous, else a copy
    NOTHING = auto()  # the implementation returns the argument's new value


class Implementation(NamedTuple):
    function: Callable[..., Any]
    gives: Gives
    keeps_order: bool
    """Whether NumPy's result is sure to be in C order when the axes of all arguments are."""


IMPLEMENTATIONS: dict[Any, Implementation] = {}


def implements(*functions: Any, gives: Gives = Gives.NEW, keeps_order: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        converting = _converting(function, functions[0])
        IMPLEMENTATIONS.update(dict.fromkeys(functions, Implementation(converting, gives, keeps_order)))
        return cast(F, converting)

    return register


def _converting(function: Callable[..., Any], original: Any) -> Callable[..., Any]:
    parameters = inspect.signature(function).parameters.values()
    named = {p.name: _CONVERSIONS.get(p.annotation, static) for p in parameters}
    positional = [named[p.name] for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((named[p.name] for p in parameters if p.kind is p.VAR_POSITIONAL), None)

    @functools.wraps(function)
    def converted(*args: Any, **kwargs: Any) -> Any:
        if rest is None and len(args) > len(positional):
            names = list(_defaults(original))[len(positional) : len(args)]
            # Naming them would hide an argument that is given twice.
            if len(positional) + len(names) == len(args) and kwargs.keys().isdisjoint(names):
                args, kwargs = args[: len(positional)], kwargs | dict(zip(names, args[len(positional) :]))
        return function(
            *((positional[i] if i < len(positional) else rest or _as_given)(value) for i, value in enumerate(args)),
            **{
                name: named.get(name, _as_given)(value)
                for name, value in kwargs.items()
                if value is not _NO_VALUE and (name in named or not _is_default(original, name, value))
            },
        )

    return converted


@functools.cache
def _defaults(original: Any) -> dict[str, Any]:
    """Of NumPy's own parameters, in their order."""
    try:
        return {name: parameter.default for name, parameter in inspect.signature(original).parameters.items()}
    except ValueError:  # older versions of NumPy do not describe the functions that are written in C
        return {}


def _is_default(original: Any, name: str, value: Any) -> bool:
    default = _defaults(original).get(name, _NO_VALUE)
    return type(value) is type(default) and value == default


def _as_given(value: Any) -> Any:
    return value


def _each(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda values: unstacked(values) if isinstance(values, Node) else list(map(convert, values))


def known_value(node: Node) -> Array | None:
    """The value, if it follows from constants and captured state. The trace then depends on it."""
    try:
        return recorder().concrete(node, "")
    except TraceError:
        return None


def static(value: Any) -> Any:
    """The Python value of an argument that decides the shape of the graph."""

    def leaf(item: Any) -> Any:
        if not isinstance(item, Node | ops.Weak):
            return item
        return recorder().concrete(as_node(item), "be a shape, an axis or an option; pass a Python value").tolist()

    return map_leaves(leaf, value)


_CONVERSIONS: dict[Any, Callable[[Any], Any]] = {
    Node: as_node,
    Node | None: lambda value: None if value is None else as_node(value),
    Sequence[Node]: _each(as_node),
    Sequence[Operand]: _each(as_operand),
    Operand: lambda value: None if value is None else as_operand(value),
    Nested: _as_given,
}


def inexact(x: Node) -> Node:
    return x if is_float(x.dtype) else ops.astype(x, FLOAT64)


def flat(x: Node) -> Node:
    return ops.reshape_to(x, (x.size,))


def along(x: Node, axis: int | None) -> tuple[Node, int]:
    """The array and the axis to work along. No axis means the flattened array."""
    x = flat(x) if axis is None or x.ndim == 0 else x
    return x, ops.axis_in(axis or 0, x.ndim)


def unstacked(x: Node, axis: int = 0) -> list[Node]:
    axis = ops.axis_in(axis, x.ndim)
    return [ops.squeeze(part, axis) for part in ops.split(x, [1] * x.shape[axis], axis)]


def merged_in_front(x: Node, axes: Sequence[int]) -> Node:
    """`x` with those axes as one, which comes first."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [math.prod(x.shape[axis] for axis in axes), *(x.shape[axis] for axis in kept)]
    return ops.reshape_to(ops.transpose(x, axes=[*axes, *kept]), shape)


def unsupported(what: str, advice: str) -> TraceError:
    return TraceError(f"{what} cannot be traced; {advice}")
