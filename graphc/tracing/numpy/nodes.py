"""Makes nodes of the values that NumPy accepts as arrays."""

from typing import Any

from graphc import ops
from graphc.ir import Node


def as_node(value: Any) -> Node:
    """What `np.asarray` makes of a node, a scalar, or nested lists of them."""
    if isinstance(value, ops.Weak):
        return value.node
    if isinstance(value, list | tuple) and holds_nodes(value):
        return ops.stack(ops.promote(*map(as_node, value)))
    return value if isinstance(value, Node) else ops.const(value)


def as_operand(value: Any) -> Any:
    """As `as_node`, but a Python scalar stays weak."""
    return value if ops.is_weak(value) else as_node(value)


def holds_nodes(value: Any) -> bool:
    return isinstance(value, Node | ops.Weak) or (isinstance(value, list | tuple) and any(map(holds_nodes, value)))
