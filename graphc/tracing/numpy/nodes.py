"""What NumPy's arguments are once arrays have become nodes, and the steps on nodes that its functions share."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from graphc import ops
from graphc.errors import DTypeError
from graphc.ir import FLOAT64, Dim, DType, Kind, Node, Shape, Size, is_inexact
from graphc.ir.sizes import structurally

if TYPE_CHECKING:
    import numpy.typing as npt

_MAX_COMPARED_DEPTH = 6
_CHEAP, _MAX_REBUILT = 8, 48

Operand: TypeAlias = Node | ops.Weak | float
"""A node, or a Python scalar that is still weak."""

# Quoted, so that `on_tensors` finds no `int` in them: it would ask for the value of a traced index.
Axes: TypeAlias = "int | Sequence[int] | None"
Ints: TypeAlias = "int | Sequence[int]"
Sizes: TypeAlias = "Dim | Sequence[Dim] | None"
DTypeLike: TypeAlias = "npt.DTypeLike | None"
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]


def as_node(value: object) -> Node:
    """What `np.asarray` makes of a node, a scalar, or nested lists of them."""
    if isinstance(value, ops.Weak):
        return value.node
    if type(value) is Size:
        return ops.size(value=value)
    if isinstance(value, list | tuple) and holds_nodes(value):
        return ops.stack(ops.promote(*map(as_node, value)))
    return value if isinstance(value, Node) else ops.const(value)


def as_operand(value: Any) -> Operand:
    """As `as_node`, but a Python scalar stays weak."""
    return value if ops.is_weak(value) else as_node(value)


def holds_nodes(value: object) -> bool:
    return isinstance(value, Node | ops.Weak | Size) or (
        isinstance(value, list | tuple) and any(map(holds_nodes, value))
    )


def inexact(x: Node) -> Node:
    return x if is_inexact(x.dtype) else ops.astype(x, FLOAT64)


def check_cast(source: DType, target: DType, casting: Casting) -> None:
    if not np.can_cast(source, target, casting):
        raise DTypeError(f"cannot cast {source.name} to {target.name} by the rule {casting!r}")


def flat(x: Node) -> Node:
    return ops.reshape_to(x, (x.size,))


@structurally()
def reshaped_early(x: Node, shape: Shape) -> Node:
    """A reshape. A little elementwise work on arrays that had that shape is done in it, where it fuses with them."""
    rebuilt: dict[Node, Node | None] = {}

    def before(node: Node) -> Node | None:
        if node not in rebuilt:
            rebuilt[node] = None
            if node.op is ops.reshape and node.operands[0].shape == shape:
                rebuilt[node] = node.operands[0]
            elif node.op.kind is Kind.ELEMENTWISE and node.op.cost <= _CHEAP and len(rebuilt) <= _MAX_REBUILT:
                operands = [before(o) if o.shape == x.shape else None if o.ndim else o for o in node.operands]
                found = [operand for operand in operands if operand is not None]
                rebuilt[node] = node.copy_onto(found) if len(found) == len(operands) else None
        return rebuilt[node]

    early = before(x) if x.ndim and x.shape != shape else None
    return ops.reshape_to(x, shape) if early is None else early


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


@structurally()
def surely_equal(a: Node, b: Node, depth: int = _MAX_COMPARED_DEPTH) -> bool:
    """Whether two nodes are surely equal, as the masks in `x[x < 0] = -x[x < 0]` are."""
    if a is b or depth == 0 or a.op is ops.input or a.op.effect:
        return a is b
    alike = a.op is b.op and a.attrs == b.attrs and len(a.operands) == len(b.operands)
    return alike and all(surely_equal(x, y, depth - 1) for x, y in zip(a.operands, b.operands))
