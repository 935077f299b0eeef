"""The table of NumPy calls that can be traced."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from graphc import ops
from graphc.errors import TraceError
from graphc.ir import Node

F = TypeVar("F", bound=Callable[..., Any])


class Implementation(NamedTuple):
    function: Callable[..., Any]
    """Takes NumPy's arguments, with nodes for arrays and `ops.Weak` for run-time Python scalars. Gives nodes."""
    view: bool
    """Whether NumPy's result shares the memory of its first argument."""
    scalars: bool
    """Whether a result without axes is a NumPy scalar, not an array."""


IMPLEMENTATIONS: dict[Any, Implementation] = {}


def implements(*functions: Any, view: bool = False, scalars: bool = True) -> Callable[[F], F]:
    def register(function: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, Implementation(function, view, scalars and not view)))
        return function

    return register


def as_node(value: Any) -> Node:
    """What `np.asarray` makes of a node, a scalar, or nested lists of them."""
    if isinstance(value, ops.Weak):
        return value.node
    if isinstance(value, list | tuple) and _holds_nodes(value):
        return ops.stack(ops.promote(*map(as_node, value)))
    return value if isinstance(value, Node) else ops.const(value)


def as_operand(value: Any) -> Any:
    """As `as_node`, but a Python scalar stays weak."""
    return value if ops.is_weak(value) else as_node(value)


def _holds_nodes(value: Any) -> bool:
    return isinstance(value, Node | ops.Weak) or (isinstance(value, list | tuple) and any(map(_holds_nodes, value)))


def unsupported(what: str, advice: str) -> TraceError:
    return TraceError(f"{what} cannot be traced; {advice}")
