"""The table of NumPy calls that can be traced.

An implementation has NumPy's parameters, less `out`, and returns nodes. Its annotations say what each argument
becomes: a `Node`, a `Sequence[Node]`, an `Operand`, a `Nested`, or else a plain Python value.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, cast

from graphc import ops
from graphc.errors import TraceError
from graphc.ir import FLOAT64, Node, is_float

from ..nodes import as_node as as_node
from ..nodes import as_operand as as_operand
from ..recorder import recorder
from ..trees import map_leaves

F = TypeVar("F", bound=Callable[..., Any])

Operand: TypeAlias = Annotated[Any, "a node, or a Python scalar that is still weak"]
Nested: TypeAlias = Annotated[Any, "as it was given, with nodes for arrays"]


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
        converting = _converting(function)
        IMPLEMENTATIONS.update(dict.fromkeys(functions, Implementation(converting, gives, keeps_order)))
        return cast(F, converting)

    return register


def _converting(function: Callable[..., Any]) -> Callable[..., Any]:
    parameters = inspect.signature(function).parameters.values()
    named = {p.name: _CONVERSIONS.get(p.annotation, static) for p in parameters}
    positional = [named[p.name] for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((named[p.name] for p in parameters if p.kind is p.VAR_POSITIONAL), static)

    @functools.wraps(function)
    def converted(*args: Any, **kwargs: Any) -> Any:
        return function(
            *((positional[i] if i < len(positional) else rest)(value) for i, value in enumerate(args)),
            **{name: named.get(name, static)(value) for name, value in kwargs.items()},
        )

    return converted


def _as_nodes(values: Any) -> list[Node]:
    if isinstance(values, Node):
        return [ops.squeeze(row, 0) for row in ops.split(values, [1] * values.shape[0], 0)]
    return [as_node(value) for value in values]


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
    Sequence[Node]: _as_nodes,
    Operand: lambda value: None if value is None else as_operand(value),
    Nested: lambda value: value,
}


def inexact(x: Node) -> Node:
    return x if is_float(x.dtype) else ops.astype(x, FLOAT64)


def flat(x: Node) -> Node:
    return ops.reshape_to(x, (x.size,))


def along(x: Node, axis: int | None) -> tuple[Node, int]:
    """The array and the axis to work along. No axis means the flattened array."""
    x = flat(x) if axis is None or x.ndim == 0 else x
    return x, ops.axis_in(axis or 0, x.ndim)


def require_c_order(order: str | None) -> None:
    if order not in ("C", "K", None):
        raise unsupported(f"order={order!r}", "transpose the array instead")


def unsupported(what: str, advice: str) -> TraceError:
    return TraceError(f"{what} cannot be traced; {advice}")
